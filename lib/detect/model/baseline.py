"""What is normal for one entity: its seasonality, a density, and the scale that turns log densities into scores."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.matrix import Features
from nightmill.lib.detect.model import series
from nightmill.lib.detect.model.density import Density, find_normal, fit_density, sample
from nightmill.lib.detect.model.streaks import Streaks, fit_streaks
from nightmill.lib.detect.model.threshold import NO_PEAKS, PEAK_SECONDS, WEEK, level_for
from nightmill.lib.detect.settings import DetectorSettings

FEWEST_ROWS = 20
MOST_SCORED_ROWS = 50_000
BLOCKS = 10
FAR_OUT = 3
RARE, SLACK = 1e-7, 1.5
"""Within the default budget, a row alerts only at SLACK times the distance that Gaussian noise passes with odds RARE."""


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
    streaks: Streaks | None = None
    noisy: NDArray[np.bool_] | None = None
    """The features that use up the budget, where all others are quiet."""

    @property
    def floor(self) -> float:
        """The lowest score that may alert, which keeps a quiet machine quiet."""
        features = int(self.density.known.sum())
        return float(np.arcsinh(SLACK * (chdtri(features, RARE) - chdtri(features, 0.5)) / 2 / self.spread))

    def score(self, log_density: Floats) -> Floats:
        """0 for a typical row, 0.88 at the lowest 1%, then logarithmic. It has no unit, so entities compare."""
        return np.arcsinh((self.typical - log_density) / self.spread)

    def is_far_out(self, rows: Floats) -> NDArray[np.bool_]:
        """Whether a value lies beyond the normal rows' range by FAR_OUT times that range, which asinh would hide."""
        scaling, values = self.density.scaling, rows[:, self.density.known]
        beyond, extent = np.abs(values - values.clip(scaling.low, scaling.high)), scaling.high - scaling.low
        return np.asarray(((beyond > FAR_OUT * extent) & (extent > 0)).any(axis=1))

    def score_without(self, noisy: NDArray[np.bool_], rows: Floats) -> Floats:
        return self.score(self.density.log_density(np.where(noisy, np.nan, rows)))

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
    if is_series and not settings.fit_on:
        steady = series.before_growth(reference.values, reference.seconds)
        reference = reference[steady] if steady.sum() >= FEWEST_ROWS else reference
    rows, seasonality, persistent = reference.values, np.zeros((series.TERMS, len(reference.names))), False
    if is_series:
        persistent, seasonality = series.is_persistent(rows), series.fit_seasonality(rows, reference.clock)
        rows = rows - series.seasonal_terms(reference.clock) @ seasonality if seasonality.any() else rows
    normal, blurred = np.ones(len(rows), bool), settings.transform == "auto"
    if not settings.fit_on and len(rows) >= FEWEST_ROWS:
        normal = find_normal(rows, reference.timed, seed, blurred)
    # Where values persist, the size of a spike is the signal. A machine's modes are few.
    reshape, machine = blurred and not persistent, persistent or (is_series and series.is_regular(reference.seconds))
    density = fit_density(rows[normal], settings.model, reshape, not machine, seed, blurred, not is_series)

    scored = np.arange(len(rows))[-MOST_SCORED_ROWS:] if is_series else sample(len(rows), MOST_SCORED_ROWS, seed)
    normal, seconds = normal[scored], reference.seconds[scored]
    held_out = _held_out(density, rows[scored], normal, seed)
    lowest, typical = np.quantile(held_out[normal], [0.01, 0.5])
    spread = max(float(typical - lowest), 1.0)
    baseline = Baseline(density, float(typical), spread, seasonality)
    scores = baseline.score(held_out)
    if is_series:
        baseline = replace(
            baseline,
            step=series.usual_step(seconds),
            persistent=machine,
            streaks=fit_streaks(rows[scored][normal]) if (np.diff(seconds) > 0).mean() > 0.5 else None,
        )
        baseline = _with_limits(baseline, rows[scored], seconds, scores, normal, settings.alerts_per_week)
    return BaselineFit(baseline, scores, normal)


def _with_limits(
    baseline: Baseline, rows: Floats, seconds: Floats, scores: Floats, normal: NDArray[np.bool_], per_week: float
) -> Baseline:
    """A feature is noisy if it is the furthest off in enough hours to use half of the budget."""
    allowed, loud = per_week * max(np.ptp(seconds) / WEEK, 1), scores > baseline.floor

    def limit(scores: Floats) -> float:
        return level_for(NO_PEAKS.extended(seconds[normal], scores[normal]).scores, allowed)

    baseline = replace(baseline, limit=limit(scores))
    if loud.sum() <= allowed / 2:
        return baseline
    blamed = baseline.density.explain(rows[loud])[1].argmax(axis=1)
    hours = np.unique(np.column_stack([blamed, seconds[loud] // PEAK_SECONDS]).astype(int), axis=0)
    noisy = np.bincount(hours[:, 0], minlength=rows.shape[1]) > allowed / 2
    if not noisy.any() or noisy[baseline.density.known].all():
        return baseline
    return replace(baseline, noisy=noisy) if limit(baseline.score_without(noisy, rows)) <= baseline.floor else baseline


def _held_out(density: Density, rows: Floats, normal: NDArray[np.bool_], seed: int) -> Floats:
    """Two-fold log densities. The folds are alternate stretches of time, since neighbouring rows are alike."""
    if len(rows) < FEWEST_ROWS:
        return density.log_density(rows)
    odd, held_out = np.arange(len(rows)) * BLOCKS // len(rows) % 2 == 1, np.empty(len(rows))
    for half in (odd, ~odd):
        held_out[half] = density.refitted(rows[normal & ~half], seed).log_density(rows[half])
    return held_out
