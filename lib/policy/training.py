"""The DQN loop: act, remember, update, and now and then check the policy on fixed episodes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from nightmill.lib.core.errors import UserError
from nightmill.lib.policy.checkpoints import Checkpoint, best_checkpoint, restore_training, training_state
from nightmill.lib.policy.environment import Environment
from nightmill.lib.policy.episodes import Seeds, play
from nightmill.lib.policy.explorer import Explorer
from nightmill.lib.policy.hyperparameters import DQNHyperparameters
from nightmill.lib.policy.learner import Learner
from nightmill.lib.policy.network import Arrays, QNetwork, new_network, scaled_to
from nightmill.lib.policy.replay import Replay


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
    environment: Environment, dqn: DQNHyperparameters, seeds: Seeds, checkpoints: Sequence[Checkpoint]
) -> Checkpoint:
    """The best of many scores on few episodes is partly luck, so it must also beat the last checkpoint on more."""
    best, last = best_checkpoint(checkpoints, dqn), checkpoints[-1]
    if best is last:
        return last
    return max(
        last, best, key=lambda point: play(environment, point.network, seeds.confirmation, dqn.gamma).scores.mean()
    )


def _check(environment: Environment, network: QNetwork, seeds: Seeds, gamma: float) -> tuple[float, bool]:
    episodes, threshold = play(environment, network, seeds.validation, gamma), environment.solved_at
    # A mean above the threshold still allows a crash now and then, which more training removes.
    solved = (
        threshold is not None
        and episodes.returns.min() >= threshold
        and play(environment, network, seeds.confirmation, gamma).returns.min() >= threshold
    )
    return float(episodes.scores.mean()), bool(solved)
