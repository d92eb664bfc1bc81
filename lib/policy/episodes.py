"""Playing a policy without exploration, on episodes that are fixed by their seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from nightmill.lib.policy.environment import Environment
from nightmill.lib.policy.network import Floats, Integers

AT_ONCE = 50
VALIDATION_EPISODES, CONFIRMATION_EPISODES = 16, 100


@dataclass(frozen=True)
class Seeds:
    """Episodes for each purpose. No seed serves two."""

    training: int
    """The first training episode's seed. Further ones count up from it."""
    validation: list[int]
    """To choose the best checkpoint."""
    confirmation: list[int]
    """To make sure that a checkpoint solves the environment, before stopping early, or that it beats the last one."""
    test: Sequence[int]


def draw_seeds(seed: int, episodes: int, training: int = 1) -> Seeds:
    """The number of test `episodes` changes no other seed, and so not the policy. `training` counts from 1."""
    first = int(np.random.default_rng(seed).integers(2**30))
    edges = np.cumsum([first, VALIDATION_EPISODES, CONFIRMATION_EPISODES, episodes]).tolist()
    validation, confirmation, test = (range(start, end) for start, end in pairwise(edges))
    return Seeds(first + training * 2**20, list(validation), list(confirmation), test)


@dataclass(frozen=True)
class Episodes:
    seeds: Sequence[int]
    returns: NDArray[np.float64]
    """The plain sum of each episode's rewards."""
    discounted: NDArray[np.float64]
    steps: Integers
    scores: NDArray[np.float64]
    """What policies are compared by: the returns, or the discounted ones for the rover, whose γ is part of its task."""


def play(environment: Environment, act: Callable[[Floats], Integers], seeds: Sequence[int], gamma: float) -> Episodes:
    returns, discounted, steps = [0.0] * len(seeds), [0.0] * len(seeds), [0] * len(seeds)
    with environment.simulators(min(AT_ONCE, len(seeds))) as simulators:
        for first in range(0, len(seeds), AT_ONCE):
            playing = dict(zip(range(first, len(seeds)), simulators, strict=False))
            states = {n: simulator.reset(seeds[n]) for n, simulator in playing.items()}
            while states:
                actions = act(np.array(list(states.values()))).tolist()
                for n, action in zip(list(states), actions, strict=True):
                    states[n], reward, ended, cut_off = playing[n].step(action)
                    returns[n] += reward
                    discounted[n] += gamma ** steps[n] * reward
                    steps[n] += 1
                    if ended or cut_off:
                        del states[n]
    scores = discounted if environment.rover else returns
    return Episodes(seeds, np.array(returns), np.array(discounted), np.array(steps), np.array(scores))
