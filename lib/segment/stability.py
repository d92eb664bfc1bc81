"""Whether the same groups come out of other samples of the same users."""

import numpy as np

from nightmill.lib.segment.kmeans import quick
from nightmill.lib.segment.points import Labels, Points, assign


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
