"""The DQN loop: act, remember, update, and now and then check the policy on fixed episodes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from nightmill.lib.errors import UserError
from nightmill.lib.policy.environment import Environment, Simulator
from nightmill.lib.policy.episodes import Seeds, play
from nightmill.lib.policy.learner import Learner
from nightmill.lib.policy.network import QNetwork, new_network, scaled_to
from nightmill.lib.policy.recipe import Recipe
from nightmill.lib.policy.replay import Replay, Trail


@dataclass(frozen=True)
class Checkpoint:
    step: int
    network: QNetwork
    score: float
    """The mean on the episodes for choosing."""
    solved: bool
    """Every choosing and confirming episode reached the environment's threshold."""
    epsilon: float
    loss: float
    training_return: float
    """The mean over the training episodes that finished since the last checkpoint; NaN if none did."""


class Explorer:
    """Steps the simulators ε-greedily, and fills the replay."""

    def __init__(self, simulators: list[Simulator], seed: int, replay: Replay, recipe: Recipe) -> None:
        self.finished: list[float] = []
        self._simulators = simulators
        self._trails = [Trail(replay, recipe.gamma, recipe.lookahead) for _ in simulators]
        self._states = [simulator.reset(seed + n) for n, simulator in enumerate(simulators)]
        self._returns = [0.0] * len(simulators)

    def step(self, network: QNetwork, epsilon: float, rng: np.random.Generator) -> None:
        greedy = network.q(np.array(self._states)).argmax(axis=1).tolist()
        for n, (chance, pick) in enumerate(rng.random((len(greedy), 2)).tolist()):
            simulator, trail, state = self._simulators[n], self._trails[n], self._states[n]
            action = int(pick * network.sizes[-1]) if chance < epsilon else greedy[n]
            if chance < epsilon:
                # What follows a random action says nothing of the greedy policy, so earlier steps must not sum it.
                trail.cut(state)
            next_state, reward, ended, cut_off = simulator.step(action + network.first_action)
            trail.add(state, action, reward)
            self._returns[n] += reward
            if ended or cut_off:
                trail.cut(next_state, ended)
                self.finished.append(self._returns[n])
                next_state, self._returns[n] = simulator.reset(), 0.0
            self._states[n] = next_state


def train(
    environment: Environment, recipe: Recipe, seeds: Seeds, advance: Callable[[float], None] = lambda steps: None
) -> Iterator[Checkpoint]:
    """Yield checkpoints until the steps are spent or one solves the environment. `advance` is told of steps taken."""
    rng = np.random.default_rng([seeds.training, 1])  # Apart from the first simulator's own stream.
    network = new_network((environment.state_size, *recipe.hidden, environment.actions), recipe.normalise, rng)
    network = replace(network, first_action=environment.first_action)
    replay = Replay(recipe.memory, environment.state_size)
    with environment.simulators(recipe.simulators) as simulators:
        explorer = Explorer(simulators, seeds.training, replay, recipe)
        step = 0
        while step < recipe.warm_up:
            explorer.step(network, 1.0, rng)
            step += recipe.simulators
        advance(step)
        if recipe.normalise:
            seen = replay.everything()
            network = scaled_to(network, seen.states, seen.rewards)
        learner = Learner(network, recipe.double, recipe.soft_update)
        first_rate, last_rate = recipe.learning_rate

        while step < recipe.steps:
            next_check = min(recipe.steps, (step // recipe.check_every + 1) * recipe.check_every)
            losses = []
            while step < next_check:
                epsilon = max(recipe.least_epsilon, 1 - step / recipe.exploring_steps)
                explorer.step(network, epsilon, rng)
                rate = first_rate + (last_rate - first_rate) * step / recipe.steps
                losses.append(learner.update(replay.sample(recipe.batch, rng), rate))
                step += recipe.simulators
                advance(recipe.simulators)
            if not np.isfinite(network.weights).all():
                raise UserError(
                    f"Q grew without bound on {environment.name} within {step:,} steps. "
                    "Lower policy.gamma, or give the rewards and observations smaller units."
                )
            score, solved = _check(environment, network, seeds, recipe.gamma)
            training_return = fmean(explorer.finished) if explorer.finished else math.nan
            explorer.finished.clear()
            yield Checkpoint(step, network.copy(), score, solved, epsilon, fmean(losses), training_return)
            if solved:
                return


def best_checkpoint(checkpoints: Sequence[Checkpoint], recipe: Recipe) -> Checkpoint:
    """One that solved the environment, or else the highest score. Of equals, the latest."""
    ripe = [point for point in checkpoints if point.step >= recipe.keep_from * checkpoints[-1].step]
    return max(ripe, key=lambda point: (point.solved, point.score, point.step))


def _check(environment: Environment, network: QNetwork, seeds: Seeds, gamma: float) -> tuple[float, bool]:
    episodes, threshold = play(environment, network, seeds.choosing, gamma), environment.solved_at
    # A mean above the threshold still allows a crash now and then, which more training removes.
    solved = (
        threshold is not None
        and episodes.returns.min() >= threshold
        and play(environment, network, seeds.confirming, gamma).returns.min() >= threshold
    )
    return float(episodes.scores.mean()), bool(solved)
