"""One update of DQN (Mnih et al., 2015): targets, squared error, Adam and the soft update.

At this size a call into autograd or an optimiser costs more than its arithmetic, so the gradient is written out.
"""

import numpy as np

from nightmill.lib.core.jit import compiled
from nightmill.lib.policy.network import NORM_FLOOR, Arrays, Floats, QNetwork
from nightmill.lib.policy.replay import Transitions

# Adam's constants, as Kingma and Ba (2015) give them.
BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8

# The element-wise parts of an update are compiled. Each makes one pass in place, where NumPy needs up to a dozen.
# Sums may be reordered so that they vectorise, but NaN must survive for training to notice that Q diverged.
kernel = compiled(nogil=False, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"})
ZERO, ONE = np.float32(0), np.float32(1)


class Passes:
    """Forward and backward passes over a fixed number of rows, in buffers that are allocated once."""

    def __init__(self, sizes: tuple[int, ...], rows: int) -> None:
        self._inputs = [np.empty((rows, size), np.float32) for size in sizes[:-1]]
        self._hidden = [np.empty((rows, size), np.float32) for size in sizes[1:-1]]
        self._factors = [np.empty(rows, np.float32) for _ in self._hidden]

    def forward(self, network: QNetwork, states: Floats) -> Floats:
        """Q as (rows, actions), in multiples of the network's `unit`."""
        inputs = self._inputs
        np.divide(states - network.centre, network.spread, out=inputs[0])
        for depth, hidden in enumerate(self._hidden):
            matrix, bias = network.layers[depth]
            np.dot(inputs[depth], matrix, out=hidden)
            activate(hidden, bias, network.normalise, inputs[depth + 1], self._factors[depth])
        matrix, bias = network.layers[-1]
        output: Floats = inputs[-1].dot(matrix) + bias
        return output

    def backward(self, network: QNetwork, slope: Floats, gradient: QNetwork) -> None:
        """Turn a loss's slope with respect to the last `forward`'s output into its gradient, written to `gradient`."""
        slope.sum(axis=0, out=gradient.layers[-1][1])
        for depth in reversed(range(len(self._inputs))):
            np.dot(self._inputs[depth].T, slope, out=gradient.layers[depth][0])
            if depth:
                slope = np.dot(slope, network.layers[depth][0].T, out=self._inputs[depth])
                hidden, factors = self._hidden[depth - 1], self._factors[depth - 1]
                activate_backward(slope, hidden, network.normalise, factors, gradient.layers[depth - 1][1])


class Learner:
    """Changes `network` in place."""

    def __init__(self, network: QNetwork, batch: int, double: bool, soft_update: float) -> None:
        self.network, self.target = network, network.copy()
        self._double, self._soft_update = double, soft_update
        self._passes, self._rows = Passes(network.sizes, batch), np.arange(batch)
        self._gradient = network.copy()
        self._mean, self._square = np.zeros_like(network.weights), np.zeros_like(network.weights)
        self._updates = 0

    def update(self, batch: Transitions, learning_rate: float) -> float:
        """Take one step down the mean squared error, and return that error, in units of reward squared."""
        network, passes, rows = self.network, self._passes, self._rows
        ahead = passes.forward(self.target, batch.next_states)
        best = (passes.forward(network, batch.next_states) if self._double else ahead).argmax(axis=1)
        targets = batch.rewards / network.unit + batch.discounts * ahead[rows, best]
        errors = passes.forward(network, batch.states)[rows, batch.actions] - targets
        slope = np.zeros(ahead.shape, np.float32)
        slope[rows, batch.actions] = errors * (2 / len(rows))
        passes.backward(network, slope, self._gradient)
        self._updates += 1
        adam(network.weights, self._gradient.weights, self._mean, self._square, learning_rate, self._updates)
        soft_update(self.target.weights, network.weights, self._soft_update)
        return float(errors.dot(errors)) / len(rows) * network.unit**2

    def to_arrays(self) -> Arrays:
        """All but the network itself."""
        return {
            "target": self.target.weights,
            "mean": self._mean,
            "square": self._square,
            "updates": np.asarray(self._updates),
        }

    def restore(self, arrays: Arrays) -> None:
        self.target.weights[:], self._mean[:], self._square[:] = arrays["target"], arrays["mean"], arrays["square"]
        self._updates = int(arrays["updates"])


@kernel
def activate(hidden: Floats, bias: Floats, normalise: bool, output: Floats, factors: Floats) -> None:
    """Add the bias to `hidden` and normalise its rows by `factors`, and write their ReLU to `output`."""
    rows, width = hidden.shape
    for row in range(rows):
        square = ZERO
        for n in range(width):
            hidden[row, n] += bias[n]
            square += hidden[row, n] * hidden[row, n]
        factor = ONE / np.sqrt(square / np.float32(width) + np.float32(NORM_FLOOR)) if normalise else ONE
        factors[row] = factor
        for n in range(width):
            hidden[row, n] *= factor
        for n in range(width):
            output[row, n] = ZERO if hidden[row, n] < ZERO else hidden[row, n]


@kernel
def activate_backward(slope: Floats, hidden: Floats, normalise: bool, factors: Floats, bias_gradient: Floats) -> None:
    """Turn the slope with respect to `activate`'s output into that with respect to its input."""
    rows, width = hidden.shape
    bias_gradient[:] = ZERO
    for row in range(rows):
        along = ZERO
        for n in range(width):
            slope[row, n] *= np.float32(hidden[row, n] > ZERO)
            along += slope[row, n] * hidden[row, n]
        along, factor = along / np.float32(width) if normalise else ZERO, factors[row]
        for n in range(width):
            slope[row, n] = (slope[row, n] - along * hidden[row, n]) * factor
        for n in range(width):
            bias_gradient[n] += slope[row, n]


@kernel
def adam(weights: Floats, gradient: Floats, mean: Floats, square: Floats, learning_rate: float, count: int) -> None:
    """Take Adam's step number `count`, from 1."""
    correction = (1 - BETA_2**count) ** 0.5
    rate, floor = np.float32(learning_rate * correction / (1 - BETA_1**count)), np.float32(EPSILON * correction)
    for n in range(len(weights)):
        # Without this the moments of an idle weight decay into subnormal numbers, which many processors handle slowly.
        slope = gradient[n] + np.float32(1e-15)
        mean[n] += np.float32(1 - BETA_1) * (slope - mean[n])
        square[n] += np.float32(1 - BETA_2) * (slope * slope - square[n])
        weights[n] -= rate * mean[n] / (np.sqrt(square[n]) + floor)


@kernel
def soft_update(target: Floats, online: Floats, share: float) -> None:
    for n in range(len(target)):
        target[n] += np.float32(share) * (online[n] - target[n])
