"""Nearly the best items by dot product, from the few clusters of items that are closest to a user's vector.

It is for a large catalogue whose vectors are about equally long, where the exact search can skip nothing.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from nightmill.lib.core.jit import compiled
from nightmill.lib.recommend.kernels.top_k import Array, Csr, dot, empty_lists, insert
from nightmill.lib.recommend.kernels.vector_search import holds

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
    return Clusters(centres, starts, items[order], vectors[order], probes) if probes <= CLUSTERS // 4 else None


@compiled()
def best_of_clusters(
    users: Array, clusters: tuple[Array, Array, Array, Array, int], allowed: Array, excluded: Csr, k: int
) -> Array:
    """Users × k, padded with -1. A list that is not full after the `probes` goes on to further clusters."""
    centres, starts, items, vectors, probes = clusters
    best, kept = empty_lists(len(users), k, -np.inf)
    distances = np.empty(len(centres), np.float32)
    for user, vector in enumerate(users):
        if not vector.any():
            continue
        own, scores, barred = best[user], kept[user], excluded[1][excluded[0][user] : excluded[0][user + 1]]
        for number in range(len(centres)):
            distances[number] = -dot(vector, centres[number])
        for probe in range(len(centres)):
            if probe >= probes and own[0] >= 0:
                break
            closest = distances.argmin()
            distances[closest] = np.inf
            for place in range(starts[closest], starts[closest + 1]):
                score = dot(vector, vectors[place])
                if score > scores[0] and allowed[items[place]] and not holds(barred, items[place]):
                    insert(own, scores, items[place], score)
    return best[:, ::-1]
