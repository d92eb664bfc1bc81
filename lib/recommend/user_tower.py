"""The trained user tower without torch, which is how a request runs it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nightmill.lib.recommend.arrays import Floats, Ints, unit_length
from nightmill.lib.recommend.data.history import History

HISTORY, LATEST = 48, 4
"""The user tower sees the mean of this many recent likes, and of the last few apart."""


def user_tower(history: History, given: Mapping[str, Any]) -> Floats:
    """`towers.Network.users` in NumPy, for a history of one user."""
    weights, likes = given["weights"], given["items"][history.likes.item[history.time_order][::-1][:HISTORY]]

    def mean(embedding: str, rows: Ints) -> Floats:
        vector = weights[f"{embedding}.weight"][rows[rows > 0]].sum(axis=0) / max((rows > 0).sum(), 1)
        return np.asarray(vector / max(np.linalg.norm(vector), 1e-3))

    parts = mean("items", likes), mean("items", likes[:LATEST]), mean("user_tags", given["user_tags"][0])
    vector = 4 * np.concatenate(parts).astype(np.float32)
    for layer in (0, 2, 4):
        vector = np.maximum(vector, 0) if layer else vector
        vector = weights[f"user_tower.{layer}.weight"] @ vector + weights[f"user_tower.{layer}.bias"]
    return unit_length(vector[None])
