"""Choosing the score above which a row is flagged: by a quantile, by labels, or by a budget of alerts a week."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.model.series import BLOCK_SECONDS, LEVEL_SECONDS, LEVEL_STEPS

FOLDS = 5
TAIL = 1.0
"""Scores farther than this above the normal rows' limit are faults, however many there are."""
WEEK, PEAK_SECONDS = 7 * 86_400, 3_600
ALARMED_SHARE = 0.6
"""A score that was passed in more of the last three days' hours than this has become the normal state. A plain shift is
taken up as a level before then, and so leaves the threshold where it was."""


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
    """The metrics on held-out rows, of thresholds chosen on the others. Empty where a class has too few rows.

    Folds are stretches of each class's rows, since neighbours in time are alike.
    """
    if min(anomalous.sum(), (~anomalous).sum()) < 2 * FOLDS:
        return {}
    fold, flagged = np.empty(len(scores), int), np.empty(len(scores), bool)
    for kind in (anomalous, ~anomalous):
        fold[kind] = np.arange(kind.sum()) * FOLDS // kind.sum()
    for held_out in (fold == number for number in range(FOLDS)):
        flagged[held_out] = scores[held_out] > by_f1(scores[~held_out], anomalous[~held_out])
    return label_metrics(flagged, anomalous)


@dataclass(frozen=True)
class Peaks:
    """One entity's highest score in each hour that has one."""

    slots: Floats
    """Hours since 1970, ascending."""
    scores: Floats

    def extended(self, seconds: Floats, scores: Floats) -> "Peaks":
        slots, where = np.unique(np.append(self.slots, seconds // PEAK_SECONDS), return_inverse=True)
        highest = np.full(len(slots), -np.inf)
        np.maximum.at(highest, where, np.append(self.scores, scores))
        return Peaks(slots, highest)

    def between(self, start: float, end: float) -> "Peaks":
        inside = slice(*np.searchsorted(self.slots, [start / PEAK_SECONDS, end / PEAK_SECONDS]))
        return Peaks(self.slots[inside], self.scores[inside])


NO_PEAKS = Peaks(np.empty(0), np.empty(0))


def level_for(peaks: Floats, incidents: float) -> float:
    """The lowest level from which on the successive `peaks` form no more than this many runs above it."""
    levels = np.sort(peaks)
    joints = np.sort(np.minimum(peaks[1:], peaks[:-1]))
    runs = len(levels) - np.searchsorted(levels, levels) - (len(joints) - np.searchsorted(joints, levels))
    return float(levels[runs > incidents].max(initial=-np.inf))


def by_budget(seconds: Floats, peaks: Peaks, per_week: float, step: float, first: float) -> tuple[Floats, Floats]:
    """For each row, the level that would have kept the week before its block within the budget, and the lasting level.

    Until there is half of a week, the former is at least `first`.
    """
    slots = WEEK / max(step, PEAK_SECONDS)
    blocks, where = np.unique(seconds // BLOCK_SECONDS * BLOCK_SECONDS, return_inverse=True)
    levels, alarmed = np.full((2, len(blocks)), -np.inf), int(ALARMED_SHARE * slots * LEVEL_SECONDS / WEEK) + 1
    for place, block in enumerate(blocks):
        week, days = (peaks.between(block - span, block).scores for span in (WEEK, LEVEL_SECONDS))
        levels[0, place] = max(level_for(week, per_week), first if len(week) < slots / 2 else -np.inf)
        if len(days) > max(alarmed, LEVEL_STEPS):
            levels[1, place] = np.sort(days)[-1 - alarmed]
    return levels[0, where] + 1e-9, levels[1, where] + 1e-9
