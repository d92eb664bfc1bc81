"""The trained user tower without torch, which is how refreshes and requests run it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nightmill.lib.core.jit import compiled
from nightmill.lib.recommend.arrays import Floats, Ints, unit_length
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.kernels.top_k import dot

HISTORY, LATEST = 48, 4
"""The user tower sees the mean of this many recent likes, and of the last few apart."""


def user_tower(history: History, given: Mapping[str, Any]) -> Floats:
    """`towers.Network.users` compiled. A user's vector does not depend on who else is in `history`."""
    weights, sequence = given["weights"], np.append(given["items"][history.likes.item[history.time_order]], 0)
    starts = np.searchsorted(history.likes.user, np.arange(history.users + 1))
    places = starts[1:, None] - 1 - np.arange(HISTORY)
    likes = sequence[np.where(places >= starts[:-1, None], places, -1)]
    bags = ("items", likes), ("items", likes[:, :LATEST]), ("user_tags", given["user_tags"][: history.users])
    means = [_means(weights[f"{embedding}.weight"], np.ascontiguousarray(rows)) for embedding, rows in bags]
    vectors = 4 * np.hstack([mean / np.maximum(np.linalg.norm(mean, axis=1, keepdims=True), 1e-3) for mean in means])
    for layer in (0, 2, 4):
        vectors = np.maximum(vectors, 0) if layer else vectors
        vectors = _products(vectors, weights[f"user_tower.{layer}.weight"]) + weights[f"user_tower.{layer}.bias"]
    return unit_length(vectors)


@compiled()
def _means(embedding: Floats, bags: Ints) -> Floats:
    """Without the zeros."""
    means = np.zeros((len(bags), embedding.shape[1]), np.float32)
    for bag, rows in enumerate(bags):
        share = np.float32(1 / max(int(np.count_nonzero(rows)), 1))
        for row in rows:
            for place in range(embedding.shape[1] if row else 0):
                means[bag, place] += share * embedding[row, place]
    return means


@compiled()
def _products(vectors: Floats, weights: Floats) -> Floats:
    products = np.empty((len(vectors), len(weights)), np.float32)
    for row in range(len(vectors)):
        for unit in range(len(weights)):
            products[row, unit] = dot(vectors[row], weights[unit])
    return products
