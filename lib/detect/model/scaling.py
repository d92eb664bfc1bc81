"""Bringing features to mean 0 and variance 1, after drawing in long tails."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nightmill.lib.detect.features import Floats

SKEWED = 1.0
CONSTANT_SPREAD = 1e-3
"""The standard deviation given to a constant feature, as a share of its value, so that a jump has a finite score."""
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
        rows = np.where(np.isinf(rows) & self.saturates, rows.clip(self.low, self.high), rows)
        plain = (rows.clip(-LARGEST, LARGEST) - self.centre) / self.width
        stretch = np.nansum(np.log(np.hypot(1, plain[:, self.reshaped])), axis=1)
        plain[:, self.reshaped] = np.arcsinh(plain[:, self.reshaped])
        scores = ((plain - self.mean) / self.deviation).clip(-FARTHEST, FARTHEST)
        return scores, -stretch - np.log(self.width * self.deviation).sum()

    def invert(self, scores: Floats) -> Floats:
        """Standard scores in the features' own units, kept within the range of the normal rows."""
        shaped = scores * self.deviation + self.mean
        with np.errstate(over="ignore"):
            rows = np.where(self.reshaped, np.sinh(shaped), shaped) * self.width + self.centre
        return rows.clip(self.low, self.high)


def fit_scaling(rows: Floats, reshape: bool) -> Scaling:
    """`rows` is (m, features), with a finite value somewhere in every column. Variances are divided by m."""
    finite = np.where(np.isfinite(rows), rows.clip(-LARGEST, LARGEST), np.nan)
    ordered, counts, columns = np.sort(finite, axis=0), np.isfinite(finite).sum(axis=0), range(rows.shape[1])
    low, high = ordered[0], ordered[counts - 1, columns]
    centre = (ordered[(counts - 1) // 2, columns] + ordered[counts // 2, columns]) / 2
    mean, std = (np.nanmean, np.nanstd) if np.isnan(rows).any() else (np.mean, np.std)
    filled = rows.clip(low, high)
    constant = high - low <= 1e-14 * np.abs(centre) + 1 / LARGEST
    nominal = CONSTANT_SPREAD * np.where(np.abs(centre) > 1 / LARGEST, np.abs(centre), 1)
    width = np.where(constant, nominal, std(filled, axis=0))
    plain = (filled - centre) / width
    offsets = plain - mean(plain, axis=0)
    skew = mean(offsets * offsets * offsets, axis=0)
    reshaped = (np.abs(skew) > SKEWED) & reshape
    shaped = np.arcsinh(plain, out=plain, where=reshaped)
    deviation = np.where(constant, 1, std(shaped, axis=0))
    saturates = np.asarray(np.isinf(rows).any(axis=0))
    return Scaling(centre, width, reshaped, mean(shaped, axis=0), deviation, low, high, saturates)
