"""Streaks: a feature stays at an extreme that normal rows only touch, as a noisy count does at zero."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nightmill.lib.detect.features import Floats

EXTREME, NEAR = 0.01, 0.05
SHORTEST, LONGEST = 6, 16


@dataclass(frozen=True)
class Streaks:
    """Each array is (2, features), for the high and the low side. Low values are negated."""

    edges: Floats
    """The share EXTREME of normal rows is at or beyond these."""
    drift: Floats
    """Half of the way from the median to the edge. A smaller adjustment is none."""
    lengths: Floats
    """The rows that make a streak. Infinite for a feature that drifts, or that rests at the extreme."""

    def extreme(self, rows: Floats, *adjustments: Floats) -> NDArray[np.bool_]:
        """(rows, 2, features). Whether a value is extreme both as it is, and less each of the `adjustments`."""
        extreme = (_sides(rows) >= self.edges) & np.isfinite(self.lengths)
        for adjustment in adjustments:
            extreme &= (_sides(rows - adjustment) >= self.edges) | (_sides(adjustment) < self.drift)
        return extreme

    def found(self, extreme: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """(rows, features): whether a streak has lasted long enough by that row."""
        return np.asarray((_run_lengths(extreme) >= self.lengths).any(axis=1))


def fit_streaks(rows: Floats) -> Streaks:
    """A streak is twice as long as the normal `rows` ever stayed near the extreme."""
    sides, counts = _sides(rows), np.maximum((~np.isnan(rows)).sum(axis=0), 1)
    ordered, columns = np.sort(sides, axis=0), np.arange(rows.shape[1])
    edges, near, median = (ordered[((1 - share) * counts).astype(int), :, columns].T for share in (EXTREME, NEAR, 0.5))
    lengths = 2 * _run_lengths(sides >= near).max(axis=0)
    # Where one stay holds most of the rows near the extreme, nothing is known about how long the next may be.
    brief = (lengths <= np.minimum(LONGEST, NEAR * counts)) & (edges > median)
    return Streaks(edges, (edges - median) / 2, np.where(brief, lengths.clip(SHORTEST), np.inf))


def _sides(rows: Floats) -> Floats:
    return np.stack([rows, -rows], axis=1)


def _run_lengths(marked: NDArray[np.bool_]) -> NDArray[np.int32]:
    """How many rows in succession are marked, up to each."""
    count = np.arange(1, len(marked) + 1, dtype=np.int32)[:, None, None]
    return np.asarray(count - np.maximum.accumulate(count * ~marked))
