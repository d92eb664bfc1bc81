"""A machine's rows as a time series: daily and weekly seasonality, the recent level, and smoothed scores.

Times are ascending seconds since 1970. Slots and blocks are aligned to that origin, so a result does not depend on how
the rows were split between runs, and never on a later row.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill.lib.detect.features import Floats

LEVEL_SECONDS, BLOCK_SECONDS, SLOT_SECONDS = 3 * 86_400, 4 * 3_600, 900
"""A level is the median over this long, is renewed at every block, and takes one row from each slot."""
LEVEL_STEPS = 12
"""A level spans at least this many steps, so that of daily rows it is the median of twelve days."""
HALF_LIFE_ROWS, LONGEST_HALF_LIFE = 6, 6 * 3_600
MEMORY_ROWS = 48
"""A smoothed score or a streak looks back this far."""
HISTORY_ROWS, HISTORY_SECONDS = 400, LEVEL_SECONDS + 4 * BLOCK_SECONDS
"""New rows need so many earlier ones, and a row per slot for so long, to give each remembered row its level."""
EVEN_GROWTH = 0.25
"""A feature is growing while each day adds at least this share of what the next one adds."""
DRIFT, SLOWEST_GROWTH, STEADY_DAYS = 6, 0.05, 4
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


def is_regular(seconds: Floats) -> bool:
    """Whether most rows come one step after the last, as a machine's do and payments do not."""
    step = usual_step(seconds)
    return bool(2 * (np.abs(np.diff(seconds) - step) < step / 4).sum() > len(seconds))


def is_persistent(rows: Floats) -> bool:
    """Whether some feature resembles its value in the row before, as a machine's do and those of payments do not."""
    values = np.nan_to_num(rows, posinf=0, neginf=0).clip(-1e100, 1e100)
    spread = values.var(axis=0)
    return bool((np.square(np.diff(values, axis=0)).mean(axis=0) < 2 * (1 - PERSISTENT) * spread).any())


def shifts(offsets: Floats, seconds: Floats, step: float, width: Floats) -> Floats:
    """For each row, the median of `offsets` over the three days before its block, or 0 where that is still growing.

    Time without rows counts as no offset, so a shift is taken up only once it has lasted for half of those days.
    A shift only drifts while it is within DRIFT times the feature's `width`, or gains under SLOWEST_GROWTH a day.
    """
    found, span = np.zeros_like(offsets), _level_span(step)
    slots, sampled = int(span // max(step, SLOT_SECONDS)), _first_of_each(seconds // SLOT_SECONDS)
    times, values = seconds[sampled], np.nan_to_num(offsets[sampled], posinf=0, neginf=0)
    starts = _first_of_each(seconds // BLOCK_SECONDS)
    for start, end in zip(starts, [*starts[1:], len(seconds)], strict=True):
        moment = seconds[start] // BLOCK_SECONDS * BLOCK_SECONDS
        past = values[slice(*np.searchsorted(times, [moment - span, moment]))]
        if 2 * len(past) > slots:
            level = np.median(np.pad(past, ((0, max(slots - len(past), 0)), (0, 0))), axis=0)
            half_days = np.median(past[len(past) % 6 :].reshape(6, -1, len(level)), axis=1)
            rises = (half_days[2:] - half_days[:-2]) * np.sign(level)
            least = np.maximum(EVEN_GROWTH * rises.max(axis=0), SLOWEST_GROWTH * np.abs(level))
            growing = (rises.min(axis=0) > least) & (np.abs(level) > DRIFT * width)
            found[start:end] = np.where(growing, 0, level)
    return found


def before_growth(rows: Floats, seconds: Floats) -> NDArray[np.bool_]:
    """The rows before a feature that had been steady began to grow, or all rows if none is growing at the end."""
    ago = (seconds[-1] - seconds) // (_level_span(usual_step(seconds)) / 3)
    starts, onset = _first_of_each(-ago), len(rows)
    if len(starts) <= STEADY_DAYS:
        return np.ones(len(rows), bool)
    days = pd.DataFrame(np.where(np.isfinite(rows), rows, np.nan)).groupby(-ago)
    for medians, noise in zip(days.median().to_numpy().T, days.std().median(), strict=True):
        rises = np.diff(medians)
        grew = rises * np.sign(rises[-1]) > EVEN_GROWTH * abs(rises[-1])
        steady = medians[: len(medians) - int(np.cumprod(grew[::-1]).sum())]
        if len(steady) >= STEADY_DAYS and abs(medians[-1] - steady[-1]) > max(2 * noise, 3 * np.ptp(steady)):
            onset = min(onset, starts[len(steady)])
    return np.arange(len(rows)) < onset


def smooth(scores: Floats, step: float) -> Floats:
    """The fading root mean square of each score and those before it. A negative score counts as 0."""
    fading = np.exp2(-np.arange(MEMORY_ROWS) / min(HALF_LIFE_ROWS, LONGEST_HALF_LIFE / step))
    total, weight = (np.convolve(part, fading)[: len(scores)] for part in (scores.clip(0) ** 2, np.ones(len(scores))))
    return np.asarray(np.sqrt(total / weight))


def _level_span(step: float) -> float:
    return max(LEVEL_SECONDS, LEVEL_STEPS * step)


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
