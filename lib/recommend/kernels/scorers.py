"""Retrieving and scoring items for a batch of users, from dense vectors or from a product of sparse matrices."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.arrays import Flags, Floats, Ints
from nightmill.lib.recommend.kernels import top_k
from nightmill.lib.recommend.kernels.clustered_search import Clusters, best_of_clusters, cluster
from nightmill.lib.recommend.kernels.vector_search import best_of_vectors


@dataclass(frozen=True)
class Eligible:
    allowed: Flags
    """Per item."""
    excluded: sparse.csr_array
    """Users × items, with sorted indices."""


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


class VectorScorer:
    """Scores are dot products. A user or item whose vector is zero is unknown to the model."""

    def __init__(self, user_vectors: Floats, item_vectors: Floats) -> None:
        self.user_vectors = np.ascontiguousarray(user_vectors, np.float32)
        self.item_vectors = np.ascontiguousarray(item_vectors, np.float32)

    @cached_property
    def _longest_first(self) -> tuple[Ints, Floats, Floats]:
        """The known items with their vectors and lengths."""
        lengths = np.sqrt(np.square(self.item_vectors, dtype=np.float64).sum(axis=1))
        order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths > 0)]
        return order.astype(np.int32), self.item_vectors[order], lengths[order]

    @cached_property
    def _clusters(self) -> Clusters | None:
        return cluster(*self._longest_first)

    def retrieve(self, users: Ints, eligible: Eligible, k: int) -> Ints:
        """Users × k: each user's best eligible items in order, padded with -1."""
        excluded = top_k.csr_rows(eligible.excluded, users)
        if self._clusters:
            return best_of_clusters(self.user_vectors[users], (*self._clusters,), eligible.allowed, excluded, k)
        return best_of_vectors(self.user_vectors[users], self._longest_first, eligible.allowed, excluded, k)

    @property
    def keys(self) -> Floats:
        return self.user_vectors

    def with_keys(self, keys: Floats) -> Self:
        """For other users, with the same items, which are sorted only once."""
        other = type(self)(keys, self.item_vectors)
        other._longest_first, other._clusters = self._longest_first, self._clusters
        return other

    def score(self, pairs: Pairs) -> Floats:
        return top_k.dot_products(self.user_vectors[pairs.users], self.item_vectors, pairs.starts, pairs.items)


class TableScorer:
    """Scores are `keys @ table`: users × keys, such as their items or their country, times keys × items.

    Only positive scores are retrieved.
    """

    def __init__(self, keys: sparse.csr_array, table: sparse.csr_array) -> None:
        self.keys, self._table, self._items = keys, top_k.csr(table), table.shape[1]

    def retrieve(self, users: Ints, eligible: Eligible, k: int) -> Ints:
        keys, excluded = top_k.csr_rows(self.keys, users), top_k.csr_rows(eligible.excluded, users)
        return top_k.best_of_product(keys, self._table, eligible.allowed, excluded, k)

    def score(self, pairs: Pairs) -> Floats:
        keys = top_k.csr_rows(self.keys, pairs.users)
        return top_k.entries_of_product(keys, self._table, self._items, pairs.starts, pairs.items)

    def with_keys(self, keys: sparse.csr_array) -> Self:
        """For other users, with the same items."""
        other = copy(self)
        other.keys = keys
        return other

    @property
    def table(self) -> sparse.csr_array:
        return sparse.csr_array(self._table[::-1], (len(self._table[0]) - 1, self._items))

    def main_keys(self, pairs: Pairs) -> Ints:
        """The key that does the most for each pair, or -1."""
        keys = top_k.csr_rows(self.keys, pairs.users)
        return top_k.largest_terms(keys, self._table, self._items, pairs.starts, pairs.items)


Scorer = VectorScorer | TableScorer


def largest_per_row(matrix: sparse.sparray, k: int) -> sparse.csr_array:
    """Only each row's k largest positive entries."""
    rows = sparse.csr_array(matrix)
    rows.sum_duplicates()
    kept = top_k.among_largest(rows.indptr.astype(np.int64), rows.data, k)
    return sparse.csr_array((rows.data[kept], rows.indices[kept], np.searchsorted(kept, rows.indptr)), rows.shape)
