"""Fitting a detector on order lines and payments."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from nightmill.lib.core.parallel import map_ahead
from nightmill.lib.core.progress import progress
from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.matrix import NO_ENTITY, Features
from nightmill.lib.detect.features.transactions import HOUR, MONEY, RESOLUTION
from nightmill.lib.detect.model import series
from nightmill.lib.detect.model.baseline import FEWEST_ROWS, Baseline, BaselineFit
from nightmill.lib.detect.model.density import OFF, find_normal, fit_density, sample
from nightmill.lib.detect.model.detector import Detector
from nightmill.lib.detect.model.threshold import PEAK_SECONDS, WEEK, by_quantile
from nightmill.lib.detect.settings import DetectorSettings

MOST_FITTED_LINES = 50_000
REGULAR_HOURS = 2.5
"""Where customers keep to their hour within this standard deviation, the hour's blur is as large again."""


class Lines(Protocol):
    """`Features`, or lines whose features are on disk. The methods are those of `Features`."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: NDArray[np.intp], /) -> Features: ...

    def by_entity(self, chosen: NDArray[np.bool_], /) -> dict[str, NDArray[np.intp]]: ...

    def batches(self, chosen: NDArray[np.bool_], /) -> Iterator[NDArray[np.intp]]: ...


def fit_line_detector(
    lines: Lines,
    settings: DetectorSettings,
    seed: int,
    chosen: NDArray[np.bool_] | None = None,
    log_densities: Floats | None = None,
) -> Detector:
    """As `fit_detector`. The threshold is the strictest of the quantile, the budget and three standard deviations.

    The budget takes the log density of each `chosen` line. `log_densities` gets them, to spare `predict` that work.
    """
    chosen = np.ones(len(lines), bool) if chosen is None else chosen
    groups = {name: mine for name, mine in lines.by_entity(chosen).items() if len(mine) >= FEWEST_ROWS}
    if NO_ENTITY not in groups:
        groups[NO_ENTITY] = np.flatnonzero(chosen)
    groups = {name: mine[sample(len(mine), MOST_FITTED_LINES, seed)] for name, mine in groups.items()}
    places = np.unique(np.concatenate(list(groups.values())))
    sampled = lines[places]
    with threadpool_limits(1):
        fits = {
            name: _fit_baseline(sampled[places.searchsorted(mine)], settings, seed) for name, mine in groups.items()
        }
        scores = np.concatenate([fit.scores for fit in fits.values()])
        normal = np.concatenate([fit.normal for fit in fits.values()])
        # Where all lines are alike, a quantile alone would flag some of them, or all.
        lowest = max(float(np.arcsinh(OFF**2 / 2 / fit.baseline.spread)) for fit in fits.values())
        threshold = max(lowest, by_quantile(scores, normal, settings.quantile, settings.quantile))
        detector = Detector({name: fit.baseline for name, fit in fits.items()}, threshold)
        return replace(detector, threshold=_within_budget(detector, lines, chosen, settings, log_densities))


def _within_budget(
    detector: Detector,
    lines: Lines,
    chosen: NDArray[np.bool_],
    settings: DetectorSettings,
    log_densities: Floats | None,
) -> float:
    """The detector's threshold, raised until only the allowed number of a customer's hours exceed it.

    Lines without a time have no budget.
    """

    def highest(places: NDArray[np.intp]) -> tuple[pd.DataFrame, list[float]]:
        own, scores = lines[places], np.empty(len(places))
        for _, baseline, mine in detector.groups(own, np.ones(len(own), bool)):
            scores[mine] = baseline.score(found := baseline.density.log_density(own[mine].values))
            if log_densities is not None:
                log_densities[places[mine]] = found
        above = scores > detector.threshold
        high = {"owner": own.owners[above], "hour": own.seconds[above] // PEAK_SECONDS, "score": scores[above]}
        return pd.DataFrame(high), [own.seconds.min(), own.seconds.max()]

    with progress("Alert budget", None):
        above, spans = zip(*map_ahead(highest, lines.batches(chosen)), strict=True)
    if np.isnan(weeks := np.ptp(spans) / WEEK):
        return detector.threshold
    peaks = pd.concat(above).groupby(["owner", "hour"])["score"].max()
    allowed = int(settings.alerts_per_week * max(weeks, 1))
    return float(peaks.nlargest(allowed + 1).iloc[-1]) + 1e-9 if len(peaks) > allowed else detector.threshold


def _fit_baseline(features: Features, settings: DetectorSettings, seed: int) -> BaselineFit:
    assert features.observed is not None
    # A few lines with an hour, among many with only a date, do not show which hours are normal.
    counts = np.isfinite(features.values).sum(axis=0)
    lines = np.where(counts < min(FEWEST_ROWS, counts.max() / 2), np.nan, features.values)
    normal = np.ones(len(lines), bool)
    if not settings.fit_on and len(lines) >= FEWEST_ROWS:
        normal = find_normal(lines, False, seed)
    blurred = np.random.default_rng(seed).normal(lines[normal], _blur(lines[normal], features.observed.shape[1]))
    density = fit_density(blurred, settings.model, False, False, seed)
    found = density.log_density(lines)
    lowest, typical = np.quantile(found[normal], [0.01, 0.5])
    seasonality = np.zeros((series.TERMS, lines.shape[1]))
    baseline = Baseline(density, float(typical), max(float(typical - lowest), 1.0), seasonality)
    return BaselineFit(baseline, baseline.score(found), normal)


def _blur(lines: Floats, compared: int) -> Floats:
    """The noise to add to each feature, of which the first `compared` are differences from the past.

    Most prices equal their past exactly, so unblurred a discount would outrank any fraud. Money is what costs, and
    counts double. An odd hour costs nothing by itself, and counts for less the less regular the customers' hours are.
    """
    blur = np.where(np.arange(lines.shape[1]) < compared, RESOLUTION, 0)
    hours = lines[np.isfinite(lines[:, HOUR]), HOUR]
    blur[MONEY], blur[HOUR] = RESOLUTION / 2, max(RESOLUTION, hours.var() / REGULAR_HOURS if len(hours) else 0)
    return blur
