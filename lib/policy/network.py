"""The Q network, in NumPy alone, so that serving needs no simulator and no deep-learning library.

All weights lie in one vector, which Adam and the soft update each treat in one pass.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
Arrays = dict[str, NDArray[Any]]

NORM_FLOOR = 1e-5
"""Added to a mean square before dividing by its root."""


@dataclass(frozen=True, eq=False)
class QNetwork:
    """Dense layers with ReLU, which give Q for all actions at once."""

    sizes: tuple[int, ...]
    """From the state's length to the number of actions."""
    weights: Floats
    normalise: bool
    """Scale each hidden layer to a root mean square of 1 (Zhang and Sennrich, 2019)."""
    centre: Floats
    spread: Floats
    """States enter as (state − centre) / spread."""
    unit: float = 1.0
    """The reward that an output of 1 stands for."""
    first_action: int = 0
    """The environment's number for the first output."""

    @cached_property
    def layers(self) -> list[tuple[Floats, Floats]]:
        """Each layer's matrix and bias, as views of `weights`."""
        layers, start = [], 0
        for inputs, outputs in pairwise(self.sizes):
            block = self.weights[start : start + (inputs + 1) * outputs].reshape(inputs + 1, outputs)
            layers.append((block[:-1], block[-1]))
            start += block.size
        return layers

    def q(self, states: Floats) -> Floats:
        """(rows, state length) to (rows, actions), in units of reward."""
        hidden: Floats = (states - self.centre) / self.spread
        for matrix, bias in self.layers[:-1]:
            hidden = hidden @ matrix + bias
            if self.normalise:
                hidden *= ((np.vecdot(hidden, hidden) / len(bias) + NORM_FLOOR) ** -0.5)[:, None]
            hidden = np.maximum(hidden, 0)
        matrix, bias = self.layers[-1]
        return (hidden @ matrix + bias) * np.float32(self.unit)

    def act(self, states: Floats) -> Integers:
        """The action with the highest Q for each row, as the environment numbers it."""
        best: Integers = self.q(states).argmax(axis=1)
        return best + self.first_action

    def copy(self) -> "QNetwork":
        return replace(self, weights=self.weights.copy())

    def to_arrays(self) -> Arrays:
        return {name: np.asarray(getattr(self, name)) for name in self.__dataclass_fields__}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "QNetwork":
        stored: dict[str, Any] = {name: arrays[name] for name in cls.__dataclass_fields__}
        stored |= {name: array.item() for name, array in stored.items() if not array.ndim}
        stored["sizes"] = tuple(stored["sizes"].tolist())
        return cls(**stored)


def new_network(sizes: tuple[int, ...], normalise: bool, rng: np.random.Generator) -> QNetwork:
    """Each layer starts uniform within ±1/√inputs."""
    blocks = [rng.uniform(-1, 1, (inputs + 1) * outputs) / inputs**0.5 for inputs, outputs in pairwise(sizes)]
    centre, spread = np.zeros(sizes[0], np.float32), np.ones(sizes[0], np.float32)
    return QNetwork(sizes, np.concatenate(blocks).astype(np.float32), normalise, centre, spread)


def scaled_to(network: QNetwork, states: Floats, rewards: Floats) -> QNetwork:
    """Bring states and rewards like these to unit size, so that one learning rate suits any environment's units."""
    # Flags and one-hot codes stay as they are: dividing by a rare one's deviation would blow it up.
    flags = np.isin(states, (0, 1)).all(axis=0)
    centre, deviation = states.mean(axis=0, dtype=np.float64), states.std(axis=0, dtype=np.float64)
    spread = np.where(deviation > 0, deviation, np.maximum(np.abs(centre), 1))
    return replace(
        network,
        centre=np.where(flags, 0, centre).astype(np.float32),
        spread=np.where(flags, 1, spread).astype(np.float32),
        unit=float(np.sqrt(np.mean(np.square(rewards, dtype=np.float64)))) or 1.0,
    )
