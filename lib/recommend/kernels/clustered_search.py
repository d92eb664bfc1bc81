"""Nearly the best items by dot product, from the few clusters of items that are closest to a user's vector.

It is for a large catalogue whose vectors are about equally long, where the exact search can skip nothing.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from nightmill.lib.core.jit import compiled
from nightmill.lib.recommend.kernels.top_k import Array, Csr, dot, empty_lists
from nightmill.lib.recommend.kernels.vector_search import TILE_ITEMS, TILE_USERS, reaches, search_tile

FEWEST_ITEMS = 20_000
EQUAL_LENGTH = 0.7
"""The median length, as a share of the longest."""
CLUSTERS, SWEEPS, FITTED_ITEMS = 256, 4, 10_000
RECALL, TESTED_ITEMS, TESTED_DEPTH = 0.9, 200, 20


class Clusters(NamedTuple):
    centres: Array
    starts: Array
    items: Array
    vectors: Array
    """By cluster, like `items`."""
    longest: float
    probes: int
    """How many clusters are searched."""


def cluster(items: Array, vectors: Array, lengths: Array) -> Clusters | None:
    """The arguments have the longest vector first. None where the exact search is as quick, or much more accurate."""
    if len(items) < FEWEST_ITEMS or lengths[len(items) // 2] < EQUAL_LENGTH * lengths[0]:
        return None
    sample = vectors[np.random.default_rng(0).permutation(len(items))[:FITTED_ITEMS]]
    centres = sample[:CLUSTERS]
    for _ in range(SWEEPS):
        members = (np.ones(len(sample), np.float32), ((sample @ centres.T).argmax(axis=1), np.arange(len(sample))))
        sums = sparse.csr_array(members, (CLUSTERS, len(sample))) @ sample
        centres = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-20)
    labels = np.concatenate([(part @ centres.T).argmax(axis=1) for part in np.array_split(vectors, len(items) // 4096)])

    # With some items in place of users, search as many clusters as hold most of their true best.
    tested, needed = sample[-TESTED_ITEMS:], []
    for scores, closeness in zip(tested @ vectors.T, tested @ centres.T, strict=True):
        needed.append(
            np.argsort(np.argsort(-closeness))[labels[np.argpartition(scores, -TESTED_DEPTH)[-TESTED_DEPTH:]]]
        )
    probes, order = max(int(np.quantile(needed, RECALL)) + 1, CLUSTERS // 32), np.argsort(labels, kind="stable")
    starts = np.searchsorted(labels[order], np.arange(CLUSTERS + 1))
    found = Clusters(centres, starts, items[order], vectors[order], float(lengths[0]), probes)
    return found if probes <= CLUSTERS // 4 else None


@compiled()
def best_of_clusters(
    users: Array, clusters: tuple[Array, Array, Array, Array, float, int], allowed: Array, excluded: Csr, k: int
) -> Array:
    """Users × k, padded with -1. Each cluster is searched for all its users at once, in three rounds.

    A user's closest cluster comes first, as it sets a bar that few other items pass. The rest of the `probes` follow,
    and all further clusters only where the list is still not full.
    """
    centres, starts, items, vectors, longest, probes = clusters
    lists, reach = empty_lists(len(users), k, -np.inf), reaches(users)
    rounds, distances = np.empty((len(centres), len(users)), np.int8), np.empty(len(centres), np.float32)
    for user, vector in enumerate(users):
        for number in range(len(centres)):
            distances[number] = -dot(vector, centres[number])
        first, last = distances.min(), np.partition(distances, probes - 1)[probes - 1]
        for number, distance in enumerate(distances):
            rounds[number, user] = (distance > first) + (distance > last)
    cells = np.empty(TILE_USERS * TILE_ITEMS, np.float32)
    for turn in range(3):
        wanting = (reach > 0) & ((lists[0][:, 0] < 0) | (turn < 2))
        for number in range(len(centres) if wanting.any() else 0):
            theirs = np.flatnonzero(wanting & (rounds[number] == turn))
            for row in range(0, len(theirs), TILE_USERS):
                some = theirs[row : row + TILE_USERS]
                for start in range(starts[number], starts[number + 1], TILE_ITEMS):
                    end = min(start + TILE_ITEMS, starts[number + 1])
                    tile = items[start:end], vectors[start:end]
                    search_tile((some, users[some]), tile, longest * reach[some], allowed, excluded, lists, cells)
    return lists[0][:, ::-1]
