"""Cuts in time, and what users went on to like after each."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.arrays import Ints
from nightmill.lib.recommend.dataset import Dataset
from nightmill.lib.recommend.history import Goal, History

ENOUGH_ROWS = 5_000
SMALLEST_SHARE, LARGEST_SHARE = 0.05, 0.25
FEWEST_USERS = 20
"""With fewer users to judge by, a comparison of recipes is noise."""


@dataclass(frozen=True)
class Window:
    history: History
    """Everything before the cut."""
    users: Ints
    """Users with a past who liked something eligible afterwards, ascending."""
    wanted: sparse.csr_array
    """Those users × items, with the weight of what they liked. It is wider than the items known at the cut."""


def window_days(data: Dataset, goal: Goal) -> float:
    """The horizon, but longer where it would hold too few rows to judge by, and shorter where it would hold most."""
    days, end = data.rows.day, data.rows.day[-1]
    fewest = min(ENOUGH_ROWS, int(SMALLEST_SHARE * len(days)))
    shortest, longest = end - days[-fewest - 1], end - days[-int(LARGEST_SHARE * len(days)) - 1]
    return float(min(max(goal.horizon, shortest), longest))


def cut(data: Dataset, goal: Goal, start: float, end: float, most_users: int, seed: int) -> Window:
    """The window from `start` up to but not including `end`, for a sample of its users."""
    history = History(data.before(start), goal)
    rows = data.rows[slice(*np.searchsorted(data.rows.day, [start, end]))]
    rows = rows[goal.liked(rows) & (rows.user >= 0) & (rows.user < history.users)]
    if not goal.repeats:
        rows = rows[(rows.item >= history.items) | (history.pairs(rows.user, rows.item) < 0)]
    users = np.unique(rows.user)
    if len(users) > most_users:
        users = np.sort(np.random.default_rng(seed).choice(users, most_users, replace=False))
        rows = rows[np.isin(rows.user, users)]
    keys, pair = np.unique(np.searchsorted(users, rows.user) * data.shape[1] + rows.item, return_inverse=True)
    weights = np.zeros(len(keys), np.float32)
    np.maximum.at(weights, pair, rows.weight)
    return Window(history, users, sparse.csr_array((weights, divmod(keys, data.shape[1])), (len(users), data.shape[1])))


def latest_windows(data: Dataset, goal: Goal, count: int, most_users: int, seed: int) -> list[Window]:
    """Up to `count` windows back to back, the latest first. They stop where too little lies before or within one."""
    length, end, windows = window_days(data, goal), float(data.rows.day[-1]), []
    for back in range(count):
        start = end - (back + 1) * length
        if length <= 0 or np.searchsorted(data.rows.day, start) < 0.1 * len(data.rows):
            break
        window = cut(data, goal, start, end - back * length if back else np.inf, most_users, seed)
        if len(window.users) >= FEWEST_USERS:
            windows.append(window)
        elif not windows:
            break
    return windows
