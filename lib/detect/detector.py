"""A detector: a baseline per entity, the fleet's for a new one, and what makes a score an alert."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from nightmill.lib.detect import budget, series, threshold
from nightmill.lib.detect.baseline import FEWEST_ROWS, Baseline, fit_baseline
from nightmill.lib.detect.density import sample
from nightmill.lib.detect.entities import fit_entities
from nightmill.lib.detect.features import NO_ENTITY, Features
from nightmill.lib.detect.reasons import write_reasons
from nightmill.lib.detect.scaling import Floats
from nightmill.lib.detect.settings import DetectorSettings
from nightmill.lib.pieces import Map

MOST_FLEET_ROWS = 20_000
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
        """Per row, in order: `log_density`, `log_epsilon`, `own_score`, `score`, `flagged` and `reason`.

        Rows that are not `new` are there as the others' past, in which the `published` scores stand for them.
        """
        new = np.ones(len(rows.values), bool) if new is None else new
        log_density, log_epsilon, own_score, score = np.empty((4, len(new)))
        flagged, reasons = np.empty(len(new), bool), np.full(len(new), None)
        with threadpool_limits(1):  # the matrices are too small to gain from threads
            for entity, baseline, mine in self._assign(rows):
                own, limits = rows[mine], np.full(len(mine), self.threshold)
                is_series = bool(np.isfinite(baseline.step)) and own.timed
                allowances, log_density[mine] = self._kindest(baseline, own, is_series)
                own_score[mine] = raw = baseline.score(log_density[mine])
                score[mine] = series.smooth(raw, own.seconds) if is_series and baseline.persistent else raw
                if np.isfinite(self.alerts_per_week):
                    limits[:] = max(baseline.limit, baseline.floor)
                    if is_series:
                        past, fresh = (published or {}).get(entity, NO_PEAKS), new[mine]
                        limits[fresh] = self._limits(baseline, own.seconds[fresh], raw[fresh], past)
                log_epsilon[mine], flagged[mine] = baseline.log_density_at(limits), raw > limits
                if explain and (wanted := np.flatnonzero(flagged[mine] & new[mine])).size:
                    expected, blame = baseline.density.explain(own.values[wanted] - allowances[wanted])
                    reasons[mine[wanted]] = write_reasons(own[wanted], expected + allowances[wanted], blame)
        columns = {"log_density": log_density, "log_epsilon": log_epsilon, "own_score": own_score, "score": score}
        return pd.DataFrame({**columns, "flagged": flagged, "reason": pd.Series(reasons, dtype="str")})

    def blind(self, rows: Features) -> NDArray[np.bool_]:
        """The rows without a value for any feature that their baseline knows."""
        blind = np.empty(len(rows.values), bool)
        for _, baseline, mine in self._assign(rows):
            blind[mine] = np.isnan(rows.values[mine][:, baseline.density.known]).all(axis=1)
        return blind

    def excusing(self, harmless: Features) -> "Detector":
        excuses = {}
        for _, baseline, mine in self._assign(harmless):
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

    def _assign(self, rows: Features) -> Iterator[tuple[str, Baseline, NDArray[np.intp]]]:
        for entity, mine in rows.by_entity().items():
            yield entity, self.baselines.get(entity, self.baselines[NO_ENTITY]), mine


def fit_detector(reference: Features, settings: DetectorSettings, seed: int, each: Map = map) -> Detector:
    """Each row of `reference` holds a finite value. `each` fits the entities' baselines."""
    groups = {name: mine for name, mine in reference.by_entity().items() if len(mine) >= FEWEST_ROWS}
    is_series = settings.follows_time and reference.timed and bool(groups)
    with threadpool_limits(1):
        fits = fit_entities(
            reference, groups, partial(fit_baseline, settings=settings, is_series=is_series, seed=seed), each
        )
        own = list(fits.values())
        baselines = {name: fit.baseline for name, fit in fits.items()}
        if NO_ENTITY not in fits:
            fleet = fit_baseline(reference[sample(len(reference.values), MOST_FLEET_ROWS, seed)], settings, False, seed)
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
    if settings.scores_transactions and reference.timed:
        return replace(detector, threshold=max(detector.threshold, _within_budget(detector, reference, settings)))
    return detector


def _within_budget(detector: Detector, lines: Features, settings: DetectorSettings) -> float:
    """The score that only the allowed number of a customer's hours exceed."""
    peaks = detector.judge(lines)["score"].groupby([lines.owners, lines.seconds // budget.PEAK_SECONDS]).max()
    allowed = int(settings.alerts_per_week * max(np.ptp(lines.seconds) / budget.WEEK, 1))
    return float(peaks.nlargest(allowed + 1).iloc[-1]) + 1e-9 if len(peaks) > allowed else -np.inf
