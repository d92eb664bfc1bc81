"""How good top-10 lists were, given what their users went on to like."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from nightmill.lib.recommend.arrays import Floats, Ints

K = 10
DISCOUNT = 1 / np.log2(np.arange(2, K + 2))
RESAMPLES = 200


@dataclass(frozen=True)
class Quality:
    """One entry per user."""

    lists: Ints
    ndcg: Floats
    recall: Floats
    popularity: Floats
    """The mean popularity percentile of the listed items, from 0 to 1."""
    items: int
    """How many there were to choose from."""

    def of_users(self, users: Ints) -> "Quality":
        return Quality(self.lists[users], self.ndcg[users], self.recall[users], self.popularity[users], self.items)

    def coverage(self, users: Ints | slice = slice(None)) -> float:
        """The share of the items that are in some list."""
        listed = self.lists[users]
        return np.count_nonzero(np.bincount(listed[listed >= 0])) / max(self.items, 1)


def resamples(users: int) -> Iterator[Ints]:
    """Bootstrap samples of users. They are the same at every call, so that comparisons are paired."""
    random = np.random.default_rng(0)
    return (random.integers(users, size=users) for _ in range(RESAMPLES))


def is_wanted(wanted: sparse.csr_array, rows: Ints, items: Ints) -> Floats:
    """The weight of each pair in `wanted`, or 0. Item -1 is never wanted."""
    if not len(rows):
        return np.zeros(0)
    weights: Floats = wanted[rows, np.maximum(items, 0)] * (items >= 0)
    return weights


def ideal_gain(wanted: sparse.csr_array) -> Floats:
    """Each user's discounted gain from a perfect list."""
    gains: Floats = np.cumsum(DISCOUNT)[np.minimum(np.diff(wanted.indptr), K) - 1]
    return gains


def judge(lists: Ints, wanted: sparse.csr_array, popularity: Floats) -> Quality:
    """`lists` is users × at most 10, padded with -1. Every user wants something."""
    rows = np.repeat(np.arange(len(lists)), lists.shape[1])
    hits = is_wanted(wanted, rows, lists.ravel()).reshape(lists.shape) > 0
    percentile = np.append(rankdata(popularity) / max(len(popularity), 1), 0)[lists]
    return Quality(
        lists=lists,
        ndcg=hits @ DISCOUNT[: lists.shape[1]] / ideal_gain(wanted),
        recall=hits.sum(axis=1) / np.diff(wanted.indptr),
        popularity=percentile.sum(axis=1) / np.maximum((lists >= 0).sum(axis=1), 1),
        items=len(popularity),
    )
