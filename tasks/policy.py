"""The policy flow's tasks."""

from dataclasses import asdict
from functools import partial

from prefect import task
from prefect.cache_policies import NO_CACHE
from threadpoolctl import threadpool_limits

from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.parallel import parallel_map
from nightmill.lib.config.cluster import scheduler_address
from nightmill.lib.core.progress import console, progress
from nightmill.lib.policy.checkpoints import Checkpoint, Training
from nightmill.lib.policy.environment import Environment, open_environment
from nightmill.lib.policy.episodes import draw_seeds
from nightmill.lib.policy.evaluation import Evaluation, describe_task, evaluate
from nightmill.lib.policy.hyperparameters import DQNHyperparameters, choose_hyperparameters, short_textbook
from nightmill.lib.policy.settings import PolicySettings
from nightmill.lib.policy.training import choose, train, train_seed
from nightmill.lib.report.policy_plots import animate, plot_learning, plot_returns, plot_rover
from nightmill.lib.serving.policy import NETWORK_FILE, load_network
from nightmill.lib.store.arrays import load_arrays, save_arrays

Context = RunContext[PolicySettings]
TASK_FILE = "task.json"


@task(name="Open the simulator", cache_policy=NO_CACHE)
def open_simulator(context: Context) -> Environment:
    environment = open_environment(context.settings, context.config.folder)
    context.mlflow.log_params({"recipe": asdict(choose_hyperparameters(context.settings))})
    return environment


@task(name="Train the policy", cache_policy=NO_CACHE)
def train_policy(context: Context, environment: Environment) -> list[Training]:
    """A training for each seed, the best first."""
    if context.settings.seeds > 1:
        return _train_seeds(context)
    dqn, seeds = choose_hyperparameters(context.settings), draw_seeds(context.config.seed, context.settings.episodes)
    checkpoints = _train(context, environment, dqn, f"Learning {environment.name}", "")
    with threadpool_limits(1):
        return [Training(checkpoints, choose(environment, dqn, seeds, checkpoints))]


@task(name="Train the textbook DQN", cache_policy=NO_CACHE)
def train_textbook(context: Context, environment: Environment, tuned: Training) -> list[Checkpoint]:
    dqn = short_textbook(context.settings, tuned.checkpoints[-1].step)
    return _train(context, environment, dqn, "The textbook DQN, to compare", "textbook_")


@task(name="Write the model", cache_policy=NO_CACHE)
def write_model(context: Context, environment: Environment, ranked: list[Training], textbook: list[Checkpoint]) -> None:
    best = ranked[0]
    save_arrays(context.draft.model / NETWORK_FILE, best.kept.network.to_arrays())
    (context.draft.model / TASK_FILE).write_text(describe_task(environment))
    context.mlflow.log_metrics({"steps_trained": best.checkpoints[-1].step, "step_kept": best.kept.step})
    if plot := plot_learning(environment, ranked, textbook):
        context.save_plot("learning", plot)


@task(name="Play unseen episodes", cache_policy=NO_CACHE)
def evaluate_policy(context: Context, environment: Environment) -> Evaluation:
    """The policy in service plays them too, if it was trained for the same task."""
    served = None
    if context.previous and (context.previous.model / TASK_FILE).read_text() == describe_task(environment):
        served = load_network(context.previous.model)
    return evaluate(environment, load_network(context.draft.model), served, context.config.seed)


@task(name="Write tables and plots", cache_policy=NO_CACHE)
def write_evaluation(context: Context, evaluation: Evaluation) -> Result:
    environment, notes = evaluation.environment, []
    evaluation.episodes_table().to_parquet(context.draft.table("policy_episodes"), index=False)
    if plot := plot_returns(environment, evaluation.episodes, evaluation.in_service):
        context.save_plot("returns", plot)
    if environment.rover and (values := evaluation.rover_values) is not None:
        values.to_parquet(context.draft.table("policy_values"), index=False)
        context.mlflow.log_table("policy_values", values)
        context.save_plot("rover", plot_rover(environment.rover, evaluation.gamma, values))
    try:
        if environment.renders:
            (context.draft.plots / "episode.gif").write_bytes(animate(evaluation))
    except Exception as error:  # A simulator's drawing may raise anything, and the policy is as good without it.
        cause = f"{type(error).__name__}: {error}"
        notes.append(f"There is no animation, since drawing {environment.name} failed: {cause}")
    return Result(
        evaluation.headline(),
        evaluation.metrics(),
        tuple(notes),
        evaluation.problems(),
        warnings=evaluation.warnings(context.force),
        no_better=evaluation.no_better(),
    )


def _train(
    context: Context, environment: Environment, dqn: DQNHyperparameters, title: str, prefix: str
) -> list[Checkpoint]:
    checkpoints, saved = [], context.checkpoints / f"{prefix}training.npz"
    if resume := load_arrays(saved) if saved.exists() else None:
        console.print(f"{title}: resuming from the checkpoint of an earlier run", style="dim")
        context.mlflow.set_tags({"resumed": "true"})
    seeds = draw_seeds(context.config.seed, context.settings.episodes)
    with threadpool_limits(1), progress(title, dqn.steps) as advance:
        for point in train(environment, dqn, seeds, advance, partial(save_arrays, saved), resume):
            checkpoints.append(point)
            _log_curves(context, prefix, [point])
    return checkpoints


def _train_seeds(context: Context) -> list[Training]:
    """Train every seed that an earlier run did not finish. The best comes first, and of equals the lowest seed."""
    config, settings = context.config, context.settings
    files = {number: context.checkpoints / f"seed-{number}.npz" for number in range(1, settings.seeds + 1)}
    waiting = [number for number, file in files.items() if not file.exists()]
    if len(waiting) < len(files):
        console.print(f"Resuming with {len(files) - len(waiting)} seeds that an earlier run trained", style="dim")
        context.mlflow.set_tags({"resumed": "true"})
    code = settings.simulator_files(config.folder) if scheduler_address(config.dask) else config.folder
    partitions = [draw_seeds(config.seed, settings.episodes, number) for number in waiting]
    with progress(f"Learning {settings.env} from {settings.seeds} seeds", len(waiting)) as advance:
        trained = parallel_map(config, "Train a seed")(partial(train_seed, settings, code), partitions)
        for number, training in zip(waiting, trained, strict=True):
            save_arrays(files[number], training.to_arrays())
            advance(1)
    trainings = {number: Training.from_arrays(load_arrays(file)) for number, file in files.items()}
    for number, training in trainings.items():
        _log_curves(context, f"seed_{number}_", training.checkpoints)
        context.mlflow.log_metrics({f"seed_{number}_score": training.score})
    ranking = sorted(trainings, key=lambda number: -trainings[number].score)
    _log_curves(context, "", trainings[ranking[0]].checkpoints)
    context.mlflow.log_metrics({"seed_kept": ranking[0]})
    return [trainings[number] for number in ranking]


def _log_curves(context: Context, prefix: str, points: list[Checkpoint]) -> None:
    for point in points:
        metrics = {name: getattr(point, name) for name in ("training_return", "loss", "epsilon")}
        metrics["checkpoint_score"] = point.score
        context.mlflow.log_metrics({prefix + name: value for name, value in metrics.items()}, point.step)
