"""Stepping the simulators ε-greedily, to fill the replay."""

import numpy as np

from nightmill.lib.policy.environment import Simulator
from nightmill.lib.policy.hyperparameters import DQNHyperparameters
from nightmill.lib.policy.learner import Passes
from nightmill.lib.policy.network import Arrays, QNetwork
from nightmill.lib.policy.replay import NStepBuffer, Replay


class Explorer:
    """Each episode has a seed of its own, counting up from `seed`.

    A simulator cannot in general be saved, but an episode's seed and its actions so far lead back to its state.
    """

    def __init__(
        self, simulators: list[Simulator], sizes: tuple[int, ...], seed: int, replay: Replay, dqn: DQNHyperparameters
    ) -> None:
        self.finished: list[float] = []
        self._simulators, self._passes = simulators, Passes(sizes, len(simulators))
        self._buffers = [NStepBuffer(replay, dqn.gamma, dqn.lookahead) for _ in simulators]
        self._seeds = [seed + n for n in range(len(simulators))]
        self._states = [simulator.reset(seed + n) for n, simulator in enumerate(simulators)]
        self._taken: list[list[int]] = [[] for _ in simulators]
        self._returns = [0.0] * len(simulators)

    def step(self, network: QNetwork, epsilon: float, rng: np.random.Generator) -> None:
        greedy = self._passes.forward(network, np.array(self._states)).argmax(axis=1).tolist()
        for n, (chance, pick) in enumerate(rng.random((len(greedy), 2)).tolist()):
            buffer, state = self._buffers[n], self._states[n]
            action = int(pick * network.sizes[-1]) if chance < epsilon else greedy[n]
            if chance < epsilon:
                # What follows a random action says nothing of the greedy policy, so earlier steps must not sum it.
                buffer.cut(state)
            reward, ended, cut_off = self._take(n, action + network.first_action)
            buffer.add(state, action, reward)
            if ended or cut_off:
                buffer.cut(self._states[n], ended)
                self.finished.append(self._returns[n])
                self._begin(n, max(self._seeds) + 1)

    def flush(self) -> None:
        """Put all waiting steps into the replay."""
        for buffer, state in zip(self._buffers, self._states, strict=True):
            buffer.cut(state)

    def to_arrays(self) -> Arrays:
        taken = {f"taken_{n}": np.array(actions, np.int64) for n, actions in enumerate(self._taken)}
        return {"seeds": np.array(self._seeds), **taken}

    def restore(self, arrays: Arrays) -> None:
        for n, seed in enumerate(arrays["seeds"].tolist()):
            self._begin(n, seed)
            for action in arrays[f"taken_{n}"].tolist():
                _, ended, cut_off = self._take(n, action)
                if ended or cut_off:  # Only a simulator that ignores its seed goes another way.
                    self._begin(n, seed)
                    break

    def _begin(self, n: int, seed: int) -> None:
        self._states[n] = self._simulators[n].reset(seed)
        self._seeds[n], self._taken[n], self._returns[n] = seed, [], 0.0

    def _take(self, n: int, action: int) -> tuple[float, bool, bool]:
        self._states[n], reward, ended, cut_off = self._simulators[n].step(action)
        self._taken[n].append(action)
        self._returns[n] += reward
        return reward, ended, cut_off
