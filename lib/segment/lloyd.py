"""Lloyd's iteration, and k-means++ seeds for it. A night runs it hundreds of times, mostly on a few thousand points."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial.distance import cdist

from nightmill.lib.core.jit import compiled
from nightmill.lib.segment.scaling import Labels, Points

BLOCK = 512
"""So many points' distances stay in the CPU's fastest cache."""
ROUNDING = 1e-20


def best_descent(points: Points, starts: Iterable[Points], tolerance: float = 0, steps: int = 1000) -> Points:
    """From each start, assign the points and move the centroids to their means. Gives the end with least distortion.

    A descent ends when the centroids' squared moves add up to no more than `tolerance` times the points' variance.
    """
    columns = np.ascontiguousarray(points.T, float)
    settled, ends = max(tolerance, ROUNDING) * columns[:, :: 1 + len(points) // 50_000].var(axis=1).mean(), []
    for start in starts:
        centroids, labels = np.array(start, float, order="C"), np.full(len(points), -1, np.int64)
        sums, sizes = np.zeros_like(centroids), np.zeros(len(centroids), np.int64)
        for _ in range(steps):
            error = _reassign(columns, centroids, labels, sums, sizes)
            if _move(centroids, sums, sizes) <= settled:
                break
        ends.append((error, centroids))
    return min(ends, key=lambda end: end[0])[1]


def spread_seeds(points: Points, k: int, rng: np.random.Generator) -> Points:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007): each seed is the best of a few drawn far from the others."""
    seeds = [rng.integers(len(points))]
    nearest = cdist(points[seeds], points, "sqeuclidean")[0]
    for _ in range(k - 1):
        weights = nearest.cumsum()
        drawn = weights.searchsorted(rng.random(2 + int(np.log(k))) * weights[-1])
        tried = np.minimum(nearest, cdist(points[drawn], points, "sqeuclidean"))
        best = tried.sum(axis=1).argmin()
        seeds, nearest = [*seeds, drawn[best]], tried[best]
    return points[seeds]


@compiled(fastmath={"contract"})
def _reassign(columns: Points, centroids: Points, labels: Labels, sums: Points, sizes: Labels) -> float:
    """Give each point its nearest centroid, keep `sums` and `sizes` up to date, and add up the squared distances.

    The inner loops run over a block of points, so that the CPU takes several at once.
    """
    squared, lowest, nearest, error = np.empty(BLOCK), np.empty(BLOCK), np.empty(BLOCK, np.int64), 0.0
    for first in range(0, len(labels), BLOCK):
        size = min(BLOCK, len(labels) - first)
        for at in range(size):
            squared[at], lowest[at], nearest[at] = 0, np.inf, 0
        for label in range(len(centroids)):
            centre, rest = centroids[label], len(columns) % 4
            for dimension in range(rest):
                column, middle = columns[dimension, first:], centre[dimension]
                for at in range(size):
                    squared[at] += (column[at] - middle) ** 2
            for start in range(rest, len(columns), 4):  # Four dimensions share each load and store of a sum.
                a, b = columns[start, first:], columns[start + 1, first:]
                c, d = columns[start + 2, first:], columns[start + 3, first:]
                w, x, y, z = centre[start], centre[start + 1], centre[start + 2], centre[start + 3]
                for at in range(size):
                    squared[at] = (
                        squared[at] + (a[at] - w) ** 2 + (b[at] - x) ** 2 + (c[at] - y) ** 2 + (d[at] - z) ** 2
                    )
            for at in range(size):
                nearest[at] = label if squared[at] < lowest[at] else nearest[at]
                lowest[at], squared[at] = min(squared[at], lowest[at]), 0
        for at in range(size):
            error += lowest[at]
            old, new = labels[first + at], nearest[at]
            if old != new:
                labels[first + at] = new
                for label, sign in ((old, -1), (new, 1)):
                    if label >= 0:
                        sizes[label] += sign
                        for dimension in range(len(columns)):
                            sums[label, dimension] += sign * columns[dimension, first + at]
    return error


@compiled()
def _move(centroids: Points, sums: Points, sizes: Labels) -> float:
    """A centroid without points stays where it is."""
    moved = 0.0
    for label in range(len(sizes)):
        for dimension in range(sums.shape[1] if sizes[label] else 0):
            mean = sums[label, dimension] / sizes[label]
            moved += (mean - centroids[label, dimension]) ** 2
            centroids[label, dimension] = mean
    return moved
