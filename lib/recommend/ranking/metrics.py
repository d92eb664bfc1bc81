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
class ListMetrics:
    """One entry per user."""

    lists: Ints
    ndcg: Floats
    recall: Floats
    popularity: Floats
    """The mean popularity percentile of the listed items, from 0 to 1."""
    items: int
    """How many there were to choose from."""

    def of_users(self, users: Ints) -> "ListMetrics":
        return ListMetrics(self.lists[users], self.ndcg[users], self.recall[users], self.popularity[users], self.items)

    def coverage(self, users: Ints | slice = slice(None)) -> float:
        """The share of the items that are in some list."""
        listed = self.lists[users]
        return np.count_nonzero(np.bincount(listed[listed >= 0])) / max(self.items, 1)


def resamples(users: int) -> Iterator[Ints]:
    """Bootstrap samples of users. They are the same at every call, so that comparisons are paired."""
    random = np.random.default_rng(0)
    return (random.integers(users, size=users) for _ in range(RESAMPLES))


def relevance(relevant: sparse.csr_array, rows: Ints, items: Ints) -> Floats:
    """The weight of each pair in `relevant`, or 0. Item -1 is never relevant."""
    if not len(rows):
        return np.zeros(0)
    return np.asarray(relevant[rows, np.maximum(items, 0)] * (items >= 0))


def ideal_gain(relevant: sparse.csr_array) -> Floats:
    """Each user's discounted gain from a perfect list."""
    return np.asarray(np.cumsum(DISCOUNT)[np.minimum(np.diff(relevant.indptr), K) - 1])


def evaluate(lists: Ints, relevant: sparse.csr_array, popularity: Floats) -> ListMetrics:
    """`lists` is users × at most 10, padded with -1. Every user has a relevant item."""
    rows = np.repeat(np.arange(len(lists)), lists.shape[1])
    hits = relevance(relevant, rows, lists.ravel()).reshape(lists.shape) > 0
    percentile = np.append(rankdata(popularity) / max(len(popularity), 1), 0)[lists]
    return ListMetrics(
        lists=lists,
        ndcg=hits @ DISCOUNT[: lists.shape[1]] / ideal_gain(relevant),
        recall=hits.sum(axis=1) / np.diff(relevant.indptr),
        popularity=percentile.sum(axis=1) / np.maximum((lists >= 0).sum(axis=1), 1),
        items=len(popularity),
    )
