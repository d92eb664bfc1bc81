"""Compiled loops that pick each user's best items. Ties go to the item met first, and -1 pads a short list."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[Any]
Csr = tuple[Array, Array, Array]


def csr(matrix: sparse.csr_array) -> Csr:
    """A sparse matrix as the loops take it: row starts, columns and values, always of the same types."""
    return (
        matrix.indptr.astype(np.int64, copy=False),
        matrix.indices.astype(np.int32, copy=False),
        matrix.data.astype(np.float32, copy=False),
    )


@njit(cache=True, nogil=True)
def _insert(items: Array, scores: Array, item: int, score: float) -> None:
    place = len(items) - 1
    while place > 0 and scores[place - 1] < score:
        items[place], scores[place] = items[place - 1], scores[place - 1]
        place -= 1
    items[place], scores[place] = item, score


@njit(cache=True, nogil=True)
def best_of_dense(scores: Array, allowed: Array, excluded: Csr, k: int) -> Array:
    """Users × k from users × items, which is overwritten where `excluded` has an entry."""
    starts, columns, _ = excluded
    best = np.full((len(scores), k), -1, np.int32)
    for user in range(len(scores)):
        row, kept = scores[user], np.full(k, -np.inf, np.float32)
        for entry in range(starts[user], starts[user + 1]):
            row[columns[entry]] = -np.inf
        bar = kept[k - 1]
        for item in range(len(row)):
            if row[item] > bar and allowed[item]:
                _insert(best[user], kept, item, row[item])
                bar = kept[k - 1]
    return best


@njit(cache=True, nogil=True)
def _spread(user: int, weights: Csr, table: Csr, totals: Array, met: Array, touched: Array) -> int:
    """Add one row of `weights @ table` to `totals`, list the items that it touches, and return their number."""
    count = 0
    for entry in range(weights[0][user], weights[0][user + 1]):
        key, weight = weights[1][entry], weights[2][entry]
        for link in range(table[0][key], table[0][key + 1]):
            item = table[1][link]
            if met[item] != user:
                met[item], totals[item], touched[count] = user, 0, item
                count += 1
            totals[item] += weight * table[2][link]
    return count


@njit(cache=True, nogil=True)
def best_of_product(weights: Csr, table: Csr, allowed: Array, excluded: Csr, k: int) -> Array:
    """Users × k among the positive entries of `weights @ table`."""
    users, items = len(weights[0]) - 1, len(allowed)
    totals, met, touched = np.zeros(items, np.float32), np.full(items, -1, np.int32), np.empty(items, np.int32)
    best = np.full((users, k), -1, np.int32)
    for user in range(users):
        count, kept = _spread(user, weights, table, totals, met, touched), np.zeros(k, np.float32)
        for entry in range(excluded[0][user], excluded[0][user + 1]):
            totals[excluded[1][entry]] = 0
        for item in touched[:count]:
            if totals[item] > kept[k - 1] and allowed[item]:
                _insert(best[user], kept, item, totals[item])
    return best


@njit(cache=True, nogil=True)
def entries_of_product(weights: Csr, table: Csr, width: int, starts: Array, items: Array) -> Array:
    """`weights @ table` at each user's `items[starts[user] : starts[user + 1]]`."""
    totals, met, touched = np.zeros(width, np.float32), np.full(width, -1, np.int32), np.empty(width, np.int32)
    scores = np.zeros(len(items), np.float32)
    for user in range(len(starts) - 1):
        _spread(user, weights, table, totals, met, touched)
        for pair in range(starts[user], starts[user + 1]):
            if met[items[pair]] == user:
                scores[pair] = totals[items[pair]]
    return scores


@njit(cache=True, nogil=True)
def largest_terms(weights: Csr, table: Csr, width: int, starts: Array, items: Array) -> Array:
    """For the same pairs, the key that adds the most to the product, or -1."""
    slot, keys, most = np.full(width, -1, np.int64), np.full(len(items), -1, np.int32), np.zeros(len(items), np.float32)
    for user in range(len(starts) - 1):
        if starts[user] == starts[user + 1]:
            continue
        for pair in range(starts[user], starts[user + 1]):
            slot[items[pair]] = pair
        for entry in range(weights[0][user], weights[0][user + 1]):
            key = weights[1][entry]
            for link in range(table[0][key], table[0][key + 1]):
                pair, term = slot[table[1][link]], weights[2][entry] * table[2][link]
                if pair >= starts[user] and term > most[pair]:
                    keys[pair], most[pair] = key, term
    return keys


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def dot_products(user_vectors: Array, item_vectors: Array, starts: Array, items: Array) -> Array:
    scores = np.empty(len(items), np.float32)
    for user in range(len(starts) - 1):
        for pair in range(starts[user], starts[user + 1]):
            left, right, total = user_vectors[user], item_vectors[items[pair]], np.float32(0)
            for position in range(len(left)):
                total += left[position] * right[position]
            scores[pair] = total
    return scores


@njit(cache=True, nogil=True)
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
