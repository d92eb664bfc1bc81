"""A detector: a baseline per entity, the fleet's for a new one, and what makes a score an alert."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController, threadpool_limits

from nightmill.lib.core.partitions import Map
from nightmill.lib.core.progress import progress
from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.matrix import NO_ENTITY, Features, FeatureSpec
from nightmill.lib.detect.model import series
from nightmill.lib.detect.model.baseline import FEWEST_ROWS, Baseline, BaselineFit, fit_baseline
from nightmill.lib.detect.model.classifier import Classifier
from nightmill.lib.detect.model.density import BATCH, SUSPECT, sample
from nightmill.lib.detect.model.reasons import write_reasons
from nightmill.lib.detect.model.threshold import NO_PEAKS, Peaks, by_budget, by_quantile
from nightmill.lib.detect.settings import ALERTS_PER_WEEK, DetectorSettings

POOLS = ThreadpoolController()
"""Found once, since the search is slow, and blocks of lines are scored on several threads."""
MOST_FLEET_ROWS = 20_000
BATCH_ROWS = 4 * BATCH
"""Rows that form no series are scored so many at a time."""
FAULT_ALLOWANCE = 20
"""A machine's fault lasts many rows, so those in the window may bring the flagged share to this many quantiles."""
UNUSUAL = 0.4
"""However large the budget, a row alerts only above this score."""
MOST_SUPPRESSIONS, LARGEST_SUPPRESSED = 24, 1.25
"""An owner's latest harmless rows suppress alerts for the same deviation, up to this multiple of its size."""
PARTITION_ROWS, ROWS_PER_FIT = 100_000, 1_000
"""A partition is closed at about a second's work. Each entity's fit counts as ROWS_PER_FIT rows more."""


@dataclass(frozen=True)
class Detector:
    baselines: Mapping[str, Baseline]
    """The fleet's is under `NO_ENTITY`."""
    threshold: float
    """For the rows that no budget governs."""
    alerts_per_week: float = np.nan
    """Where it is set, each series has a threshold of its own that follows its scores."""
    suppressions: Mapping[str, Floats] = field(default_factory=dict)
    """By owner, deviations from the expected values that were labelled harmless."""

    def predict(
        self,
        rows: Features,
        new: NDArray[np.bool_] | None = None,
        published: Mapping[str, Peaks] | None = None,
        explain: bool = False,
        log_densities: Floats | None = None,
        advance: Callable[[float], None] = lambda _: None,
    ) -> pd.DataFrame:
        """Per `new` row, in order: `log_density`, `log_epsilon`, `own_score`, `score`, `flagged` and `reason`.

        The other rows are the history of a series. For the alert budget, the `published` peaks stand for them.
        `log_densities` has those that fitting already took, and NaN for other rows. `advance` moves a progress bar.
        """
        new = np.ones(len(rows.values), bool) if new is None else new
        places, count = np.cumsum(new, dtype=np.min_scalar_type(len(new))), int(new.sum())
        log_density, log_epsilon, own_score, score = np.empty((4, count))
        flagged, reasons = np.empty(count, bool), dict[int, str]()
        with POOLS.limit(limits=1):  # the matrices are too small to gain from threads
            for entity, baseline, mine in self.groups(rows, new):
                own, fresh = rows[mine], np.flatnonzero(new[mine])
                is_series, at = bool(np.isfinite(baseline.step)) and own.timed, places[mine[fresh]] - 1
                known = None if log_densities is None else log_densities[mine]
                adjustments, found, streaks = self._best_fit(baseline, own, is_series, known)
                raw, values = baseline.score(found), own.values - adjustments
                score[at] = (series.smooth(raw, baseline.step) if is_series and baseline.persistent else raw)[fresh]
                limits = np.full(len(fresh), self.threshold)
                if np.isfinite(self.alerts_per_week) and is_series:
                    seconds, peaks = own.seconds[fresh], (published or {}).get(entity, NO_PEAKS)
                    limits = self._limits(baseline, values[fresh], seconds, raw[fresh], peaks)
                    limits = np.where(streaks[fresh].any(axis=1), limits.clip(max=raw[fresh] - 1e-6), limits)
                elif np.isfinite(self.alerts_per_week):
                    limits[:] = max(baseline.limit, baseline.floor)
                log_density[at], own_score[at] = found[fresh], raw[fresh]
                log_epsilon[at], flagged[at] = baseline.log_density_at(limits), raw[fresh] > limits
                if explain and (wanted := fresh[flagged[at]]).size:
                    expected, z_scores = baseline.density.explain(values[wanted])
                    unnoticed = streaks[wanted] & (z_scores < SUSPECT)
                    expected, z_scores[unnoticed] = np.where(unnoticed, baseline.density.centre, expected), SUSPECT
                    written = write_reasons(own[wanted], expected + adjustments[wanted], z_scores)
                    reasons.update(zip(at[flagged[at]].tolist(), written, strict=True))
                advance(len(fresh))
        columns = {"log_density": log_density, "log_epsilon": log_epsilon, "own_score": own_score, "score": score}
        reason = pd.Series(reasons, dtype="str").reindex(pd.RangeIndex(count))
        return pd.DataFrame({**columns, "flagged": flagged, "reason": reason}, copy=False)

    def band(self, rows: Features, feature: int, shown: NDArray[np.intp]) -> Floats:
        """As `Density.band`, for the `shown` among one entity's rows in time order. The others give its level."""
        baseline = self.baseline(rows.entities[0])
        adjustments = self._best_fit(baseline, rows, bool(np.isfinite(baseline.step)))[0][shown]
        return baseline.density.band(rows.values[shown] - adjustments, feature) + adjustments[:, [feature]]

    def knows_no_value(self, rows: Features, new: NDArray[np.bool_]) -> bool:
        """Whether no `new` row has a value for any feature that its baseline knows."""
        return all(
            np.isnan(rows.values[mine[new[mine]]][:, baseline.density.known]).all()
            for _, baseline, mine in self.groups(rows, new)
        )

    def suppressing(self, harmless: Features) -> "Detector":
        suppressions = {}
        for entity, mine in harmless.by_entity().items():
            baseline = self.baseline(entity)
            values = harmless.values[mine] - baseline.seasonal(harmless[mine])
            expected, z_scores = baseline.density.explain(values)
            deviations = np.nan_to_num(np.where(z_scores > 0, values - expected, 0), posinf=0, neginf=0)
            # Guests are no one customer, so a verdict on one says nothing about the next.
            for owner in sorted({*harmless.owners[mine]} - {None if harmless.observed is None else NO_ENTITY}):
                own = deviations[(harmless.owners[mine] == owner) & deviations.any(axis=1)]
                suppressions[owner] = own[-MOST_SUPPRESSIONS:]
        return replace(self, suppressions=suppressions)

    def _limits(self, baseline: Baseline, rows: Floats, seconds: Floats, scores: Floats, earlier: Peaks) -> Floats:
        """The threshold of each new row of a series."""
        peaks = earlier.extended(seconds, scores)
        budget, lasting = by_budget(seconds, peaks, self.alerts_per_week, baseline.step, baseline.limit)
        unfloored = baseline.is_far_out(rows) | (self.alerts_per_week > ALERTS_PER_WEEK)
        lowest = lasting.clip(np.where(unfloored, UNUSUAL, baseline.floor))
        limits = np.maximum(budget, lowest)
        if baseline.noisy is not None:
            # What the noisy features add to the threshold does not hold for a row that is unusual without them.
            quiet = lowest.clip(baseline.floor)
            hidden = np.flatnonzero((quiet < scores) & (scores <= limits))
            hidden = hidden[baseline.score_without(baseline.noisy, rows[hidden]) > quiet[hidden]]
            limits[hidden] = quiet[hidden]
        return np.asarray(limits)

    def _best_fit(
        self, baseline: Baseline, rows: Features, is_series: bool, known: Floats | None = None
    ) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        """Each row gets the highest of three densities: as it is, less its recent level, or less a harmless deviation.

        Returns what was taken off each value, the log densities, and which values are in a streak.
        """
        density, seasonal = baseline.density, baseline.seasonal(rows)
        values = rows.values - seasonal
        adjustments, best = np.zeros_like(values), np.full(len(values), np.nan) if known is None else known
        best[np.isnan(best)] = density.log_density(values[np.isnan(best)])

        def consider(which: NDArray[np.intp], adjustment: Floats) -> None:
            found = density.log_density(values[which] - adjustment)
            better = found > best[which]
            best[which[better]], adjustments[which[better]] = found[better], adjustment[better]

        shifts, streaks = np.zeros_like(values), baseline.streaks if is_series else None
        if is_series:
            shifts = series.shifts(values - density.centre, rows.seconds, baseline.step, density.width)
            moved = np.flatnonzero(shifts.any(axis=1) & (best < baseline.typical))
            consider(moved, shifts[moved])
        for owner in self.suppressions.keys() & set(pd.Series(rows.owners).unique()) if self.suppressions else ():
            extreme = streaks.extreme(values, shifts).any(axis=(1, 2)) if streaks else False
            unusual = (best < baseline.typical - baseline.spread / 2) | extreme
            strange = np.flatnonzero((rows.owners == owner) & unusual)
            level = adjustments[strange]
            offsets = np.nan_to_num((values[strange] - level - density.centre) / density.width, posinf=0, neginf=0)
            for deviation in self.suppressions[owner]:
                direction = deviation / density.width
                size = np.clip(offsets @ direction / (direction @ direction), 0, LARGEST_SUPPRESSED)
                consider(strange, level + size[:, None] * deviation)
        found = streaks.found(streaks.extreme(values, shifts, adjustments)) if streaks else np.zeros(values.shape, bool)
        return seasonal + adjustments, best, found

    def baseline(self, entity: str) -> Baseline:
        return self.baselines.get(entity, self.baselines[NO_ENTITY])

    def groups(self, rows: Features, new: NDArray[np.bool_]) -> Iterator[tuple[str, Baseline, NDArray[np.intp]]]:
        """The rows to score together: all of a series that has `new` ones, or else a batch of those alone."""
        alone = not any(np.isfinite(baseline.step) for baseline in self.baselines.values())
        for entity, mine in rows.by_entity(new if alone else None).items():
            if alone:
                for start in range(0, len(mine), BATCH_ROWS):
                    yield entity, self.baseline(entity), mine[start : start + BATCH_ROWS]
            elif new[mine].any():
                yield entity, self.baseline(entity), mine


class DetectorModel:
    """A detector and how its features are made. It is no dataclass, as Prefect would walk through all its baselines."""

    def __init__(self, spec: FeatureSpec, detector: Detector, classifier: Classifier | None = None) -> None:
        self.spec, self.detector, self.classifier = spec, detector, classifier


def fit_detector(
    rows: Features, settings: DetectorSettings, seed: int, each: Map = map, chosen: NDArray[np.bool_] | None = None
) -> Detector:
    """Fit on the `chosen` rows, each of which holds a finite value. `each` fits the entities' baselines."""
    chosen = np.ones(len(rows.values), bool) if chosen is None else chosen
    timed = not np.isnan(rows.seconds[chosen]).any()
    groups = {name: mine for name, mine in rows.by_entity(chosen).items() if len(mine) >= FEWEST_ROWS}
    is_series = settings.follows_time and timed and bool(groups)
    with threadpool_limits(1):
        fits, fit_partition = dict[str, BaselineFit](), partial(_fit_partition, settings, is_series, seed)
        with progress("Baselines", len(groups)) as advance:
            # A table without entities is a single fit, which gains nothing from a worker.
            for fitted in (map if groups.keys() <= {NO_ENTITY} else each)(fit_partition, _partitions(rows, groups)):
                fits |= fitted
                advance(len(fitted))
        own = list(fits.values())
        baselines = {name: fit.baseline for name, fit in fits.items()}
        if NO_ENTITY not in fits:
            some = np.flatnonzero(chosen)[sample(int(chosen.sum()), MOST_FLEET_ROWS, seed)]
            fleet = fit_baseline(rows[some], settings, False, seed)
            own, baselines[NO_ENTITY] = own or [fleet], fleet.baseline
    scores, normal = np.concatenate([fit.scores for fit in own]), np.concatenate([fit.normal for fit in own])
    most = settings.quantile * FAULT_ALLOWANCE
    detector = Detector(baselines, by_quantile(scores, normal, settings.quantile, most))
    if is_series:
        if NO_ENTITY not in fits:
            # A new machine reports as the others do, and its scores are on the fleet's own scale.
            step = float(np.median([fit.baseline.step for fit in own]))
            limit = by_quantile(fleet.scores, fleet.normal, settings.quantile, most)
            baselines[NO_ENTITY] = replace(fleet.baseline, step=step, limit=limit)
        return replace(detector, alerts_per_week=settings.alerts_per_week)
    return detector


def _partitions(rows: Features, groups: Mapping[str, NDArray[np.intp]]) -> Iterator[dict[str, Features]]:
    partition, size = dict[str, Features](), 0
    for name, mine in groups.items():
        partition[name], size = rows[mine], size + len(mine) + ROWS_PER_FIT
        if size >= PARTITION_ROWS:
            yield partition
            partition, size = {}, 0
    if partition:
        yield partition


def _fit_partition(
    settings: DetectorSettings, is_series: bool, seed: int, partition: Mapping[str, Features]
) -> dict[str, BaselineFit]:
    return {name: fit_baseline(rows, settings, is_series, seed) for name, rows in partition.items()}
