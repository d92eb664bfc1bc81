"""What a machine's earlier rows mean for a row: its recent level, and a score that builds up over minutes.

Times are ascending seconds since 1970. Slots and blocks are aligned to that origin, so a result does not depend on how
the rows were split between runs, and never on a later row.
"""

import numpy as np
from numpy.typing import NDArray

from nightmill.lib.detect.features import Floats

LEVEL_SECONDS, BLOCK_SECONDS, SLOT_SECONDS = 3 * 86_400, 4 * 3_600, 900
"""A level is the median over this long, is renewed at every block, and takes one row from each slot."""
HALF_LIFE_SECONDS, MEMORY_SECONDS = 240, 1_800
PERSISTENT = 0.5


def usual_step(seconds: Floats) -> float:
    steps = np.diff(seconds)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else np.inf


def is_persistent(rows: Floats) -> bool:
    """Whether some feature resembles its value in the row before, as a machine's do and those of payments do not."""
    values = np.nan_to_num(rows, posinf=0, neginf=0).clip(-1e100, 1e100)
    spread = values.var(axis=0)
    return bool((np.square(np.diff(values, axis=0)).mean(axis=0) < 2 * (1 - PERSISTENT) * spread).any())


def shifts(offsets: Floats, seconds: Floats, step: float) -> Floats:
    """For each row, the median of `offsets` over the three days before its block.

    Time without rows counts as no offset, so a shift is taken up only once it has lasted for half of those days.
    """
    found, slots = np.zeros_like(offsets), int(LEVEL_SECONDS // max(step, SLOT_SECONDS))
    if slots < 6:
        return found
    sampled = _first_of_each(seconds // SLOT_SECONDS)
    times, values = seconds[sampled], np.nan_to_num(offsets[sampled], posinf=0, neginf=0)
    starts = _first_of_each(seconds // BLOCK_SECONDS)
    for start, end in zip(starts, [*starts[1:], len(seconds)], strict=True):
        moment = seconds[start] // BLOCK_SECONDS * BLOCK_SECONDS
        past = values[slice(*np.searchsorted(times, [moment - LEVEL_SECONDS, moment]))]
        if 2 * len(past) > slots:
            found[start:end] = np.median(np.pad(past, ((0, max(slots - len(past), 0)), (0, 0))), axis=0)
    return found


def smooth(scores: Floats, seconds: Floats) -> Floats:
    """The mean of each score and those of the half hour before it, which fade quickly."""
    total, weight = scores.copy(), np.ones(len(scores))
    for lag in range(1, len(scores)):
        ago = seconds[lag:] - seconds[:-lag]
        if ago.min() > MEMORY_SECONDS:
            break
        fading = np.exp2(-ago / HALF_LIFE_SECONDS) * (ago <= MEMORY_SECONDS)
        total[lag:] += fading * scores[:-lag]
        weight[lag:] += fading
    return total / weight


def _first_of_each(groups: Floats) -> NDArray[np.intp]:
    return np.flatnonzero(np.diff(groups, prepend=-np.inf))
