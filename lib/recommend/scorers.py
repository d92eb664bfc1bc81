"""The interface of a candidate source, and its two forms: vectors, and a sparse table that users' keys lead into."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from nightmill.lib.recommend import top_k
from nightmill.lib.recommend.arrays import Flags, Floats, Ints, rank_within

DENSE_CELLS = 4_000_000
"""Scores held at once: 16 MB, which stays in the processor's cache between the product and the selection."""


@dataclass(frozen=True)
class Eligible:
    allowed: Flags
    """Per item."""
    excluded: sparse.csr_array
    """Users × items."""


@dataclass(frozen=True)
class Pairs:
    """Items for a block of users: those of `users[n]` are `items[starts[n] : starts[n + 1]]`."""

    users: Ints
    starts: Ints
    items: Ints

    @classmethod
    def of(cls, users: Ints, rows: Ints, items: Ints) -> "Pairs":
        """`rows` are ascending positions in `users`, one for each item."""
        return cls(users, np.searchsorted(rows, np.arange(len(users) + 1)), items.astype(np.int32))

    @cached_property
    def rows(self) -> Ints:
        return np.repeat(np.arange(len(self.users)), np.diff(self.starts))


class Source(Protocol):
    def retrieve(self, users: Ints, eligible: Eligible, k: int) -> Ints:
        """Users × k: each user's best eligible items in order, padded with -1."""

    def score(self, pairs: Pairs) -> Floats:
        """Higher is better, and 0 is no opinion."""


class VectorSource:
    """Scores are dot products. A user or item whose vector is zero is unknown to the model."""

    def __init__(self, user_vectors: Floats, item_vectors: Floats) -> None:
        self.user_vectors = np.ascontiguousarray(user_vectors, np.float32)
        self.item_vectors = np.ascontiguousarray(item_vectors, np.float32)
        self._known = self.item_vectors.any(axis=1)

    def retrieve(self, users: Ints, eligible: Eligible, k: int) -> Ints:
        best, allowed = np.full((len(users), k), -1, np.int32), eligible.allowed & self._known
        known = np.flatnonzero(self.user_vectors[users].any(axis=1))
        step = max(64, DENSE_CELLS // max(len(allowed), 1))
        for start in range(0, len(known), step):
            rows = known[start : start + step]
            scores = self.user_vectors[users[rows]] @ self.item_vectors.T
            best[rows] = top_k.best_of_dense(scores, allowed, top_k.csr(eligible.excluded[users[rows]]), k)
        return best

    def score(self, pairs: Pairs) -> Floats:
        return top_k.dot_products(self.user_vectors[pairs.users], self.item_vectors, pairs.starts, pairs.items)


class TableSource:
    """Scores are `keys @ table`: users × keys, such as their items or their country, times keys × items."""

    def __init__(self, keys: sparse.csr_array, table: sparse.csr_array) -> None:
        self._keys, self._table, self._items = keys, top_k.csr(table), table.shape[1]

    def retrieve(self, users: Ints, eligible: Eligible, k: int) -> Ints:
        keys, excluded = top_k.csr(self._keys[users]), top_k.csr(eligible.excluded[users])
        return top_k.best_of_product(keys, self._table, eligible.allowed, excluded, k)

    def score(self, pairs: Pairs) -> Floats:
        keys = top_k.csr(self._keys[pairs.users])
        return top_k.entries_of_product(keys, self._table, self._items, pairs.starts, pairs.items)

    def main_keys(self, pairs: Pairs) -> Ints:
        """The key that does the most for each pair, or -1."""
        keys = top_k.csr(self._keys[pairs.users])
        return top_k.largest_terms(keys, self._table, self._items, pairs.starts, pairs.items)


def largest_per_row(matrix: sparse.sparray, k: int) -> sparse.csr_array:
    """Only each row's k largest positive entries."""
    entries = sparse.csr_array(matrix).tocoo()
    order = np.lexsort((entries.col, -entries.data, entries.row))
    order = order[(rank_within(entries.row[order]) < k) & (entries.data[order] > 0)]
    return sparse.csr_array((entries.data[order], (entries.row[order], entries.col[order])), entries.shape)
