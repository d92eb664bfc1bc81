"""The Q network, in NumPy alone, so that serving needs no simulator and no deep-learning library.

At this size a call into autograd or an optimiser costs more than its arithmetic. So the gradient is written out, and
all weights lie in one vector, which Adam and the soft update each treat in a few passes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Trace:
    """What a forward pass leaves for the gradient."""

    inputs: list[Floats]
    """Of each layer."""
    normalised: list[tuple[Floats, Floats]]
    """Each hidden layer before its ReLU, and the factor per row that normalised it."""
    output: Floats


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
        return self.forward(states).output * np.float32(self.unit)

    def act(self, states: Floats) -> Integers:
        """The action with the highest Q for each row, as the environment numbers it."""
        best: Integers = self.forward(states).output.argmax(axis=1)
        return best + self.first_action

    def forward(self, states: Floats) -> Trace:
        inputs, normalised = [(states - self.centre) / self.spread], []
        for matrix, bias in self.layers[:-1]:
            hidden = inputs[-1] @ matrix
            hidden += bias
            if self.normalise:
                factor = ((np.vecdot(hidden, hidden) / len(bias) + 1e-5) ** -0.5)[:, None]
                hidden *= factor
                normalised.append((hidden, factor))
            # NumPy vectorises the maximum of two arrays, but not that of an array and a number.
            inputs.append(np.maximum(hidden, np.zeros_like(hidden)))
        matrix, bias = self.layers[-1]
        return Trace(inputs, normalised, inputs[-1] @ matrix + bias)

    def backward(self, trace: Trace, slope: Floats, gradient: "QNetwork") -> None:
        """Turn a loss's slope with respect to the output into its gradient, written over `gradient`'s weights."""
        for depth in reversed(range(len(self.layers))):
            matrix_gradient, bias_gradient = gradient.layers[depth]
            np.matmul(trace.inputs[depth].T, slope, out=matrix_gradient)
            slope.sum(axis=0, out=bias_gradient)
            if depth:
                slope = slope @ self.layers[depth][0].T
                slope *= trace.inputs[depth] > 0
                if self.normalise:
                    hidden, factor = trace.normalised[depth - 1]
                    slope -= hidden * (np.vecdot(slope, hidden) / hidden.shape[1])[:, None]
                    slope *= factor

    def copy(self) -> "QNetwork":
        return replace(self, weights=self.weights.copy())

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {name: np.asarray(getattr(self, name)) for name in self.__dataclass_fields__}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "QNetwork":
        return cls(
            tuple(arrays["sizes"].tolist()),
            arrays["weights"],
            bool(arrays["normalise"]),
            arrays["centre"],
            arrays["spread"],
            float(arrays["unit"]),
            int(arrays["first_action"]),
        )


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
