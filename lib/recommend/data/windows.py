"""Cuts in time, and what users went on to like after each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.arrays import Ints, find
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.data.history import History, Target

ENOUGH_ROWS = 5_000
SMALLEST_SHARE, LARGEST_SHARE = 0.05, 0.25
FEWEST_USERS = 20
"""With fewer users to evaluate on, a comparison of models is noise."""


@dataclass(frozen=True)
class Window:
    data: Dataset
    target: Target
    start: float
    users: Ints
    """Users with a past who liked something eligible afterwards, ascending."""
    relevant: sparse.csr_array
    """Those users × items, with the weight of what they liked. It is wider than the items known at the cut."""
    end: float = np.inf

    @cached_property
    def history(self) -> History:
        """Everything before the cut. It is several times the size of the log, so take it from a short-lived `copy`."""
        return History(self.data.before(self.start), self.target)

    @cached_property
    def untouched(self) -> Ints:
        """The items taken to be on sale at the cut without a row before it.

        Catalogues have no dates, so these are the items whose first row is in the window. The available ones that still
        have no row count too, or else being one of them would give away that an item is about to be taken.
        """
        first = self.data.first_day
        return np.flatnonzero(((first >= self.start) & (first < self.end)) | (np.isnan(first) & self.data.available))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle comes without the history."""
        return Window, (self.data, self.target, self.start, self.users, self.relevant, self.end)


def window_days(data: Dataset, target: Target) -> float:
    """The horizon, but longer where it would hold too few rows to evaluate on, and shorter where it would hold most."""
    days, end = data.rows.day, data.rows.day[-1]
    fewest = min(ENOUGH_ROWS, int(SMALLEST_SHARE * len(days)))
    shortest, longest = end - days[-fewest - 1], end - days[-int(LARGEST_SHARE * len(days)) - 1]
    return float(min(max(target.horizon, shortest), longest))


def cut(data: Dataset, target: Target, start: float, end: float, most_users: int, seed: int) -> Window:
    """The window from `start` up to but not including `end`, for a sample of its users."""
    first, last = np.searchsorted(data.rows.day, [start, end])
    past, rows = data.rows[:first], data.rows[first:last]
    rows = rows[target.liked(rows) & (rows.user >= 0) & (rows.user <= past.user.max(initial=-1))]
    if not target.repeats:
        taken, pairs = (part.user.astype(np.int64) * data.shape[1] + part.item for part in (past, rows))
        rows = rows[find(np.sort(taken), pairs) < 0]
    users = np.unique(rows.user)
    if len(users) > most_users:
        users = np.sort(np.random.default_rng(seed).choice(users, most_users, replace=False))
        rows = rows[np.isin(rows.user, users)]
    keys, pair = np.unique(np.searchsorted(users, rows.user) * data.shape[1] + rows.item, return_inverse=True)
    weights = np.zeros(len(keys), np.float32)
    np.maximum.at(weights, pair, rows.weight)
    relevant = sparse.csr_array((weights, divmod(keys, data.shape[1])), (len(users), data.shape[1]))
    return Window(data, target, start, users, relevant, end)


def latest_windows(data: Dataset, target: Target, count: int, most_users: int, seed: int) -> list[Window]:
    """Up to `count` windows back to back, the latest first. They stop where too little lies before or within one."""
    length, end, windows = window_days(data, target), float(data.rows.day[-1]), []
    for back in range(count):
        start = end - (back + 1) * length
        if length <= 0 or np.searchsorted(data.rows.day, start) < 0.1 * len(data.rows):
            break
        window = cut(data, target, start, end - back * length if back else np.inf, most_users, seed)
        if len(window.users) >= FEWEST_USERS:
            windows.append(window)
        elif not windows:
            break
    return windows
