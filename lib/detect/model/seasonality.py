"""Daily and weekly seasonality, for the features in which one half of the past predicts the other."""

import numpy as np

from nightmill.lib.detect.features import Floats

DAY = 86_400
HARMONICS = 4
DAILY = 1 + 2 * HARMONICS
"""The leading terms. Then come the weekend's own waves, and a level for each working day but one."""
TERMS = 2 * DAILY + 4
PERIODS = ((DAILY, DAY, 3), (TERMS, 7 * DAY, 2))
"""The terms, the period, and how many must have been seen."""
MOST_ERROR_LEFT = 1 / 3
"""Seasonality is used where it leaves at most this share of the squared error that there is without it."""


def terms(clock: Floats) -> Floats:
    """(rows, TERMS), from seconds since 1970 on the local clock."""
    angles = 2 * np.pi * (clock % DAY / DAY)[:, None] * np.arange(1, HARMONICS + 1)
    daily = np.column_stack([np.ones(len(clock)), np.sin(angles), np.cos(angles)])
    weekday = (clock // DAY + 3) % 7
    return np.column_stack([daily, daily * (weekday >= 5)[:, None], weekday[:, None] == np.arange(1, 5)])


def fit_seasonality(rows: Floats, clock: Floats) -> Floats:
    """(TERMS, features): weights whose product with `terms` is each feature's seasonal part, or zeros."""
    weights, span = np.zeros((TERMS, rows.shape[1])), np.ptp(clock)
    if span < 0.98 * PERIODS[0][1] * PERIODS[0][2]:
        return weights
    values = _winsorised(rows)
    design, error = terms(clock), np.square(values).mean(axis=0)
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
