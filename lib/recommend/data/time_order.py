"""Sorting a log by time and then by all else, so that the order in which files arrived changes no result."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pandas as pd

from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.recommend.arrays import Arrays, Ints, taken
from nightmill.lib.recommend.kernels.top_k import order_by

BLOCK = 500_000
LAST_RESORT = ("rating", "weight", "units", "price")


def sort_log(log: Arrays, texts: Mapping[str, pd.Index]) -> None:
    """In `log`, a text is its position in `texts`, or -1. Missing values come last."""
    days = log["day"]
    order = np.argsort(days, kind="stable").astype(np.int32)
    ranks = {name: np.append(ids.argsort().argsort(), len(ids)) for name, ids in texts.items()}
    log["day"] = days = days[order]

    def break_ties(bounds: tuple[int, int]) -> None:
        rows, times = order[slice(*bounds)], np.nan_to_num(days[slice(*bounds)], nan=np.inf)
        moment = np.append(0, np.cumsum(times[1:] != times[:-1]))
        pair = ranks["user_id"][log["user_id"][rows]] * len(ranks["item_id"]) + ranks["item_id"][log["item_id"][rows]]
        within = order_by(moment, int(moment[-1]) + 1, pair)
        rows[:] = rows[within]
        repeats = np.append(False, (np.diff(moment) == 0) & (np.diff(pair[within]) == 0))
        tied = np.flatnonzero(repeats | np.roll(repeats, -1))
        keys = [np.cumsum(~repeats)[tied], *(log[name][rows[tied]] for name in LAST_RESORT)]
        rows[tied] = rows[tied][np.lexsort([ranks["country"][log["country"][rows[tied]]], *keys[::-1]])]

    with thread_pool() as threads:
        list(threads.map(break_ties, pairwise(np.unique([*days.searchsorted(days[::BLOCK]), len(days)]))))
    reorder(log, order, but="day")


def reorder(log: Arrays, order: Ints, but: str = "") -> None:
    """A column at a time, which bounds the memory."""
    for name in log.keys() - {but}:
        log[name] = taken(log[name], order)
