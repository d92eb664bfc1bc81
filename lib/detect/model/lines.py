"""Fitting a detector on order lines and payments."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from nightmill.lib.core.partitions import Map
from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.matrix import NO_ENTITY, Features
from nightmill.lib.detect.features.transactions import HOUR, MONEY, RESOLUTION
from nightmill.lib.detect.model import series
from nightmill.lib.detect.model.baseline import FEWEST_ROWS, Baseline
from nightmill.lib.detect.model.density import OFF, find_normal, fit_density, sample
from nightmill.lib.detect.model.detector import Detector
from nightmill.lib.detect.model.threshold import PEAK_SECONDS, WEEK
from nightmill.lib.detect.settings import DetectorSettings

MOST_FITTED_LINES = 50_000
REGULAR_HOURS = 2.5
"""Where customers keep to their hour within this standard deviation, the hour's blur is as large again."""


def fit_line_detector(
    lines: Features, settings: DetectorSettings, seed: int, each: Map = map, chosen: NDArray[np.bool_] | None = None
) -> Detector:
    """As `fit_detector`. The threshold is the strictest of the quantile, the budget and three standard deviations."""
    chosen = np.ones(len(lines.values), bool) if chosen is None else chosen
    groups = {name: mine for name, mine in lines.by_entity(chosen).items() if len(mine) >= FEWEST_ROWS}
    groups.setdefault(NO_ENTITY, np.flatnonzero(chosen))
    with threadpool_limits(1):
        baselines = {
            name: _fit_baseline(lines[mine[sample(len(mine), MOST_FITTED_LINES, seed)]], settings, seed)
            for name, mine in groups.items()
        }
        # Where all lines are alike, a quantile alone would flag some of them, or all.
        lowest = max(float(np.arcsinh(OFF**2 / 2 / baseline.spread)) for baseline in baselines.values())
        detector, above = Detector(baselines, lowest), []
        for _, baseline, mine in detector.groups(lines, chosen):
            scores = pd.Series(baseline.score(baseline.density.log_density(lines.values[mine])), mine)
            above.append(scores[scores > lowest])
    scores = pd.concat(above)
    limits = [lowest, _exceeded_by(scores, settings.quantile * chosen.sum())]
    if not np.isnan(seconds := lines.seconds[chosen]).any():
        peaks = scores.groupby([lines.owners[scores.index], lines.seconds[scores.index] // PEAK_SECONDS]).max()
        limits.append(_exceeded_by(peaks, settings.alerts_per_week * max(np.ptp(seconds) / WEEK, 1)))
    return replace(detector, threshold=max(limits))


def _exceeded_by(scores: pd.Series, most: float) -> float:
    """The margin keeps a line that ties with the others from being flagged by rounding."""
    return float(scores.nlargest(int(most) + 1).iloc[-1]) + 1e-9 if len(scores) > most else -np.inf


def _fit_baseline(features: Features, settings: DetectorSettings, seed: int) -> Baseline:
    assert features.observed is not None
    # A few lines with an hour, among many with only a date, do not show which hours are normal.
    counts = np.isfinite(features.values).sum(axis=0)
    lines = np.where(counts < min(FEWEST_ROWS, counts.max() / 2), np.nan, features.values)
    if not settings.fit_on and len(lines) >= FEWEST_ROWS:
        lines = lines[find_normal(lines, False, seed)]
    blurred = np.random.default_rng(seed).normal(lines, _blur(lines, features.observed.shape[1]))
    density = fit_density(blurred, settings.model, False, False, seed)
    lowest, typical = np.quantile(density.log_density(lines), [0.01, 0.5])
    seasonality = np.zeros((series.TERMS, lines.shape[1]))
    return Baseline(density, float(typical), max(float(typical - lowest), 1.0), seasonality)


def _blur(lines: Floats, compared: int) -> Floats:
    """The noise to add to each feature, of which the first `compared` are differences from the past.

    Most prices equal their past exactly, so unblurred a discount would outrank any fraud. Money is what costs, and
    counts double. An odd hour costs nothing by itself, and counts for less the less regular the customers' hours are.
    """
    blur = np.where(np.arange(lines.shape[1]) < compared, RESOLUTION, 0)
    hours = lines[np.isfinite(lines[:, HOUR]), HOUR]
    blur[MONEY], blur[HOUR] = RESOLUTION / 2, max(RESOLUTION, hours.var() / REGULAR_HOURS if len(hours) else 0)
    return blur
