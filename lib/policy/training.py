"""The DQN loop: act, remember, update, and now and then check the policy on fixed episodes."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from nightmill.lib.core.errors import ConfigError, UserError
from nightmill.lib.core.imports import unpacked
from nightmill.lib.policy.checkpoints import Checkpoint, Training, best_checkpoint, restore_training, training_state
from nightmill.lib.policy.environment import Environment, open_environment
from nightmill.lib.policy.episodes import Seeds, play
from nightmill.lib.policy.explorer import Explorer
from nightmill.lib.policy.hyperparameters import DQNHyperparameters, choose_hyperparameters
from nightmill.lib.policy.learner import Learner
from nightmill.lib.policy.network import Arrays, QNetwork, new_network, scaled_to
from nightmill.lib.policy.replay import Replay
from nightmill.lib.policy.settings import PolicySettings

_ONE_AT_A_TIME = threading.Lock()
"""Training is mostly Python, which threads only slow down, and a user's simulator need not be safe in them."""


def train(
    environment: Environment,
    dqn: DQNHyperparameters,
    seeds: Seeds,
    advance: Callable[[float], None] = lambda steps: None,
    save: Callable[[Arrays], None] | None = None,
    resume: Arrays | None = None,
) -> Iterator[Checkpoint]:
    """Yield checkpoints until the steps are spent or one solves the environment. `advance` is told of steps taken.

    At each one `save` gets the whole state. Given such a state as `resume`, its checkpoints come first, then the rest.
    """
    rng = np.random.default_rng([seeds.training, 1])  # Apart from the first episode's own stream.
    sizes = (environment.state_size, *dqn.hidden, environment.actions)
    replay = Replay(dqn.memory, environment.state_size)
    with environment.simulators(dqn.simulators) as simulators:
        explorer = Explorer(simulators, sizes, seeds.training, replay, dqn)
        if resume:
            checkpoints, learner = restore_training(resume, dqn, explorer, replay, rng)
            step, solved = checkpoints[-1].step, checkpoints[-1].solved
            yield from checkpoints
        else:
            network = replace(new_network(sizes, dqn.normalise, rng), first_action=environment.first_action)
            checkpoints, step, solved = [], 0, False
            while step < dqn.warm_up:
                explorer.step(network, 1.0, rng)
                step += dqn.simulators
            if dqn.normalise:
                seen = replay.everything()
                network = scaled_to(network, seen.states, seen.rewards)
            learner = Learner(network, dqn.batch, dqn.double, dqn.soft_update)
        advance(step)
        network, (first_rate, last_rate) = learner.network, dqn.learning_rate

        while step < dqn.steps and not solved:
            next_check = min(dqn.steps, (step // dqn.check_every + 1) * dqn.check_every)
            losses = []
            while step < next_check:
                epsilon = max(dqn.least_epsilon, 1 - step / dqn.exploring_steps)
                explorer.step(network, epsilon, rng)
                rate = first_rate + (last_rate - first_rate) * step / dqn.steps
                losses.append(learner.update(replay.sample(dqn.batch, rng), rate))
                step += dqn.simulators
                advance(dqn.simulators)
            if not np.isfinite(network.weights).all():
                raise UserError(
                    f"Q grew without bound on {environment.name} within {step:,} steps. "
                    "Lower policy.gamma, or give the rewards and observations smaller units."
                )
            score, solved = _check(environment, network, seeds, dqn.gamma)
            training_return = fmean(explorer.finished) if explorer.finished else math.nan
            explorer.finished.clear()
            explorer.flush()
            checkpoints.append(Checkpoint(step, network.copy(), score, solved, epsilon, fmean(losses), training_return))
            if save:
                save(training_state(checkpoints, learner, explorer, replay, rng))
            yield checkpoints[-1]


def choose(
    environment: Environment, dqn: DQNHyperparameters, seeds: Seeds, checkpoints: list[Checkpoint]
) -> Checkpoint:
    """The best of many scores on few episodes is partly luck, so it must also beat the last checkpoint on more."""
    best, last = best_checkpoint(checkpoints, dqn), checkpoints[-1]
    if best is last:
        return last
    scores = [play(environment, one.network.act, seeds.confirmation, dqn.gamma).scores.mean() for one in (last, best)]
    return best if scores[1] > scores[0] else last


def _check(environment: Environment, network: QNetwork, seeds: Seeds, gamma: float) -> tuple[float, bool]:
    episodes, threshold = play(environment, network.act, seeds.validation, gamma), environment.solved_at
    # A mean above the threshold still allows a crash now and then, which more training removes.
    solved = (
        threshold is not None
        and episodes.returns.min() >= threshold
        and play(environment, network.act, seeds.confirmation, gamma).returns.min() >= threshold
    )
    return float(episodes.scores.mean()), bool(solved)


def train_seed(settings: PolicySettings, code: Path | Mapping[str, bytes], seeds: Seeds) -> Training:
    """One of several trainings that differ only in their seed. It gives the same policy on any machine.

    `code` is the folder of a user's own simulator, or its Python files for a machine without that folder.
    """
    with _ONE_AT_A_TIME, _folder(code) as folder:
        environment, dqn = open_environment(settings, folder), choose_hyperparameters(settings)
        checkpoints = list(train(environment, dqn, seeds))
        kept = choose(environment, dqn, seeds, checkpoints)
        episodes = play(environment, kept.network.act, seeds.validation + seeds.confirmation, dqn.gamma)
    return Training(checkpoints, kept, float(episodes.scores.mean()))


@contextmanager
def _folder(code: Path | Mapping[str, bytes]) -> Iterator[Path]:
    if isinstance(code, Path):
        yield code
        return
    try:
        with unpacked(code) as folder:
            yield folder
    except (ConfigError, OSError, ImportError) as error:
        raise ConfigError(
            f"On a Dask worker: {str(error).rstrip('.')}. Workers get the simulator's Python files and nothing else, "
            "so pass its data in policy.env_args, install what it needs there, or set policy.seeds to 1."
        ) from None
