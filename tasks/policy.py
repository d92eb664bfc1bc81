"""Train a policy, then judge it on episodes that neither training nor the choice of checkpoint saw."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from prefect import task
from prefect.cache_policies import NO_CACHE
from threadpoolctl import threadpool_limits

from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.parallel import parallel_map
from nightmill.lib.config.cluster import scheduler_address
from nightmill.lib.core.progress import console, progress
from nightmill.lib.policy.checkpoints import Checkpoint
from nightmill.lib.policy.contest import Entrant, train_entrant
from nightmill.lib.policy.environment import ENDLESS, ENDLESS_ADVICE, Environment, open_environment
from nightmill.lib.policy.episodes import Episodes, Seeds, draw_seeds, play
from nightmill.lib.policy.network import Arrays, QNetwork
from nightmill.lib.policy.recipe import Recipe, choose_recipe, short_textbook
from nightmill.lib.policy.rover import ACTIONS, Rover
from nightmill.lib.policy.settings import PolicySettings
from nightmill.lib.policy.training import choose, train
from nightmill.lib.report.policy_animation import animate
from nightmill.lib.report.policy_plots import plot_learning, plot_returns, plot_rover
from nightmill.lib.serving.policy import load_network, save_network
from nightmill.lib.store.arrays import load_arrays
from nightmill.lib.store.atomic import replacing

TASK_FILE = "task.json"


@task(name="Train the policy", cache_policy=NO_CACHE)
def train_policy(context: RunContext[PolicySettings]) -> None:
    """Leave the best checkpoint in the draft."""
    environment, recipe, seeds = _set_up(context)
    settings = environment.settings
    context.mlflow.log_params({"recipe": asdict(recipe)})
    saved = context.checkpoints
    others: list[Entrant] = []
    if settings.seeds == 1:
        checkpoints = _learn(context, environment, recipe, seeds, saved, f"Learning {environment.name}", "")
        with threadpool_limits(1):
            kept = choose(environment, recipe, seeds, checkpoints)
    else:
        best, *others = _hold_contest(context, settings, saved)
        checkpoints, kept = best.checkpoints, best.kept
    curves: dict[str, list[Checkpoint]] = {settings.preset: checkpoints}
    if settings.preset == "tuned" and settings.compare_textbook:
        textbook = short_textbook(settings, checkpoints[-1].step)
        curves["textbook"] = _learn(
            context, environment, textbook, seeds, saved, "The textbook DQN, to compare", "textbook_"
        )
    save_network(context.draft.model, kept.network)
    (context.draft.model / TASK_FILE).write_text(_task(environment, recipe))
    context.mlflow.log_metrics({"steps_trained": checkpoints[-1].step, "step_kept": kept.step})
    context.save_plot("learning", plot_learning(environment, curves, kept, [other.checkpoints for other in others]))


@task(name="Play unseen episodes", cache_policy=NO_CACHE)
def evaluate_policy(context: RunContext[PolicySettings]) -> Result:
    environment, recipe, seeds = _set_up(context)
    network, rival = load_network(context.draft.model), None
    with threadpool_limits(1):
        new = play(environment, network, seeds.reporting, recipe.gamma)
        if context.previous and (context.previous.model / TASK_FILE).read_text() == _task(environment, recipe):
            rival = play(environment, load_network(context.previous.model), seeds.reporting, recipe.gamma)
    _write_episodes(context, seeds, new)
    context.save_plot("returns", plot_returns(environment, new, rival))

    mean, deviation = new.returns.mean(), new.returns.std(ddof=1)
    headline = f"{environment.name}: return {mean:.1f} ± {deviation:.1f} on {len(new.returns):,} unseen episodes"
    metrics = {
        "mean_return": mean,
        "return_deviation": deviation,
        "mean_discounted_return": new.discounted.mean(),
        "mean_episode_steps": new.steps.mean(),
    }
    notes, problems, no_better = _animate(context, environment, network, seeds, new), [], None
    if environment.rover:
        metrics["q_error"] = _write_values(context, environment.rover, network, recipe.gamma)
        headline += f", Q within {metrics['q_error']:.2f} of exact"
    if environment.solved_at is not None and mean < environment.solved_at:
        notes.append(f"{environment.name} counts as solved at {environment.solved_at:g}. More policy.steps may help.")
    if not environment.has_time_limit and (endless := int((new.steps >= ENDLESS).sum())):
        problems.append(f"{endless} of the policy's episodes had not ended after {ENDLESS:,} steps. {ENDLESS_ADVICE}")
    if rival:
        metrics["in_service_mean_return"] = rival.returns.mean()
        if new.scores.mean() <= rival.scores.mean():
            no_better = (
                f"On the same episodes its mean {environment.score_name} is {new.scores.mean():.2f}, "
                f"against {rival.scores.mean():.2f} for the policy in service."
            )
    return Result(headline, metrics, tuple(notes), tuple(problems), no_better)


def _set_up(context: RunContext[PolicySettings]) -> tuple[Environment, Recipe, Seeds]:
    settings = context.settings
    environment = open_environment(settings, context.config.folder)
    return environment, choose_recipe(settings), draw_seeds(context.config.seed, settings.episodes)


def _learn(
    context: RunContext[PolicySettings],
    environment: Environment,
    recipe: Recipe,
    seeds: Seeds,
    folder: Path,
    title: str,
    prefix: str,
) -> list[Checkpoint]:
    checkpoints, saved = [], folder / f"{prefix}training.npz"
    if resume := load_arrays(saved) if saved.exists() else None:
        console.print(f"{title}: resuming from the checkpoint of an earlier run", style="dim")
        context.mlflow.set_tags({"resumed": "true"})

    with threadpool_limits(1), progress(title, recipe.steps) as advance:
        for point in train(environment, recipe, seeds, advance, partial(_save, saved), resume):
            checkpoints.append(point)
            _log_curves(context, prefix, [point])
    return checkpoints


def _hold_contest(context: RunContext[PolicySettings], settings: PolicySettings, folder: Path) -> list[Entrant]:
    """Train every seed that an earlier run did not finish. The best comes first, and of equals the lowest seed."""
    config, entrants = context.config, dict[int, Entrant]()
    files = {number: folder / f"seed-{number}.npz" for number in range(1, settings.seeds + 1)}
    waiting = [number for number, file in files.items() if not file.exists()]
    if len(waiting) < len(files):
        console.print(f"Resuming with {len(files) - len(waiting)} seeds that an earlier run trained", style="dim")
        context.mlflow.set_tags({"resumed": "true"})
    code = settings.simulator_files(config.folder) if scheduler_address(config.dask) else config.folder
    pieces = [draw_seeds(config.seed, settings.episodes, number) for number in waiting]
    with progress(f"Learning {settings.env} from {settings.seeds} seeds", len(waiting)) as advance:
        trained = parallel_map(config, "Train a seed")(partial(train_entrant, settings, code), pieces)
        for number, entrant in zip(waiting, trained, strict=True):
            _save(files[number], entrant.to_arrays())
            advance(1)
    for number, file in files.items():
        entrants[number] = entrant = Entrant.from_arrays(load_arrays(file))
        _log_curves(context, f"seed_{number}_", entrant.checkpoints)
        context.mlflow.log_metrics({f"seed_{number}_score": entrant.score})
    ranking = sorted(entrants, key=lambda number: -entrants[number].score)
    _log_curves(context, "", entrants[ranking[0]].checkpoints)
    context.mlflow.log_metrics({"seed_kept": ranking[0]})
    return [entrants[number] for number in ranking]


def _save(file: Path, state: Arrays) -> None:
    with replacing(file) as draft, draft.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **state)


def _log_curves(context: RunContext[PolicySettings], prefix: str, points: list[Checkpoint]) -> None:
    for point in points:
        figures = {
            "checkpoint_score": point.score,
            "training_return": point.training_return,
            "loss": point.loss,
            "epsilon": point.epsilon,
        }
        context.mlflow.log_metrics({prefix + name: value for name, value in figures.items()}, point.step)


def _animate(
    context: RunContext[PolicySettings], environment: Environment, network: QNetwork, seeds: Seeds, episodes: Episodes
) -> list[str]:
    """Draw the episode with the median score, or return a note on why that failed."""
    median, file = episodes.scores.argsort()[len(episodes.scores) // 2], context.draft.plots / "episode.gif"
    if not environment.renders:
        return []
    try:
        animate(environment, network, seeds.reporting[median], int(episodes.steps[median]), file)
    except Exception as error:  # A simulator's drawing may raise anything, and the policy is as good without it.
        file.unlink(missing_ok=True)
        return [f"There is no animation, since drawing {environment.name} failed: {type(error).__name__}: {error}"]
    return []


def _task(environment: Environment, recipe: Recipe) -> str:
    """What a policy was trained to do. Only policies with the same task compete for the place in service."""
    rover = environment.rover
    described = {
        "env": environment.name,
        "arguments": {**rover.model_dump(), "gamma": recipe.gamma} if rover else environment.settings.env_args,
        "state_size": environment.state_size,
        "actions": [environment.first_action, environment.first_action + environment.actions - 1],
    }
    return json.dumps(described, sort_keys=True)


def _write_episodes(context: RunContext[PolicySettings], seeds: Seeds, episodes: Episodes) -> None:
    columns = {
        "episode": np.arange(1, len(seeds.reporting) + 1),
        "seed": seeds.reporting,
        "return": episodes.returns,
        "discounted_return": episodes.discounted,
        "steps": episodes.steps,
    }
    pd.DataFrame(columns).to_parquet(context.draft.table("policy_episodes"), index=False)


def _write_values(context: RunContext[PolicySettings], rover: Rover, network: QNetwork, gamma: float) -> float:
    """Write and draw the rover's Q, and return the largest error."""
    learned, exact = network.q(np.eye(rover.states, dtype=np.float32)).astype(np.float64), rover.exact_q(gamma)
    values = pd.DataFrame(
        {
            "state": np.repeat(np.arange(1, rover.states + 1), len(ACTIONS)),
            "action": ACTIONS * rover.states,
            "q": learned.ravel(),
            "exact_q": exact.ravel(),
        }
    )
    values.to_parquet(context.draft.table("policy_values"), index=False)
    context.mlflow.log_table("policy_values", values)
    context.save_plot("rover", plot_rover(rover, gamma, learned, exact))
    return float(np.abs(learned - exact).max())
