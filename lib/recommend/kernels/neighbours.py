"""Similar items: those at the smallest squared distance between their vectors."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nightmill.lib.core.threads import usable_cpus
from nightmill.lib.recommend.arrays import Flags, Floats, Ints
from nightmill.lib.recommend.kernels.scorers import Eligible, Pairs, Scorer, VectorScorer

BLOCK = 2_000


@dataclass(frozen=True)
class Neighbours:
    items: Ints
    """Items × k, nearest first, padded with -1."""
    distances: Floats
    vectors: Floats | None = None
    """Items × factors: the space that was searched first."""

    def table(self, k: int) -> sparse.csr_array:
        """Items × items: each item's k nearest, with a closeness that falls from 1."""
        rows, ranks = np.nonzero(self.items[:, :k] >= 0)
        closeness = 1 / (1 + self.distances[rows, ranks])
        return sparse.csr_array((closeness, (rows, self.items[rows, ranks])), (len(self.items),) * 2)


def best_others(scorer: Scorer, allowed: Flags, k: int) -> tuple[Ints, Floats]:
    """Where the scorer's users are the items: each item's k best allowed others, padded with -1, and their scores."""
    eligible = Eligible(allowed, sparse.eye_array(len(allowed), format="csr"))

    def best(some: Ints) -> tuple[Ints, Floats]:
        items = scorer.retrieve(some, eligible, k)
        rows, ranks = np.nonzero(items >= 0)
        scores = np.zeros(items.shape, np.float32)
        scores[rows, ranks] = scorer.score(Pairs.of(some, rows, items[rows, ranks]))
        return items, scores

    blocks = np.array_split(np.arange(len(allowed)), len(allowed) // BLOCK + 1)
    best(blocks[0][:0])  # The scorer sorts and clusters its items now, and not once in each thread.
    with ThreadPoolExecutor(usable_cpus()) as threads:
        items, scores = zip(*threads.map(best, blocks), strict=True)
    return np.vstack(items), np.vstack(scores)


def nearest(vectors: Floats, allowed: Flags, k: int, of: Flags | None = None) -> Neighbours:
    """The k nearest allowed items, for all items or those marked in `of`. An item with a zero vector takes no part."""
    known = np.asarray(vectors.any(axis=1))
    lengths = np.square(vectors).sum(axis=1)
    # |a − b|² = |a|² − (2 a·b − |b|²), so the nearest b has the largest dot product of [a, 1] and [2b, −|b|²].
    asking = known if of is None else known & of
    source = VectorScorer(
        np.column_stack([vectors, asking]) * asking[:, None], np.column_stack([2 * vectors, -lengths])
    )
    items, scores = best_others(source, allowed, k)
    distances = ((lengths[:, None] - scores) * (items >= 0)).astype(np.float32)
    # Rounding must neither make a distance negative nor turn the order round.
    return Neighbours(items, np.maximum.accumulate(np.maximum(distances, 0), axis=1))


def nearest_in_any(spaces: list[Floats], allowed: Flags, k: int, of: Flags | bool = True) -> Neighbours:
    """For each item that is marked in `of`, its neighbours in the first of the spaces in which it has any."""
    found = Neighbours(np.full((len(allowed), k), -1), np.zeros((len(allowed), k), np.float32), *spaces[:1])
    for vectors in spaces:
        lacking = (found.items[:, 0] < 0) & of
        more = nearest(vectors, allowed, k, of=lacking)
        found.items[lacking], found.distances[lacking] = more.items[lacking], more.distances[lacking]
    return found
