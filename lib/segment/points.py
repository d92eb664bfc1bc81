"""Users as points, (users, dimensions), and their nearest of the centroids, (k, dimensions)."""

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import vq

Points = NDArray[np.float64]
Labels = NDArray[np.int64]


def assign(points: Points, centroids: Points) -> tuple[Labels, Points]:
    """Each point's nearest centroid, and its distance from it."""
    labels, distances = vq(points, centroids)
    return labels.astype(np.int64), distances
