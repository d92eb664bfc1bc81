"""The element-wise parts of an update, compiled. Each makes one pass in place, where NumPy needs up to a dozen."""

import numpy as np

from nightmill.lib.core.jit import compiled
from nightmill.lib.policy.network import NORM_FLOOR, Floats

# Adam's constants, as Kingma and Ba (2015) give them.
BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8

# Sums may be reordered so that they vectorise, but NaN must survive for training to notice that Q diverged.
kernel = compiled(nogil=False, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"})
ZERO, ONE = np.float32(0), np.float32(1)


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
