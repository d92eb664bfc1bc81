"""The fitted segments: all that is needed to assign users, and to recognise the segments on the next night."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.cluster.vq import vq

from nightmill.lib.segment.scaling import Labels, Points, Scaler

MODEL_FILE = "segments.npz"


@dataclass(frozen=True)
class SegmentModel:
    """Beside the scaler, arrays with a row per segment. Nothing in it is about a single user."""

    scaler: Scaler
    centroids: Points
    ids: Labels
    names: NDArray[np.str_]
    named_at: Points
    """The segment's standing on the night when it got its name."""

    def predict(self, features: pd.DataFrame) -> pd.DataFrame:
        """Each row's `segment_id`, `segment_name`, and `distance` from the centroid in scaled units."""
        return self.members(*assign(self.scaler.transform(features), self.centroids), features.index)

    def members(self, labels: Labels, distances: Points, users: pd.Index) -> pd.DataFrame:
        """`predict`'s rows, from what `assign` gave."""
        names = pd.Index(self.names).take(labels)
        return pd.DataFrame({"segment_id": self.ids[labels], "segment_name": names, "distance": distances}, index=users)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {**vars(self.scaler), **{name: array for name, array in vars(self).items() if name != "scaler"}}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        scaler = Scaler(*(arrays[field.name] for field in fields(Scaler)))
        return cls(scaler, *(arrays[field.name] for field in fields(cls)[1:]))


def assign(points: Points, centroids: Points) -> tuple[Labels, Points]:
    """Each point's nearest centroid, and its distance from it."""
    labels, distances = vq(points, centroids, check_finite=False)
    return labels.astype(np.int64), distances
