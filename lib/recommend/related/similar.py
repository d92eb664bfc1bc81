"""Similar items for a product page: by who likes them, as far as their history allows, and else by what they are."""

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.arrays import Flags, Floats, Ints, rank_within, unit_length, unit_rows
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.kernels import top_k
from nightmill.lib.recommend.kernels.neighbours import best_others
from nightmill.lib.recommend.kernels.scorers import Pairs, TableScorer, VectorScorer, largest_per_row

HALF_TRUSTED = 10
"""An item's vector counts by half when so many users liked the item."""
BEHAVIOUR = 0.7
"""The most that vectors count for, where the item has tags."""
POPULARITY = 0.02
"""Of items that are otherwise alike, the more popular is nearer."""
PER_TAG = 200
"""A common tag offers only its most popular items, so that the work grows with the items and not their square."""


def similar_items(history: History, vectors: Floats | None, allowed: Flags, n: int) -> tuple[Ints, Floats]:
    """Items × n, padded with -1, and their distances: 2 − 2 × similarity, as between vectors of length 1."""
    # The category counts as much as all words together, or a model number would tie a tea to a bread.
    parts = [history.item_profiles, unit_rows(history.data.categories.matrix)]
    count, tags = history.items, unit_rows(sparse.hstack(parts, "csr"))
    trust = (history.fans / (history.fans + HALF_TRUSTED)).astype(np.float32)
    vectors = np.zeros((count, 1), np.float32) if vectors is None else unit_length(vectors)
    by_vector = VectorScorer(vectors, vectors * trust[:, None])
    popularity = np.sqrt(history.season_popularity / max(history.season_popularity.max(), 1e-300))

    offered = largest_per_row(tags.T * (allowed * (1 + POPULARITY * popularity)), n + PER_TAG)
    found = np.hstack([best_others(one, allowed, 2 * n)[0] for one in (by_vector, TableScorer(tags, offered))])
    found.sort(axis=1)
    rows, places = np.nonzero(np.diff(found, axis=1, prepend=-1) > 0)
    pairs = Pairs.of(np.arange(count), rows, found[rows, places])

    weight = np.where(np.diff(tags.indptr) > 0, BEHAVIOUR * trust**2, trust)[rows]
    content = top_k.sparse_products(top_k.csr(tags), top_k.csr(tags), tags.shape[1], pairs.starts, pairs.items)
    similarity = weight * by_vector.score(pairs) + (1 - weight) * content
    distances = np.maximum(2 - 2 * ((1 - POPULARITY) * similarity + POPULARITY * popularity[pairs.items]), 0)
    order = top_k.order_by(rows, count, distances)
    ranks = rank_within(rows)
    items, apart, kept = np.full((count, n), -1), np.zeros((count, n), np.float32), ranks < n
    items[rows[kept], ranks[kept]], apart[rows[kept], ranks[kept]] = pairs.items[order[kept]], distances[order[kept]]
    return items, apart


def same_category(lists: Ints, categories: sparse.csr_array) -> float | None:
    """Of the listed items, the share that has a category of their own item. Items without one do not count."""
    rows, places = np.nonzero((lists >= 0) & (np.diff(categories.indptr) > 0)[:, None])
    shared = (categories[rows] * categories[lists[rows, places]]).sum(axis=1)
    return float(np.mean(shared > 0)) if len(rows) else None
