"""The users' side of each built-in source: users × keys, from their history. It needs no torch.

A refresh calls these for a shard of the users, and a request for one. `given` holds the source's hyperparameters and
its `request_arrays`.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.arrays import Floats, row_totals
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.kernels.least_squares import solved
from nightmill.lib.recommend.kernels.scorers import largest_per_row
from nightmill.lib.recommend.kernels.top_k import csr
from nightmill.lib.recommend.user_tower import user_tower

Given = Mapping[str, Any]
NEXT_ITEMS, SIMILAR_ITEMS, TOP_CATEGORIES = 50, 10, 3


def strength(history: History, given: Given) -> sparse.csr_array:
    return history.matrix(history.strength(given["half_life"] * history.target.horizon))


def taste(history: History, given: Given) -> sparse.csr_array:
    return history.taste(given["half_life"] * history.target.horizon)


def fading_items(history: History, given: Given) -> sparse.csr_array:
    return history.matrix(history.among_latest(NEXT_ITEMS) / (3 + history.pair_recency))


def latest_items(history: History, given: Given) -> sparse.csr_array:
    return history.matrix(history.among_latest(SIMILAR_ITEMS))


def top_categories(history: History, given: Given) -> sparse.csr_array:
    used = history.matrix(history.strength(np.inf)) @ history.data.categories.matrix
    used.data /= np.maximum(row_totals(used, used.data), 1e-9)
    return largest_per_row(used, TOP_CATEGORIES)


def everyone(history: History, given: Given) -> sparse.csr_array:
    count = history.users
    return sparse.csr_array((np.ones(count, np.float32), np.zeros(count, int), np.arange(count + 1)), (count, 1))


def home(history: History, given: Given) -> sparse.csr_array:
    placed, shape = np.flatnonzero(given["user_country"] >= 0), (history.users, int(given["countries"]))
    return sparse.csr_array((np.ones(len(placed)), (placed, given["user_country"][placed])), shape)


def confidence(history: History, given: Given) -> sparse.csr_array:
    return given["confidence"] * taste(history, given)


def least_squares(history: History, given: Given) -> Floats:
    return solved(csr(confidence(history, given)), given["whitened"], given["back"])


USER_SIDES: dict[str, Callable[[History, Given], Any]] = {
    "history": strength,
    "ease": taste,
    "next": fading_items,
    "similar": latest_items,
    "als": least_squares,
    "two_tower": user_tower,
    "cf": lambda history, given: given["user_vectors"],
    "new": lambda history, given: history.content[0],
    "category": top_categories,
    "country": home,
    "trending": everyone,
}
"""Of any other source, a request has the user's keys as of the refresh, and none for a visitor."""


def keys_of(name: str, history: History, given: Given, users: slice | list[int]) -> Any:
    """`users` says which rows of the arrays named `user_…` belong to `history`."""
    return USER_SIDES[name](
        history, {key: value[users] if key.startswith("user_") else value for key, value in given.items()}
    )
