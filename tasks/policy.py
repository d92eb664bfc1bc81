"""Train a policy, then judge it on episodes that neither training nor the choice of checkpoint saw."""

import json
import shutil
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from prefect import task
from prefect.cache_policies import NO_CACHE
from threadpoolctl import threadpool_limits

from nightmill.lib.config.cluster import scheduler_address
from nightmill.lib.config.plan import plans
from nightmill.lib.policy.checkpoints import Checkpoint
from nightmill.lib.policy.contest import Entrant, train_entrant
from nightmill.lib.policy.environment import ENDLESS, ENDLESS_ADVICE, Environment, open_environment
from nightmill.lib.policy.episodes import Episodes, Seeds, draw_seeds, play
from nightmill.lib.policy.factory import packed
from nightmill.lib.policy.network import Arrays, QNetwork
from nightmill.lib.policy.recipe import Recipe, choose_recipe, short_textbook
from nightmill.lib.policy.rover import ACTIONS, Rover
from nightmill.lib.policy.settings import PolicySettings
from nightmill.lib.policy.training import choose, train
from nightmill.lib.progress import console, progress
from nightmill.lib.report.policy_animation import animate
from nightmill.lib.report.policy_plots import plot_learning, plot_returns, plot_rover
from nightmill.lib.serving.policy import load_network, save_network
from nightmill.lib.store.arrays import load_arrays
from nightmill.lib.store.atomic import replacing
from nightmill.lib.store.fingerprint import code_version, fingerprint
from nightmill.tasks.job import Job, Result
from nightmill.tasks.spread import spread

TASK_FILE = "task.json"
CHECKPOINTS = "checkpoints"


@task(name="Train the policy", cache_policy=NO_CACHE)
def train_policy(job: Job) -> None:
    """Leave the best checkpoint in the draft."""
    environment, recipe, seeds = _set_up(job)
    settings = environment.settings
    job.run.log_params({"recipe": asdict(recipe)})
    saved = _checkpoint_folder(job)
    others: list[Entrant] = []
    if settings.seeds == 1:
        checkpoints = _learn(job, environment, recipe, seeds, saved, f"Learning {environment.name}", "")
        with threadpool_limits(1):
            kept = choose(environment, recipe, seeds, checkpoints)
    else:
        best, *others = _hold_contest(job, settings, saved)
        checkpoints, kept = best.checkpoints, best.kept
    curves: dict[str, list[Checkpoint]] = {settings.preset: checkpoints}
    if settings.preset == "tuned" and settings.compare_textbook:
        textbook = short_textbook(settings, checkpoints[-1].step)
        curves["textbook"] = _learn(
            job, environment, textbook, seeds, saved, "The textbook DQN, to compare", "textbook_"
        )
    save_network(job.draft.model, kept.network)
    (job.draft.model / TASK_FILE).write_text(_task(environment, recipe))
    job.run.log_metrics({"steps_trained": checkpoints[-1].step, "step_kept": kept.step})
    job.save_plot("learning", plot_learning(environment, curves, kept, [other.checkpoints for other in others]))


@task(name="Play unseen episodes", cache_policy=NO_CACHE)
def evaluate_policy(job: Job) -> Result:
    environment, recipe, seeds = _set_up(job)
    network, rival = load_network(job.draft.model), None
    with threadpool_limits(1):
        new = play(environment, network, seeds.reporting, recipe.gamma)
        if job.previous and (job.previous.model / TASK_FILE).read_text() == _task(environment, recipe):
            rival = play(environment, load_network(job.previous.model), seeds.reporting, recipe.gamma)
    _write_episodes(job, seeds, new)
    job.save_plot("returns", plot_returns(environment, new, rival))

    mean, deviation = new.returns.mean(), new.returns.std(ddof=1)
    headline = f"{environment.name}: return {mean:.1f} ± {deviation:.1f} on {len(new.returns):,} unseen episodes"
    metrics = {
        "mean_return": mean,
        "return_deviation": deviation,
        "mean_discounted_return": new.discounted.mean(),
        "mean_episode_steps": new.steps.mean(),
    }
    notes, problems, no_better = _animate(job, environment, network, seeds, new), [], None
    if environment.rover:
        metrics["q_error"] = _write_values(job, environment.rover, network, recipe.gamma)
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


def discard_checkpoints(job: Job) -> None:
    shutil.rmtree(job.workspace.releases(job.flow).root / CHECKPOINTS, ignore_errors=True)


def _checkpoint_folder(job: Job) -> Path:
    """It outlives the draft. What a run with other settings, another seed or other code left is deleted."""
    digest = fingerprint(settings=plans(job.config)["policy"].settings, seed=job.config.seed, code=code_version())
    folder = job.workspace.releases(job.flow).root / CHECKPOINTS / digest
    if not folder.exists():
        discard_checkpoints(job)
    return folder


def _set_up(job: Job) -> tuple[Environment, Recipe, Seeds]:
    settings = job.config.policy
    assert settings is not None
    environment = open_environment(settings, job.config.folder)
    return environment, choose_recipe(settings), draw_seeds(job.config.seed, settings.episodes)


def _learn(
    job: Job, environment: Environment, recipe: Recipe, seeds: Seeds, folder: Path, title: str, prefix: str
) -> list[Checkpoint]:
    checkpoints, saved = [], folder / f"{prefix}training.npz"
    if resume := load_arrays(saved) if saved.exists() else None:
        console.print(f"{title}: resuming from the checkpoint of an earlier run", style="dim")
        job.run.set_tags({"resumed": "true"})

    with threadpool_limits(1), progress(title, recipe.steps) as advance:
        for point in train(environment, recipe, seeds, advance, partial(_save, saved), resume):
            checkpoints.append(point)
            _log_curves(job, prefix, [point])
    return checkpoints


def _hold_contest(job: Job, settings: PolicySettings, folder: Path) -> list[Entrant]:
    """Train every seed that an earlier run did not finish. The best comes first, and of equals the lowest seed."""
    config, entrants = job.config, dict[int, Entrant]()
    files = {number: folder / f"seed-{number}.npz" for number in range(1, settings.seeds + 1)}
    waiting = [number for number, file in files.items() if not file.exists()]
    if len(waiting) < len(files):
        console.print(f"Resuming with {len(files) - len(waiting)} seeds that an earlier run trained", style="dim")
        job.run.set_tags({"resumed": "true"})
    code = packed(settings.env, config.folder) if scheduler_address(config.dask) else config.folder
    pieces = [draw_seeds(config.seed, settings.episodes, number) for number in waiting]
    with progress(f"Learning {settings.env} from {settings.seeds} seeds", len(waiting)) as advance:
        trained = spread(config, "Train a seed")(partial(train_entrant, settings, code), pieces)
        for number, entrant in zip(waiting, trained, strict=True):
            _save(files[number], entrant.to_arrays())
            advance(1)
    for number, file in files.items():
        entrants[number] = entrant = Entrant.from_arrays(load_arrays(file))
        _log_curves(job, f"seed_{number}_", entrant.checkpoints)
        job.run.log_metrics({f"seed_{number}_score": entrant.score})
    ranking = sorted(entrants, key=lambda number: -entrants[number].score)
    _log_curves(job, "", entrants[ranking[0]].checkpoints)
    job.run.log_metrics({"seed_kept": ranking[0]})
    return [entrants[number] for number in ranking]


def _save(file: Path, state: Arrays) -> None:
    with replacing(file) as draft, draft.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **state)


def _log_curves(job: Job, prefix: str, points: list[Checkpoint]) -> None:
    for point in points:
        figures = {
            "checkpoint_score": point.score,
            "training_return": point.training_return,
            "loss": point.loss,
            "epsilon": point.epsilon,
        }
        job.run.log_metrics({prefix + name: value for name, value in figures.items()}, point.step)


def _animate(job: Job, environment: Environment, network: QNetwork, seeds: Seeds, episodes: Episodes) -> list[str]:
    """Draw the episode with the median score, or return a note on why that failed."""
    median, file = episodes.scores.argsort()[len(episodes.scores) // 2], job.draft.plots / "episode.gif"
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


def _write_episodes(job: Job, seeds: Seeds, episodes: Episodes) -> None:
    columns = {
        "episode": np.arange(1, len(seeds.reporting) + 1),
        "seed": seeds.reporting,
        "return": episodes.returns,
        "discounted_return": episodes.discounted,
        "steps": episodes.steps,
    }
    pd.DataFrame(columns).to_parquet(job.draft.table("policy_episodes"), index=False)


def _write_values(job: Job, rover: Rover, network: QNetwork, gamma: float) -> float:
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
    values.to_parquet(job.draft.table("policy_values"), index=False)
    job.run.log_table("policy_values", values)
    job.save_plot("rover", plot_rover(rover, gamma, learned, exact))
    return float(np.abs(learned - exact).max())
