"""Each user's exact best items by dot product, from tiles of scores that never leave the processor's cache.

How BLAS rounds a score depends on the user's place in the tile. So its scores only shortlist, and `dot` decides.
"""

import numpy as np

from nightmill.lib.core.jit import compiled
from nightmill.lib.recommend.kernels.top_k import Array, Csr, dot, empty_lists, insert

TILE_USERS, TILE_ITEMS = 256, 512
SLACK = 1.001
"""Covers the rounding of a single-precision product, which the bound on it does not know."""
ROUNDING = 2.0**-22
"""Times the number of terms and both lengths, twice the most by which two orders of summing a product can differ."""
BYTE_PLACES = 0x0001020304050607
"""Times 256 to the power of n, its top byte is n."""


@compiled()
def best_of_vectors(
    users: Array, catalogue: tuple[Array, Array, Array], allowed: Array, excluded: Csr, k: int
) -> Array:
    """Users × k, padded with -1. `catalogue` is items, their vectors and those vectors' lengths, the longest first.

    No score exceeds the product of the two lengths, so a user drops out once that cannot reach their k-th best
    (Teflioudi, Gemulla and Mykytiuk 2015). A user whose vector is zero gets nothing.
    """
    items, vectors, lengths = catalogue
    lists, reach = empty_lists(len(users), k, -np.inf), reaches(users)
    cells = np.empty(TILE_USERS * TILE_ITEMS, np.float32)
    for first in range(0, len(users), TILE_USERS):
        open_users = first + np.flatnonzero(reach[first : first + TILE_USERS] > 0)
        asking = users[open_users]
        for start in range(0, len(items), TILE_ITEMS):
            hopeful = reach[open_users] * lengths[start] >= lists[1][open_users, 0]
            if not hopeful.all():
                open_users, asking = open_users[hopeful], asking[hopeful]
            if not len(open_users):
                break
            tile = items[start : start + TILE_ITEMS], vectors[start : start + TILE_ITEMS]
            search_tile((open_users, asking), tile, lengths[start] * reach[open_users], allowed, excluded, lists, cells)
    return lists[0][:, ::-1]


@compiled()
def reaches(users: Array) -> Array:
    """The most that each user can score on an item of length 1."""
    return np.asarray(SLACK * np.sqrt((users.astype(np.float64) ** 2).sum(axis=1)))


@compiled()
def search_tile(
    rows: tuple[Array, Array],
    columns: tuple[Array, Array],
    bounds: Array,
    allowed: Array,
    excluded: Csr,
    lists: tuple[Array, Array],
    cells: Array,
) -> None:
    """Improve `lists`. `rows` are the tile's users with their vectors, and `columns` its items with theirs.

    No score of a user exceeds their entry in `bounds`. `cells` is room for the scores.
    """
    (users, user_vectors), (items, item_vectors), (best, kept) = rows, columns, lists
    scores = cells[: len(users) * len(items)].reshape(len(users), len(items))
    np.dot(user_vectors, item_vectors.T, scores)
    margins, flags = ROUNDING * user_vectors.shape[1] * bounds, np.zeros(-(-len(items) // 8) * 8, np.uint8)
    words = flags.view(np.int64)
    for row in range(len(users)):
        user = users[row]
        own, own_best, own_kept, margin = scores[row], best[user], kept[user], np.float32(margins[row])
        vector, bar = user_vectors[row], own_kept[0] - margin
        barred = excluded[1][excluded[0][user] : excluded[0][user + 1]]
        # Few scores pass the bar. So all are compared in one vector loop, and the flags are read eight at a time.
        for column in range(len(own)):
            flags[column] = own[column] > bar
        for word in range(len(words)):
            bits = words[word]
            while bits:
                column = 8 * word + ((bits & -bits) * BYTE_PLACES >> 56)
                bits &= bits - 1
                item = items[column]
                if own[column] > own_kept[0] - margin and allowed[item] and not holds(barred, item):
                    score = dot(vector, item_vectors[column])
                    if score > own_kept[0]:
                        insert(own_best, own_kept, item, score)


@compiled()
def holds(ascending: Array, item: int) -> bool:
    low, size = 0, len(ascending)
    while size > 1:
        low += size // 2 * (ascending[low + size // 2] <= item)
        size -= size // 2
    return size == 1 and ascending[low] == item
