"""Recognising the previous release's segments among tonight's, so that ids and names stay."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from nightmill.lib.segment.kmeans import overlap
from nightmill.lib.segment.model import SegmentModel
from nightmill.lib.segment.names import name_segments
from nightmill.lib.segment.points import Labels, Points
from nightmill.lib.segment.scaling import Scaler

LEAST_OVERLAP = 0.2
"""The Jaccard index below which a segment is a new one."""
NAME_DRIFT = 0.15
"""How far a segment's standing in any feature may move before its name is worked out again."""


@dataclass(frozen=True)
class PreviousSegments:
    model: SegmentModel
    segment_ids: pd.Series
    """By user id."""
    next_id: int
    """The lowest id that no release has used."""
    changed_at: pd.Series | None = None
    """By user id, when each user entered their segment."""

    def labels(self, users: pd.Index) -> Labels:
        """Each user's position among the model's segments, or -1 for a new user."""
        return np.asarray(pd.Index(self.model.ids).get_indexer(self.segment_ids.reindex(users)))


def match(before: Labels, now: Labels, shape: tuple[int, int]) -> dict[int, int]:
    """From a segment's position now to its position before: the pairing with the largest total overlap of members."""
    shared = overlap(before[before >= 0], now[before >= 0], shape)
    shared[shared < LEAST_OVERLAP] = 0
    pairs = zip(*linear_sum_assignment(shared, maximize=True), strict=True)
    return {int(new): int(old) for old, new in pairs if shared[old, new]}


def identify(
    scaler: Scaler,
    centroids: Points,
    standing: Points,
    labels: pd.Series,
    previous: PreviousSegments | None,
    chosen: Mapping[int, str],
) -> SegmentModel:
    """Give the centroids ids and names. `labels` holds each user's centroid, by user id, and `chosen` names by id."""
    k = len(centroids)
    ids, named_at, kept = np.zeros(k, dtype=np.int64), standing.copy(), {}
    if previous:
        old = previous.model
        comparable = old.scaler.dimensions == scaler.dimensions
        for now, before in match(previous.labels(labels.index), labels.to_numpy(), (len(old.ids), k)).items():
            ids[now] = old.ids[before]
            if comparable and np.abs(standing[now] - old.named_at[before]).max() <= NAME_DRIFT:
                kept[now], named_at[now] = str(old.names[before]), old.named_at[before]
    new = [position for position in np.argsort(-np.bincount(labels), kind="stable") if not ids[position]]
    ids[new] = (previous.next_id if previous else 1) + np.arange(len(new))
    kept = {position: name for position, name in kept.items() if name not in chosen.values()}
    for position in np.flatnonzero(np.isin(ids, list(chosen))).tolist():
        # No standing is near infinity, so the name is worked out afresh once it is no longer chosen.
        kept[position], named_at[position] = chosen[ids[position]], np.inf
    return SegmentModel(scaler, centroids, ids, np.array(name_segments(standing, scaler, ids, kept)), named_at)
