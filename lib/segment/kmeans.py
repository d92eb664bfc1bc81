"""Ways to find good centroids, and how stable their clusters are."""

import numpy as np
from scipy.spatial.distance import cdist

from nightmill.lib.segment.lloyd import best_descent, spread_seeds
from nightmill.lib.segment.model import assign
from nightmill.lib.segment.scaling import Labels, Points

SAMPLE = 20_000
"""The search for good centroids runs on this many points. Only the last descent sees them all."""
DEEPEST_BREATH = 5
NEARLY_STILL = 1e-4
"""A tolerance. Many points creep on for hundreds of steps that gain nothing."""


def distortion(points: Points, centroids: Points) -> float:
    """The mean squared distance to the nearest centroid."""
    return float(np.mean(assign(points, centroids)[1] ** 2))


def sample(points: Points, size: int, rng: np.random.Generator) -> Points:
    return points if len(points) <= size else points[rng.choice(len(points), size, replace=False)]


def descend(points: Points, start: Points, steps: int = 1000, tolerance: float = 0) -> Points:
    """Assign the points and move the centroids to their means, until nothing moves by more than the tolerance."""
    return best_descent(points, [start], tolerance, steps)


def textbook(points: Points, k: int, restarts: int, rng: np.random.Generator, tolerance: float = 0) -> Points:
    """Start from k of the points, descend until nothing moves, and keep the best of the restarts."""
    return best_descent(points, (rng.choice(points, k, replace=False) for _ in range(restarts)), tolerance)


def quick(points: Points, k: int, restarts: int, rng: np.random.Generator) -> Points:
    """The best of a few restarts from k-means++ seeds."""
    return best_descent(points, (spread_seeds(points, k, rng) for _ in range(restarts)), NEARLY_STILL)


def breathing(points: Points, k: int, rng: np.random.Generator) -> Points:
    """Add centroids where the error is largest and drop the least useful, for as long as that lowers the distortion.

    After Fritzke's breathing k-means. It repairs what restarts rarely do when k is large: one centroid between
    two clusters, and two in another.
    """
    some = sample(points, SAMPLE, rng)
    best = quick(some, k, 10, rng)
    lowest, depth = distortion(some, best), min(DEEPEST_BREATH, k, len(some) - k)
    while depth > 0 and lowest > 0:
        labels, distances = assign(some, best)
        worst = np.argsort(-np.bincount(labels, distances**2, k))[:depth]
        twins = best[worst] + rng.normal(0, 0.01 * np.sqrt(lowest), best[worst].shape)
        grown = descend(some, np.vstack([best, twins]), tolerance=NEARLY_STILL)
        tried = descend(some, _without_least_useful(some, grown, depth), tolerance=NEARLY_STILL / 10)
        if (reached := distortion(some, tried)) < lowest * (1 - 1e-4):
            best, lowest = tried, reached
        else:
            depth -= 1
    return finish(points, best)


def finish(points: Points, start: Points) -> Points:
    """Descend on all points."""
    return descend(points, start, tolerance=tolerance_for(points))


def tolerance_for(points: Points) -> float:
    return 0 if len(points) <= SAMPLE else NEARLY_STILL


def without_empty(points: Points, centroids: Points) -> Points:
    """Move each centroid that has no points onto the worst-served point. Many equal points can leave one so."""
    if len(np.unique(assign(points[:SAMPLE], centroids)[0])) == len(centroids):
        return centroids
    centroids = centroids.copy()
    for _ in centroids:
        labels, distances = assign(points, centroids)
        sizes = np.bincount(labels, minlength=len(centroids))
        if sizes.all():
            break
        centroids[sizes.argmin()] = points[distances.argmax()]
    return centroids


def overlap(first: Labels, second: Labels, shape: tuple[int, int]) -> Points:
    """The Jaccard index of each group of one labelling with each group of another, both numbered from 0."""
    both = np.bincount(first * shape[1] + second, minlength=shape[0] * shape[1]).reshape(shape)
    either = both.sum(axis=1, keepdims=True) + both.sum(axis=0) - both
    return np.asarray(both / np.maximum(either, 1))


def stability(points: Points, centroids: Points, resamples: int, rng: np.random.Generator) -> Points:
    """Per segment, from 0 to 1: its mean overlap with the closest segment of a new fit on a bootstrap sample."""
    k, labels = len(centroids), assign(points, centroids)[0]
    refits = (quick(rng.choice(points, len(points)), k, 3, rng) for _ in range(resamples))
    closest = [overlap(labels, assign(points, refit)[0], (k, k)).max(axis=1) for refit in refits]
    return np.asarray(np.mean(closest, axis=0))


def _without_least_useful(points: Points, centroids: Points, count: int) -> Points:
    """Drop one centroid at a time, each time the one whose points lose least by going to their second nearest."""
    squared = cdist(points, centroids, "sqeuclidean")
    for _ in range(count):
        nearest_two = np.partition(squared, 1, axis=1)
        dropped = np.bincount(squared.argmin(axis=1), nearest_two[:, 1] - nearest_two[:, 0], len(centroids)).argmin()
        centroids, squared = np.delete(centroids, dropped, axis=0), np.delete(squared, dropped, axis=1)
    return centroids
