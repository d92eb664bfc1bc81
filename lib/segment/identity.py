"""Segments' ids and names. A segment of the previous release keeps both, and a new one is named from its profile."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import linear_sum_assignment
from scipy.special import ndtr

from nightmill.lib.segment.kmeans import overlap
from nightmill.lib.segment.model import SegmentModel
from nightmill.lib.segment.scaling import Labels, Points, Scaler

LEAST_OVERLAP = 0.2
"""The Jaccard index below which a segment is a new one."""
NAME_DRIFT = 0.15
"""How far a segment's standing in any feature may move before its name is worked out again."""
# From the lowest values to the highest.
WORDS = {
    "recency_days": ("very recent", "recent", "fairly recent", "lapsed", "long lapsed"),
    "frequency": ("very infrequent", "infrequent", "occasional", "frequent", "very frequent"),
    "units": ("very few items", "few items", "some items", "many items", "very many items"),
    "tenure_days": ("brand new", "newer", "established", "long-standing", "very long-standing"),
    "breadth": ("very narrow range", "narrow range", "medium range", "wide range", "very wide range"),
    "mainstream": ("very niche", "niche", "partly mainstream", "mainstream", "very mainstream"),
    "ratings": ("very few ratings", "few ratings", "some ratings", "many ratings", "very many ratings"),
    "mean_rating": ("very critical", "critical", "even-handed", "generous", "very generous"),
}
GRADES = ("very low", "low", "medium", "high", "very high")
GRADE_EDGES = (0.12, 0.36, 0.64, 0.88)
MOST_PHRASES = 3
SAME_SHARE = 0.2
"""Two values that differ by no more than this share of the larger get the same word."""
SAME_SHARES = {"mean_rating": 0.05}
"""Ratings crowd near the top of their scale, where a fifth of a star is a difference."""
SAME_DAYS, SAME_YEARS = 7, 2
YEARS = (1900, 2100)
CORRELATED = ("tenure_days", "breadth")
"""These often repeat what recency and frequency say, so they must stand out more to enter a name."""
CORRELATED_WEIGHT = 0.6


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

    def gone(self, users: pd.Index) -> pd.Series:
        """`segment_ids` of those who are no longer among `users`. pandas' `isin` and `drop` are slow on text."""
        return self.segment_ids[users.get_indexer(self.segment_ids.index) < 0]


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


def standings(values: Points, points: Points, labels: Labels, scaler: Scaler) -> Points:
    """(segments, dimensions), from 0 to 1: how high the median member stands. For a text value, the share with it.

    Segments whose values are about the same stand equally high, and at 0.5 if that is so for all segments.
    """
    ranks = pd.DataFrame(points).rank()
    # Rank alone makes much of a small gap in a crowd, and distance from the mean alone is swayed by a long tail.
    spread = np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), np.inf)
    height = ((ranks - 0.5) / len(points) + ndtr((points - points.mean(axis=0)) / spread)) / 2
    standing = np.full((labels.max() + 1, points.shape[1]), 0.5)
    for at, (column, level) in enumerate(zip(scaler.column, scaler.level, strict=True)):
        own, average = pd.Series(values[:, at]).fillna(scaler.fill[at]), "mean" if level else "median"
        groups = _about_the_same(own.groupby(labels).agg(average).to_numpy(), column)
        if np.ptp(groups):
            standing[:, at] = (own if level else height[at]).groupby(groups[labels]).agg(average)[groups]
    return standing


def _about_the_same(values: Points, column: str) -> Labels:
    """A group for each value. Within a group, no two values really differ in the feature's own units."""
    if len(values) < 2:
        return np.zeros(1, np.int64)
    share, least = SAME_SHARES.get(column, SAME_SHARE), SAME_DAYS if column.endswith("_days") else 1e-12
    if YEARS[0] <= values.min() and values.max() <= YEARS[1] and column not in (*WORDS, "spend"):
        # The year 0 is no natural zero: births in 1960 and 1995 are far apart.
        share, least = 0, SAME_YEARS
    first, second = values[np.array(np.triu_indices(len(values), 1))]
    gaps = np.abs(first - second) / np.maximum(share * np.maximum(np.abs(first), np.abs(second)), least)
    return np.asarray(fcluster(linkage(gaps, "complete"), 1, "distance"), np.int64)


def name_segments(standing: Points, scaler: Scaler, ids: Labels, kept: Mapping[int, str]) -> list[str]:
    """A unique name per segment. `kept` holds, by position, the names that stay. Equal names get finer grades."""
    wordings = [
        (_describe(row, scaler, fine=False), fine := _describe(row, scaler, fine=True), f"{fine} ({segment_id})")
        for row, segment_id in zip(standing, ids, strict=True)
    ]
    names = [kept.get(position, wording[0]) for position, wording in enumerate(wordings)]
    for detail in (1, 2):
        uses = Counter(names)
        names = [
            wordings[position][detail] if uses[name] > 1 and position not in kept else name
            for position, name in enumerate(names)
        ]
    return names


def _describe(standing: Points, scaler: Scaler, fine: bool) -> str:
    is_text = scaler.level != ""
    grades = np.digitize(standing, GRADE_EDGES)
    grades = grades if fine else grades.clip(1, 3)
    salience = np.where(is_text, standing - 0.5, np.abs(standing - 0.5))
    salience *= np.where(np.isin(scaler.column, CORRELATED), CORRELATED_WEIGHT, 1)
    telling = np.where(is_text, standing > GRADE_EDGES[2], salience > 1e-9)
    named = sorted([at for at in np.argsort(-salience, kind="stable") if telling[at]][:MOST_PHRASES])

    def words(at: int) -> str:
        label = scaler.column[at].replace("_", " ")
        if is_text[at]:
            return f"{'likes' if label == 'taste' else label} {scaler.level[at]}"
        return WORDS.get(scaler.column[at], [f"{grade} {label}" for grade in GRADES])[int(grades[at])]

    return ", ".join(map(words, named)) or "typical"
