"""Compiled loops that sort and pick each user's items. Ties go to the item met first, and -1 pads a short list."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nightmill.lib.core.jit import compiled

Array = NDArray[Any]
Csr = tuple[Array, Array, Array]
SHORT_RUN = 128
"""Up to this length, insertion sorts faster than a merge that allocates."""


def csr(matrix: sparse.csr_array) -> Csr:
    """A sparse matrix as the loops take it: row starts, columns and values, always of the same types."""
    return (
        matrix.indptr.astype(np.int64, copy=False),
        matrix.indices.astype(np.int32, copy=False),
        matrix.data.astype(np.float32, copy=False),
    )


def csr_rows(matrix: sparse.csr_array, rows: Array) -> Csr:
    """`csr` of some rows. Mostly they follow each other, and need no copy."""
    if not len(rows) or (np.diff(rows) != 1).any():
        return csr(matrix[rows])
    starts = matrix.indptr[rows[0] : rows[-1] + 2].astype(np.int64)
    own = slice(starts[0], starts[-1])
    return (
        starts - starts[0],
        matrix.indices[own].astype(np.int32, copy=False),
        matrix.data[own].astype(np.float32, copy=False),
    )


@compiled()
def _row(matrix: Csr, row: int) -> tuple[Array, Array]:
    start, end = matrix[0][row], matrix[0][row + 1]
    return matrix[1][start:end], matrix[2][start:end]


@compiled()
def order_by(owners: Array, count: int, values: Array) -> Array:
    """`np.lexsort((values, owners))`, for owners from 0 to below `count` and values that are not NaN.

    Each owner's short run stays in the cache, which a sort of the whole log does not.
    """
    ends = np.zeros(count + 1, np.int64)
    for owner in owners:
        ends[owner + 1] += 1
    ends = np.cumsum(ends)
    order, grouped = np.empty(len(owners), np.int64), np.empty_like(values)
    for row, owner in enumerate(owners):
        order[ends[owner]], grouped[ends[owner]] = row, values[row]
        ends[owner] += 1
    start = 0
    for end in ends[:count]:
        rows, keys = order[start:end], grouped[start:end]
        if len(rows) > SHORT_RUN:
            rows[:] = rows[np.argsort(keys, kind="mergesort")]
        else:
            for place in range(1, len(rows)):
                row, key, hole = rows[place], keys[place], place
                while hole and keys[hole - 1] > key:
                    rows[hole], keys[hole], hole = rows[hole - 1], keys[hole - 1], hole - 1
                rows[hole], keys[hole] = row, key
        start = end
    return order


@compiled()
def grouped(owners: Array, count: int) -> tuple[Array, Array]:
    """The positions by owner, without those of owner -1, and where each owner's begin among them."""
    starts = np.zeros(count + 2, np.int64)
    for owner in owners:
        starts[owner + 2] += owner >= 0
    starts = np.cumsum(starts)
    order = np.empty(starts[-1], np.int32)
    for row, owner in enumerate(owners):
        if owner >= 0:
            order[starts[owner + 1]] = row
            starts[owner + 1] += 1
    return order, starts[:-1]


@compiled()
def among_largest(starts: Array, values: Array, k: int) -> Array:
    """The positions of each run's k largest positive values. Of equal ones, the first are kept."""
    kept, count = np.empty(np.minimum(np.diff(starts), k).sum(), np.int64), 0
    for run in range(len(starts) - 1):
        own = values[starts[run] : starts[run + 1]]
        positive = own[own > 0]
        bar = np.partition(positive, len(positive) - k)[len(positive) - k] if len(positive) > k else 0
        ties = k - (positive > bar).sum() if bar > 0 else 0
        for place, value in enumerate(own):
            if value > bar or (value == bar and ties > 0):
                kept[count] = starts[run] + place
                count, ties = count + 1, ties - (value == bar)
    return kept[:count]


@compiled()
def empty_lists(users: int, k: int, bar: float) -> tuple[Array, Array]:
    """Items and scores for `insert`, with each user's worst first."""
    return np.full((users, k), -1, np.int32), np.full((users, k), bar, np.float32)


@compiled()
def insert(items: Array, scores: Array, item: int, score: float) -> None:
    """The worst, which `score` beats, drops out. As three plain loops, this compiles to vector instructions."""
    beaten = 0
    for place in range(len(scores)):
        beaten += scores[place] < score
    for place in range(beaten - 1):
        scores[place] = scores[place + 1]
    for place in range(beaten - 1):
        items[place] = items[place + 1]
    items[beaten - 1], scores[beaten - 1] = item, score


@compiled()
def best_of_product(weights: Csr, table: Csr, allowed: Array, excluded: Csr, k: int) -> Array:
    """Users × k among the positive entries of `weights @ table`."""
    users, items = len(weights[0]) - 1, len(allowed)
    totals, met, touched = np.zeros(items, np.float32), np.zeros(items, np.uint8), np.empty(items + 1, np.uint32)
    best, bars = empty_lists(users, k, 0)
    for user in range(users):
        count = 0
        for entry in range(weights[0][user], weights[0][user + 1]):
            columns, values = _row(table, weights[1][entry])
            weight = weights[2][entry]
            for link in range(len(columns)):
                # Without a branch, which the processor would guess wrong half of the time.
                item = np.uint32(columns[link])
                totals[item] += weight * values[link]
                touched[np.uint32(count)] = item
                count += 1 - met[item]
                met[item] = 1
        for item in _row(excluded, user)[0]:
            totals[item] = 0
        own, kept = best[user], bars[user]
        for item in touched[:count]:
            if totals[item] > kept[0] and allowed[item]:
                insert(own, kept, item, totals[item])
            totals[item], met[item] = 0, 0
    return best[:, ::-1]


@compiled()
def entries_of_product(weights: Csr, table: Csr, width: int, starts: Array, items: Array) -> Array:
    """`weights @ table` at each user's `items[starts[user] : starts[user + 1]]`."""
    totals, scores = np.zeros(width, np.float32), np.empty(len(items), np.float32)
    for user in range(len(starts) - 1):
        for pair in range(starts[user], starts[user + 1]):
            totals[items[pair]] = 0
        for entry in range(weights[0][user], weights[0][user + 1]):
            columns, values = _row(table, weights[1][entry])
            weight = weights[2][entry]
            for link in range(len(columns)):
                totals[np.uint32(columns[link])] += weight * values[link]
        for pair in range(starts[user], starts[user + 1]):
            scores[pair] = totals[items[pair]]
    return scores


@compiled()
def largest_terms(weights: Csr, table: Csr, width: int, starts: Array, items: Array) -> Array:
    """For the same pairs, the key that adds the most to the product, or -1."""
    slot, keys, most = np.full(width, -1, np.int32), np.full(len(items), -1, np.int32), np.zeros(len(items), np.float32)
    for user in range(len(starts) - 1):
        if starts[user] == starts[user + 1]:
            continue
        for pair in range(starts[user], starts[user + 1]):
            slot[items[pair]] = pair
        for entry in range(weights[0][user], weights[0][user + 1]):
            key, weight, first = weights[1][entry], weights[2][entry], starts[user]
            columns, values = _row(table, key)
            for link in range(len(columns)):
                pair = slot[np.uint32(columns[link])]
                if pair >= first and weight * values[link] > most[pair]:
                    keys[pair], most[pair] = key, weight * values[link]
    return keys


@compiled(fastmath={"reassoc", "contract"})
def dot(left: Array, right: Array) -> float:
    """The order of its sum is fixed when it is compiled, so the same two vectors always give the same bits."""
    total = np.float32(0)
    for position in range(len(left)):
        total += left[position] * right[position]
    return total  # type: ignore[return-value]


@compiled()
def dot_products(user_vectors: Array, item_vectors: Array, starts: Array, items: Array) -> Array:
    scores = np.empty(len(items), np.float32)
    for user in range(len(starts) - 1):
        for pair in range(starts[user], starts[user + 1]):
            scores[pair] = dot(user_vectors[user], item_vectors[items[pair]])
    return scores


@compiled()
def sparse_products(user_rows: Csr, item_rows: Csr, width: int, starts: Array, items: Array) -> Array:
    """`dot_products` for sparse vectors."""
    scores, spread = np.zeros(len(items), np.float32), np.zeros(width, np.float32)
    for user in range(len(starts) - 1):
        for entry in range(user_rows[0][user], user_rows[0][user + 1]):
            spread[user_rows[1][entry]] = user_rows[2][entry]
        for pair in range(starts[user], starts[user + 1]):
            for entry in range(item_rows[0][items[pair]], item_rows[0][items[pair] + 1]):
                scores[pair] += spread[item_rows[1][entry]] * item_rows[2][entry]
        for entry in range(user_rows[0][user], user_rows[0][user + 1]):
            spread[user_rows[1][entry]] = 0
    return scores
