"""The users' side of each built-in source: users × keys, from their history. It needs neither torch nor implicit.

A request calls these for one user. `given` holds the source's hyperparameters, and at a request also its
`request_arrays` and `item_vectors`.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.arrays import Floats, row_totals
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.kernels.scorers import largest_per_row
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


def least_squares(history: History, given: Given) -> Floats:
    """What implicit's `recalculate_user` solves, for a history of one user."""
    likes = taste(history, given)
    confidence, items = given["confidence"] * likes.data, given["item_vectors"][likes.indices].astype(np.float64)
    normal = given["gram"] + given["regularisation"] * np.eye(items.shape[1]) + (items.T * (confidence - 1)) @ items
    return np.linalg.solve(normal, confidence @ items)[None]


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
    "trending": everyone,
}
"""Of any other source, a request has the user's keys as of the refresh, and none for a visitor."""
