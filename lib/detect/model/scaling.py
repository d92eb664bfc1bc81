"""Bringing features to mean 0 and variance 1, after drawing in long tails."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nightmill.lib.detect.features import Floats

SKEWED, TAIL_STEPS = 1.0, 15
"""A long tail has more skew than this, and spans more steps: a small count or an on/off value has none."""
CONSTANT_SPREAD = 1e-3
"""The standard deviation given to a constant feature, as a share of its value, so that a jump has a finite score."""
BLUR = 0.4
"""A feature with tied values is taken to be uncertain by this share of its step, so one step is 2.5 deviations."""
LARGEST = 1e100
FARTHEST = 1e9
"""Values and standard scores are cut off at these, so that their squares stay finite."""


@dataclass(frozen=True)
class Scaling:
    """Every array has one entry per feature. NaN stays NaN."""

    centre: Floats
    width: Floats
    reshaped: NDArray[np.bool_]
    """Where asinh is applied, which is linear within `width` of `centre` and logarithmic beyond."""
    mean: Floats
    deviation: Floats
    low: Floats
    high: Floats
    saturates: NDArray[np.bool_]
    """Where normal rows hold infinities too (a ratio with an idle hour), which then count as `low` or `high`."""

    def apply(self, rows: Floats) -> tuple[Floats, Floats]:
        """Standard scores, and per row the log of the Jacobian that turns their density into that of `rows`."""
        if self.saturates.any():
            rows = np.where(np.isinf(rows) & self.saturates, rows.clip(self.low, self.high), rows)
        plain = (rows.clip(-LARGEST, LARGEST) - self.centre) / self.width
        stretch = np.nansum(np.log(np.hypot(1, plain[:, self.reshaped])), axis=1)
        plain[:, self.reshaped] = np.arcsinh(plain[:, self.reshaped])
        scores = ((plain - self.mean) / self.deviation).clip(-FARTHEST, FARTHEST)
        return scores, -stretch - np.log(self.width * self.deviation).sum()

    def slope(self, scores: Floats) -> Floats:
        """How much of a small step in a feature is left at these standard scores: 1 at the centre."""
        return 1 / np.cosh((scores * self.deviation + self.mean) * self.reshaped)

    def invert(self, scores: Floats) -> Floats:
        """Standard scores in the features' own units, kept within the range of the normal rows."""
        shaped = scores * self.deviation + self.mean
        with np.errstate(over="ignore"):
            rows = np.where(self.reshaped, np.sinh(shaped), shaped) * self.width + self.centre
        return rows.clip(self.low, self.high)


def fit_scaling(rows: Floats, reshape: bool, blurred: bool) -> tuple[Scaling, Floats]:
    """The scaling, and each feature's blur in standard scores. Variances are divided by m, and include the blur.

    `rows` is (m, features), with a finite value somewhere in every column.
    """
    finite = np.where(np.isfinite(rows), rows.clip(-LARGEST, LARGEST), np.nan)
    ordered, counts, columns = np.sort(finite, axis=0), np.isfinite(finite).sum(axis=0), range(rows.shape[1])
    low, high = ordered[0], ordered[counts - 1, columns]
    centre = (ordered[(counts - 1) // 2, columns] + ordered[counts // 2, columns]) / 2
    mean, std = (np.nanmean, np.nanstd) if np.isnan(rows).any() else (np.mean, np.std)
    filled = rows.clip(low, high)
    constant = high - low <= 1e-14 * np.abs(centre) + 1 / LARGEST
    nominal = CONSTANT_SPREAD * np.where(np.abs(centre) > 1 / LARGEST, np.abs(centre), 1)
    blur = blur_of(filled) if blurred else np.zeros(len(centre))
    spread = np.where(constant, nominal, std(filled, axis=0))
    width = np.maximum(spread, blur / BLUR)
    plain = (filled - centre) / width
    offsets = (plain - mean(plain, axis=0)) * (width / spread)
    skew = mean(offsets * offsets * offsets, axis=0)
    has_tail = (np.abs(skew) > SKEWED) & (high - low > TAIL_STEPS * blur / BLUR)
    # A constant's width is a guess, so a jump counts by its logarithm.
    reshaped = (has_tail & reshape) | (constant & blurred)
    shaped = np.arcsinh(plain, out=plain, where=reshaped)
    blur = np.where(constant & blurred, 1, blur / width)
    deviation = np.where(constant, 1, np.hypot(std(shaped, axis=0), blur))
    saturates = np.asarray(np.isinf(rows).any(axis=0))
    return Scaling(centre, width, reshaped, mean(shaped, axis=0), deviation, low, high, saturates), blur / deviation


def blur_of(rows: Floats) -> Floats:
    """Per feature, BLUR times its step from the median: 1 for a count, and next to 0 where no values tie.

    The step is to the nearest other value, and moves out to the median one as nearly all rows come to tie.
    """
    values, columns = np.sort(np.where(np.isfinite(rows), rows, np.nan), axis=0), range(rows.shape[1])
    counts = np.isfinite(values).sum(axis=0)
    middle = values[counts // 2, columns]
    steps = np.sort(np.abs(values - middle), axis=0)
    ties = (steps <= 1e-12 * np.abs(middle)).sum(axis=0)
    places = ties + ((ties / np.maximum(counts, 1)) ** 4 * (counts - ties) / 2).astype(int)
    return np.where(ties < counts, BLUR * steps[np.minimum(places, counts - 1), columns].clip(max=LARGEST), 0)
