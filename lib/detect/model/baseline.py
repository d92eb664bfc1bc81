"""What is normal for one entity: its seasonality, a density, and the scale that turns log densities into scores."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.matrix import Features
from nightmill.lib.detect.model import series
from nightmill.lib.detect.model.density import Density, find_normal, fit_density, sample
from nightmill.lib.detect.model.threshold import NO_PEAKS, WEEK, level_for
from nightmill.lib.detect.settings import DetectorSettings

FEWEST_ROWS = 20
MOST_SCORED_ROWS = 50_000
BLOCKS = 10
RARE, SLACK = 1e-7, 1.5
"""However large the budget, a row alerts only at SLACK times the distance that Gaussian noise passes with odds RARE."""


@dataclass(frozen=True)
class Baseline:
    density: Density
    """Of the features less their seasonality."""
    typical: float
    """The median log density of normal rows."""
    spread: float
    """How far the lowest 1% of them lie below it."""
    seasonality: Floats
    step: float = np.inf
    """The usual seconds between rows. Infinite where each row stands by itself."""
    persistent: bool = False
    """Whether scores are smoothed over time."""
    limit: float = -np.inf
    """The score that keeps the normal rows within the alert budget."""

    @property
    def floor(self) -> float:
        """The lowest score that may alert, which keeps a quiet machine quiet."""
        features = int(self.density.known.sum())
        return float(np.arcsinh(SLACK * (chdtri(features, RARE) - chdtri(features, 0.5)) / 2 / self.spread))

    def score(self, log_density: Floats) -> Floats:
        """0 for a typical row, 0.88 at the lowest 1%, then logarithmic. It has no unit, so entities compare."""
        return np.arcsinh((self.typical - log_density) / self.spread)

    def log_density_at(self, score: Floats) -> Floats:
        return self.typical - self.spread * np.sinh(score)

    def seasonal(self, rows: Features) -> Floats:
        """What the seasonality adds to each value. A row without a time gets nothing."""
        weights = self.seasonality
        return (
            np.nan_to_num(series.seasonal_terms(rows.clock) @ weights) if weights.any() else np.zeros_like(rows.values)
        )


@dataclass(frozen=True)
class BaselineFit:
    baseline: Baseline
    scores: Floats
    """Of the latest reference rows, each from a density that was fitted without it."""
    normal: NDArray[np.bool_]
    """Which of these were not set aside as faults."""


def fit_baseline(reference: Features, settings: DetectorSettings, is_series: bool, seed: int) -> BaselineFit:
    """Each row holds a finite value, and those of a series are in time order. Without `fit_on`, some may be faults."""
    rows, seasonality, persistent = reference.values, np.zeros((series.TERMS, len(reference.names))), False
    if is_series:
        persistent, seasonality = series.is_persistent(rows), series.fit_seasonality(rows, reference.clock)
        rows = rows - series.seasonal_terms(reference.clock) @ seasonality if seasonality.any() else rows
    normal, blurred = np.ones(len(rows), bool), settings.transform == "auto"
    if not settings.fit_on and len(rows) >= FEWEST_ROWS:
        normal = find_normal(rows, reference.timed, seed, blurred)
    # In a machine's metrics the size of a spike is the signal, and its modes are few.
    is_table = not persistent
    density = fit_density(rows[normal], settings.model, is_table and blurred, is_table, seed, blurred)

    scored = np.arange(len(rows))[-MOST_SCORED_ROWS:] if is_series else sample(len(rows), MOST_SCORED_ROWS, seed)
    normal, seconds = normal[scored], reference.seconds[scored]
    held_out = _held_out(density, rows[scored], normal, seed)
    lowest, typical = np.quantile(held_out[normal], [0.01, 0.5])
    spread = max(float(typical - lowest), 1.0)
    scores, step, limit = np.arcsinh((typical - held_out) / spread), np.inf, -np.inf
    if is_series:
        step, allowed = series.usual_step(seconds), settings.alerts_per_week * max(np.ptp(seconds) / WEEK, 1)
        limit = level_for(NO_PEAKS.extended(seconds[normal], scores[normal]).scores, allowed)
    return BaselineFit(Baseline(density, float(typical), spread, seasonality, step, persistent, limit), scores, normal)


def _held_out(density: Density, rows: Floats, normal: NDArray[np.bool_], seed: int) -> Floats:
    """Two-fold log densities. The folds are alternate stretches of time, since neighbouring rows are alike."""
    if len(rows) < FEWEST_ROWS:
        return density.log_density(rows)
    odd, held_out = np.arange(len(rows)) * BLOCKS // len(rows) % 2 == 1, np.empty(len(rows))
    for half in (odd, ~odd):
        held_out[half] = density.refitted(rows[normal & ~half], seed).log_density(rows[half])
    return held_out
