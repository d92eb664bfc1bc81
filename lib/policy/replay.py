"""The memory of transitions, and how single steps are joined into them."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from nightmill.lib.policy.network import Arrays, Floats, Integers

MOST_BYTES = 2**30


@dataclass(frozen=True)
class Transitions:
    """Each row's target is reward + discount · max Q(next_state, ·). After an ending the discount is 0."""

    states: Floats
    actions: Integers
    rewards: Floats
    discounts: Floats
    next_states: Floats

    def take(self, rows: Integers) -> "Transitions":
        return Transitions(*(column.take(rows, axis=0) for column in vars(self).values()))


class Replay:
    """The last `capacity` transitions, or as many as fit in MOST_BYTES."""

    def __init__(self, capacity: int, state_size: int) -> None:
        self.capacity = min(capacity, MOST_BYTES // (8 * state_size))
        self._added = 0
        self._rows = Transitions(
            states=np.zeros((self.capacity, state_size), np.float32),
            actions=np.zeros(self.capacity, np.int64),
            rewards=np.zeros(self.capacity, np.float32),
            discounts=np.zeros(self.capacity, np.float32),
            next_states=np.zeros((self.capacity, state_size), np.float32),
        )

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    def add(self, state: Floats, action: int, reward: float, discount: float, next_state: Floats) -> None:
        rows, at = self._rows, self._added % self.capacity
        rows.states[at], rows.actions[at], rows.rewards[at] = state, action, reward
        rows.discounts[at], rows.next_states[at] = discount, next_state
        self._added += 1

    def everything(self) -> Transitions:
        return self._rows.take(np.arange(len(self)))

    def sample(self, size: int, rng: np.random.Generator) -> Transitions:
        return self._rows.take(rng.integers(len(self), size=size))

    def to_arrays(self) -> Arrays:
        columns = {name: column[: len(self)] for name, column in vars(self._rows).items()}
        return {"added": np.asarray(self._added), **columns}

    def restore(self, arrays: Arrays) -> None:
        self._added = int(arrays["added"])
        for name, column in vars(self._rows).items():
            column[: len(self)] = arrays[name]


class NStepBuffer:
    """One simulator's latest steps, which wait for the rewards that follow them before they enter the replay."""

    def __init__(self, replay: Replay, gamma: float, lookahead: int) -> None:
        self._replay, self._gamma, self._lookahead = replay, gamma, lookahead
        self._waiting: deque[tuple[Floats, int, float]] = deque()

    def add(self, state: Floats, action: int, reward: float) -> None:
        if len(self._waiting) == self._lookahead:
            self._store_oldest(state, ended=False)
        self._waiting.append((state, action, reward))

    def cut(self, state: Floats, ended: bool = False) -> None:
        """Store all waiting steps as leading to `state`, whose value counts unless the episode `ended` there."""
        while self._waiting:
            self._store_oldest(state, ended)

    def _store_oldest(self, next_state: Floats, ended: bool) -> None:
        total, discount = 0.0, 1.0
        for _, _, reward in self._waiting:
            total += discount * reward
            discount *= self._gamma
        state, action, _ = self._waiting.popleft()
        self._replay.add(state, action, total, 0.0 if ended else discount, next_state)
