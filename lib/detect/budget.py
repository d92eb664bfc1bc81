"""Thresholds from an alert budget: how many incidents a week the user is willing to look at."""

from dataclasses import dataclass

import numpy as np

from nightmill.lib.detect.scaling import Floats
from nightmill.lib.detect.series import BLOCK_SECONDS, LEVEL_SECONDS

WEEK, PEAK_SECONDS = 7 * 86_400, 3_600
ALARMED_SHARE = 0.6
"""A score that was passed in more of the last three days' hours than this has become the normal state. A plain shift is
taken up as a level before then, and so leaves the threshold where it was."""


@dataclass(frozen=True)
class Peaks:
    """One entity's highest score in each hour that has one."""

    slots: Floats
    """Hours since 1970, ascending."""
    scores: Floats

    @classmethod
    def of(cls, seconds: Floats, scores: Floats) -> "Peaks":
        slots, where = np.unique(seconds // PEAK_SECONDS, return_inverse=True)
        highest = np.full(len(slots), -np.inf)
        np.maximum.at(highest, where, scores)
        return cls(slots, highest)

    def between(self, start: float, end: float) -> "Peaks":
        inside = slice(*np.searchsorted(self.slots, [start / PEAK_SECONDS, end / PEAK_SECONDS]))
        return Peaks(self.slots[inside], self.scores[inside])


def level_for(peaks: Floats, incidents: float) -> float:
    """The lowest level from which on the successive `peaks` form no more than this many runs above it."""
    levels = np.sort(peaks)
    joints = np.sort(np.minimum(peaks[1:], peaks[:-1]))
    runs = len(levels) - np.searchsorted(levels, levels) - (len(joints) - np.searchsorted(joints, levels))
    return float(levels[runs > incidents].max(initial=-np.inf))


def following(seconds: Floats, peaks: Peaks, per_week: float, step: float, first: float) -> Floats:
    """For each row, the level that would have kept the week before its block within the budget.

    Until there is half of a week, the level is at least `first`.
    """
    slots = WEEK / max(step, PEAK_SECONDS)
    blocks, where = np.unique(seconds // BLOCK_SECONDS * BLOCK_SECONDS, return_inverse=True)
    levels, alarmed = np.full(len(blocks), -np.inf), int(ALARMED_SHARE * slots * LEVEL_SECONDS / WEEK) + 1
    for place, block in enumerate(blocks):
        week, days = (peaks.between(block - span, block).scores for span in (WEEK, LEVEL_SECONDS))
        lasting = np.sort(days)[-1 - alarmed] if len(days) > alarmed else -np.inf
        levels[place] = max(level_for(week, per_week), lasting, first if len(week) < slots / 2 else -np.inf)
    return np.asarray(levels[where] + 1e-9)
