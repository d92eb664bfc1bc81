"""A detector: a baseline per entity, the fleet's for a new one, and what makes a score an alert."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from nightmill.lib.core.parallel import Map
from nightmill.lib.detect import budget, series, threshold
from nightmill.lib.detect.baseline import FEWEST_ROWS, Baseline, fit_baseline
from nightmill.lib.detect.density import BATCH, sample
from nightmill.lib.detect.entities import fit_entities
from nightmill.lib.detect.features import NO_ENTITY, Features
from nightmill.lib.detect.reasons import write_reasons
from nightmill.lib.detect.scaling import Floats
from nightmill.lib.detect.settings import DetectorSettings

MOST_FLEET_ROWS = 20_000
MOST_FITTED_LINES = 200_000
"""Of order lines, a sample. The mixtures see 30,000 of it, and the threshold's quantile 50,000."""
STRETCH = 4 * BATCH
"""Rows that form no series are judged so many at a time."""
FAULT_ALLOWANCE = 20
"""A machine's fault lasts many rows, so those in the window may bring the flagged share to this many quantiles."""
MOST_EXCUSES, LARGEST_EXCUSED = 24, 1.25
"""An owner's latest harmless rows excuse the same deviation, up to this multiple of its size."""
NO_PEAKS = budget.Peaks(np.empty(0), np.empty(0))


@dataclass(frozen=True)
class Detector:
    baselines: Mapping[str, Baseline]
    """The fleet's is under `NO_ENTITY`."""
    threshold: float
    """For the rows that no budget governs."""
    alerts_per_week: float = np.nan
    """Where it is set, each series has a threshold of its own that follows its scores."""
    excuses: Mapping[str, Floats] = field(default_factory=dict)
    """By owner, deviations from the expected values that were labelled harmless."""

    def judge(
        self,
        rows: Features,
        new: NDArray[np.bool_] | None = None,
        published: Mapping[str, budget.Peaks] | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Per `new` row, in order: `log_density`, `log_epsilon`, `own_score`, `score`, `flagged` and `reason`.

        The other rows are there as the past of a series, in which the `published` scores stand for them.
        """
        new = np.ones(len(rows.values), bool) if new is None else new
        places, count = np.cumsum(new, dtype=np.min_scalar_type(len(new))), int(new.sum())
        log_density, log_epsilon, own_score, score = np.empty((4, count))
        flagged, reasons = np.empty(count, bool), dict[int, str]()
        with threadpool_limits(1):  # the matrices are too small to gain from threads
            for entity, baseline, mine in self.assign(rows, new):
                own, fresh = rows[mine], np.flatnonzero(new[mine])
                is_series, at = bool(np.isfinite(baseline.step)) and own.timed, places[mine[fresh]] - 1
                allowances, found = self._kindest(baseline, own, is_series)
                raw, limits = baseline.score(found), np.full(len(fresh), self.threshold)
                score[at] = (series.smooth(raw, own.seconds) if is_series and baseline.persistent else raw)[fresh]
                if np.isfinite(self.alerts_per_week):
                    limits[:] = max(baseline.limit, baseline.floor)
                    if is_series:
                        past = (published or {}).get(entity, NO_PEAKS)
                        limits = self._limits(baseline, own.seconds[fresh], raw[fresh], past)
                log_density[at], own_score[at] = found[fresh], raw[fresh]
                log_epsilon[at], flagged[at] = baseline.log_density_at(limits), raw[fresh] > limits
                if explain and (wanted := fresh[flagged[at]]).size:
                    expected, blame = baseline.density.explain(own.values[wanted] - allowances[wanted])
                    written = write_reasons(own[wanted], expected + allowances[wanted], blame)
                    reasons.update(zip(at[flagged[at]].tolist(), written, strict=True))
        columns = {"log_density": log_density, "log_epsilon": log_epsilon, "own_score": own_score, "score": score}
        reason = pd.Series(reasons, dtype="str").reindex(pd.RangeIndex(count))
        return pd.DataFrame({**columns, "flagged": flagged, "reason": reason}, copy=False)

    def is_blind(self, rows: Features, new: NDArray[np.bool_]) -> bool:
        """Whether no `new` row has a value for any feature that its baseline knows."""
        return all(
            np.isnan(rows.values[mine[new[mine]]][:, baseline.density.known]).all()
            for _, baseline, mine in self.assign(rows, new)
        )

    def excusing(self, harmless: Features) -> "Detector":
        excuses = {}
        for entity, mine in harmless.by_entity().items():
            baseline = self._baseline(entity)
            values = harmless.values[mine] - baseline.swing(harmless[mine])
            expected, blame = baseline.density.explain(values)
            deviations = np.nan_to_num(np.where(blame > 0, values - expected, 0), posinf=0, neginf=0)
            for owner in np.unique(harmless.owners[mine]):
                own = deviations[(harmless.owners[mine] == owner) & deviations.any(axis=1)]
                excuses[owner] = own[-MOST_EXCUSES:]
        return replace(self, excuses=excuses)

    def _kindest(self, baseline: Baseline, rows: Features, is_series: bool) -> tuple[Floats, Floats]:
        """A row is as normal as the best of its readings: as it is, at its recent level, or less a harmless deviation.

        Returns what was taken off each value, and the log densities.
        """
        density, swing = baseline.density, baseline.swing(rows)
        values = rows.values - swing
        allowances, best = np.zeros_like(values), density.log_density(values)

        def offer(which: NDArray[np.intp], allowance: Floats) -> None:
            found = density.log_density(values[which] - allowance)
            better = found > best[which]
            best[which[better]], allowances[which[better]] = found[better], allowance[better]

        if is_series:
            shifts = series.shifts(values - density.centre, rows.seconds, baseline.step)
            moved = np.flatnonzero(shifts.any(axis=1) & (best < baseline.typical))
            offer(moved, shifts[moved])
        for owner in self.excuses.keys() & set(rows.owners) if self.excuses else ():
            strange = np.flatnonzero((rows.owners == owner) & (best < baseline.typical - baseline.spread / 2))
            level = allowances[strange]
            offsets = np.nan_to_num((values[strange] - level - density.centre) / density.width, posinf=0, neginf=0)
            for deviation in self.excuses[owner]:
                direction = deviation / density.width
                size = np.clip(offsets @ direction / (direction @ direction), 0, LARGEST_EXCUSED)
                offer(strange, level + size[:, None] * deviation)
        return swing + allowances, best

    def _limits(self, baseline: Baseline, seconds: Floats, scores: Floats, past: budget.Peaks) -> Floats:
        peaks = budget.Peaks.of(np.append(past.slots * budget.PEAK_SECONDS, seconds), np.append(past.scores, scores))
        following = budget.following(seconds, peaks, self.alerts_per_week, baseline.step, baseline.limit)
        return np.maximum(following, baseline.floor)

    def _baseline(self, entity: str) -> Baseline:
        return self.baselines.get(entity, self.baselines[NO_ENTITY])

    def assign(self, rows: Features, new: NDArray[np.bool_]) -> Iterator[tuple[str, Baseline, NDArray[np.intp]]]:
        """The rows to judge together: all of a series that has `new` ones, or else a stretch of those alone."""
        alone = not any(np.isfinite(baseline.step) for baseline in self.baselines.values())
        for entity, mine in rows.by_entity(new if alone else None).items():
            if alone:
                for start in range(0, len(mine), STRETCH):
                    yield entity, self._baseline(entity), mine[start : start + STRETCH]
            elif new[mine].any():
                yield entity, self._baseline(entity), mine


def fit_detector(
    rows: Features, settings: DetectorSettings, seed: int, each: Map = map, chosen: NDArray[np.bool_] | None = None
) -> Detector:
    """Fit on the `chosen` rows, each of which holds a finite value. `each` fits the entities' baselines."""
    chosen = np.ones(len(rows.values), bool) if chosen is None else chosen
    timed = not np.isnan(rows.seconds[chosen]).any()
    most_rows = MOST_FITTED_LINES if settings.scores_transactions else len(chosen)
    groups = {
        name: mine[sample(len(mine), most_rows, seed)]
        for name, mine in rows.by_entity(chosen).items()
        if len(mine) >= FEWEST_ROWS
    }
    is_series = settings.follows_time and timed and bool(groups)
    with threadpool_limits(1):
        fits = fit_entities(
            rows, groups, partial(fit_baseline, settings=settings, is_series=is_series, seed=seed), each
        )
        own = list(fits.values())
        baselines = {name: fit.baseline for name, fit in fits.items()}
        if NO_ENTITY not in fits:
            some = np.flatnonzero(chosen)[sample(int(chosen.sum()), MOST_FLEET_ROWS, seed)]
            fleet = fit_baseline(rows[some], settings, False, seed)
            own, baselines[NO_ENTITY] = own or [fleet], fleet.baseline
    scores, normal = np.concatenate([fit.scores for fit in own]), np.concatenate([fit.normal for fit in own])
    most = settings.quantile * (1 if settings.scores_transactions else FAULT_ALLOWANCE)
    detector = Detector(baselines, threshold.by_quantile(scores, normal, settings.quantile, most))
    if is_series:
        if NO_ENTITY not in fits:
            # A new machine reports as the others do, and its scores are on the fleet's own scale.
            step = float(np.median([fit.baseline.step for fit in own]))
            limit = threshold.by_quantile(fleet.scores, fleet.normal, settings.quantile, most)
            baselines[NO_ENTITY] = replace(fleet.baseline, step=step, limit=limit)
        return replace(detector, alerts_per_week=settings.alerts_per_week)
    if settings.scores_transactions and timed:
        return replace(detector, threshold=_within_budget(detector, rows, chosen, settings))
    return detector


def _within_budget(detector: Detector, lines: Features, chosen: NDArray[np.bool_], settings: DetectorSettings) -> float:
    """The detector's threshold, raised until only the allowed number of a customer's hours exceed it."""
    above = []
    with threadpool_limits(1):
        for _, baseline, mine in detector.assign(lines, chosen):
            scores = pd.Series(baseline.score(baseline.density.log_density(lines.values[mine])), mine)
            above.append(scores[scores > detector.threshold])
    scores = pd.concat(above)
    peaks = scores.groupby([lines.owners[scores.index], lines.seconds[scores.index] // budget.PEAK_SECONDS]).max()
    allowed = int(settings.alerts_per_week * max(np.ptp(lines.seconds[chosen]) / budget.WEEK, 1))
    return float(peaks.nlargest(allowed + 1).iloc[-1]) + 1e-9 if len(peaks) > allowed else detector.threshold
