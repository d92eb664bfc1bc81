"""Choosing the score above which a row is flagged. Each baseline turns it into its own ε."""

import numpy as np
from numpy.typing import NDArray

from nightmill.lib.detect.scaling import Floats

FOLDS = 5
TAIL = 1.0
"""Scores farther than this above the normal rows' limit are faults, however many there are."""


def by_quantile(scores: Floats, normal: NDArray[np.bool_], quantile: float, most: float) -> float:
    """The score that `quantile` of the normal rows exceed, raised until about `most` of all rows do."""
    limit = np.quantile(scores[normal], 1 - quantile)
    # Heavy tails look like faults too. A floor keeps them from flooding the user.
    floor = np.quantile(scores, max(1 - most, 0.5))
    # The margin keeps a row that ties with the normal ones from being flagged by rounding.
    return float(np.clip(floor, limit, limit + TAIL)) + 1e-9


def by_f1(scores: Floats, anomalous: NDArray[np.bool_]) -> float:
    """The threshold with the best F1 of all, halfway between two scores. Of equals, the one that flags least."""
    levels, level = np.unique(-scores, return_inverse=True)
    hits, flagged = np.bincount(level, weights=anomalous).cumsum(), np.bincount(level).cumsum()
    best = np.argmax(2 * hits / (flagged + anomalous.sum()))
    return float(-np.append(levels, levels[-1] + 1e-6)[best : best + 2].mean())


def label_metrics(flagged: NDArray[np.bool_], anomalous: NDArray[np.bool_]) -> dict[str, float]:
    hits, raised, real = int((flagged & anomalous).sum()), int(flagged.sum()), int(anomalous.sum())
    return {"precision": hits / max(raised, 1), "recall": hits / real, "f1": 2 * hits / (raised + real)}


def cross_validated(scores: Floats, anomalous: NDArray[np.bool_]) -> dict[str, float]:
    """The figures of thresholds that were chosen without the rows that they judge. Empty with too few of a kind.

    Folds are stretches of each kind's rows, since neighbours in time are alike.
    """
    if min(anomalous.sum(), (~anomalous).sum()) < 2 * FOLDS:
        return {}
    fold, flagged = np.empty(len(scores), int), np.empty(len(scores), bool)
    for kind in (anomalous, ~anomalous):
        fold[kind] = np.arange(kind.sum()) * FOLDS // kind.sum()
    for held_out in (fold == number for number in range(FOLDS)):
        flagged[held_out] = scores[held_out] > by_f1(scores[~held_out], anomalous[~held_out])
    return label_metrics(flagged, anomalous)
