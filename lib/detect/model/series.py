"""A machine's rows as a time series: daily and weekly seasonality, the recent level, and smoothed scores.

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
DAY = 86_400
HARMONICS = 4
DAILY = 1 + 2 * HARMONICS
"""The leading terms. Then come the weekend's own waves, and a level for each working day but one."""
TERMS = 2 * DAILY + 4
PERIODS = ((DAILY, DAY, 3), (TERMS, 7 * DAY, 2))
"""The terms, the period, and how many must have been seen."""
MOST_ERROR_LEFT = 1 / 3
"""Seasonality is used where it leaves at most this share of the squared error that there is without it."""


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


def seasonal_terms(clock: Floats) -> Floats:
    """(rows, TERMS), from seconds since 1970 on the local clock."""
    angles = 2 * np.pi * (clock % DAY / DAY)[:, None] * np.arange(1, HARMONICS + 1)
    daily = np.column_stack([np.ones(len(clock)), np.sin(angles), np.cos(angles)])
    weekday = (clock // DAY + 3) % 7
    return np.column_stack([daily, daily * (weekday >= 5)[:, None], weekday[:, None] == np.arange(1, 5)])


def fit_seasonality(rows: Floats, clock: Floats) -> Floats:
    """(TERMS, features): weights whose product with `seasonal_terms` is each feature's seasonal part.

    They are zero unless alternate days or weeks predict each other.
    """
    weights, span = np.zeros((TERMS, rows.shape[1])), np.ptp(clock)
    if span < 0.98 * PERIODS[0][1] * PERIODS[0][2]:
        return weights
    values = _winsorised(rows)
    design, error = seasonal_terms(clock), np.square(values).mean(axis=0)
    for count, period, fewest in PERIODS:
        if span < 0.98 * period * fewest:
            break
        odd, own = (clock - clock.min()) // period % 2 == 1, design[:, :count]
        misses = sum(
            np.square(values[half] - own[half] @ _solve(own[~half], values[~half])).sum(axis=0) for half in (odd, ~odd)
        ) / len(values)
        helps = misses < MOST_ERROR_LEFT * error
        weights[:count, helps] = _solve(own, values[:, helps])
        error = np.minimum(misses, error)
    return weights


def _winsorised(rows: Floats) -> Floats:
    """Centred, and with spikes cut off, so that a fault leaves no dent in the seasonality. A gap counts as the mean."""
    finite = np.isfinite(rows)
    ordered, counts, columns = np.sort(np.where(finite, rows, np.inf), axis=0), finite.sum(axis=0), range(rows.shape[1])
    low, high = (np.where(counts, ordered[(share * counts).astype(int), columns], 0) for share in (0.02, 0.98))
    cut = np.where(finite, rows.clip(low, high).clip(-1e100, 1e100), 0)
    return np.asarray((cut - cut.sum(axis=0) / np.maximum(counts, 1)) * finite)


def _solve(design: Floats, values: Floats) -> Floats:
    """The ridge keeps hours that were never seen from getting wild values."""
    gram = design.T @ design + 1e-4 * (len(design) + 1) * np.eye(design.shape[1])
    return np.asarray(np.linalg.solve(gram, design.T @ values), dtype=np.float64)
