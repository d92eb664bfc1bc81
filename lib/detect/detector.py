"""A detector: a baseline per entity, the fleet's for a new one, and one threshold."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from nightmill.lib.detect import threshold
from nightmill.lib.detect.baseline import FEWEST_ROWS, Baseline, fit_baseline
from nightmill.lib.detect.density import sample
from nightmill.lib.detect.features import NO_ENTITY, Features
from nightmill.lib.detect.reasons import write_reasons
from nightmill.lib.detect.settings import DetectorSettings
from nightmill.lib.progress import track

MOST_FLEET_ROWS = 20_000
FAULT_ALLOWANCE = 20
"""A machine's fault lasts many rows, so those in the window may bring the flagged share to this many quantiles."""


@dataclass(frozen=True)
class Detector:
    baselines: Mapping[str, Baseline]
    """The fleet's is under `NO_ENTITY`."""
    threshold: float

    def judge(self, rows: Features) -> pd.DataFrame:
        """Per row, in order: `log_density`, `log_epsilon`, `score` and `flagged`."""
        log_density, log_epsilon, score = np.empty((3, len(rows.values)))
        with threadpool_limits(1):  # the matrices are too small to gain from threads
            for baseline, mine in self._assign(rows):
                log_density[mine] = baseline.density.log_density(rows.values[mine])
                log_epsilon[mine] = baseline.log_density_at(self.threshold)
                score[mine] = baseline.score(log_density[mine])
        flagged = score > self.threshold
        return pd.DataFrame(
            {"log_density": log_density, "log_epsilon": log_epsilon, "score": score, "flagged": flagged}
        )

    def score(self, rows: Features) -> pd.DataFrame:
        """As `judge`, with a `reason` for the flagged rows."""
        scores = self.judge(rows)
        flagged = np.flatnonzero(scores["flagged"])
        strange, reasons = rows[flagged], np.full(len(scores), None)
        for baseline, mine in self._assign(strange):
            reasons[flagged[mine]] = write_reasons(strange[mine], *baseline.density.explain(strange.values[mine]))
        return scores.assign(reason=pd.Series(reasons, dtype="str"))

    def blind(self, rows: Features) -> NDArray[np.bool_]:
        """The rows without a value for any feature that their baseline knows."""
        blind = np.empty(len(rows.values), bool)
        for baseline, mine in self._assign(rows):
            blind[mine] = np.isnan(rows.values[mine][:, baseline.density.known]).all(axis=1)
        return blind

    def tuned(self, rows: Features, anomalous: NDArray[np.bool_]) -> tuple["Detector", dict[str, float]]:
        """With the threshold that has the best F1 on these labelled rows, and the figures that it reaches on them."""
        scores = self.judge(rows)["score"].to_numpy()
        best = threshold.by_f1(scores, anomalous)
        return replace(self, threshold=best), threshold.label_metrics(scores > best, anomalous)

    def _assign(self, rows: Features) -> Iterator[tuple[Baseline, NDArray[np.intp]]]:
        for entity, mine in rows.by_entity().items():
            yield self.baselines.get(entity, self.baselines[NO_ENTITY]), mine


def fit_detector(reference: Features, settings: DetectorSettings, timed: bool, seed: int) -> Detector:
    """Each row of `reference` holds a finite value, and where `timed` they are in time order."""
    groups = {name: mine for name, mine in reference.by_entity().items() if len(mine) >= FEWEST_ROWS}
    count = len(reference.values)
    groups[NO_ENTITY] = sample(count, MOST_FLEET_ROWS if settings.entity else count, seed)
    with threadpool_limits(1):
        fits = {
            name: fit_baseline(reference.values[groups[name]], settings, timed, seed)
            for name in track(groups, "Baselines")
        }
    own = [fit for name, fit in fits.items() if name != NO_ENTITY] or [fits[NO_ENTITY]]
    scores, normal = np.concatenate([fit.scores for fit in own]), np.concatenate([fit.normal for fit in own])
    most = settings.quantile * (1 if settings.scores_transactions else FAULT_ALLOWANCE)
    limit = threshold.by_quantile(scores, normal, settings.quantile, most)
    return Detector({name: fit.baseline for name, fit in fits.items()}, limit)
