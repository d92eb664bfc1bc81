"""A segmentation's metrics, the checks that hold it back, and notes for the user."""

from collections.abc import Collection

import pandas as pd

from nightmill.lib.segment.choice import WEAK_SILHOUETTE
from nightmill.lib.segment.identity import PreviousSegments
from nightmill.lib.segment.segmentation import Segmentation
from nightmill.lib.segment.tables import CAUSES

LEAST_USERS_KEPT = 0.5
DOMINANT_SHARE = 0.9
LEAST_STABILITY = 0.6


def kept_share(found: Segmentation) -> float:
    """Of the users who were in the previous release, the share whose segment is the same. NaN if there are none."""
    known = found.user_segments.dropna(subset="previous_segment_id")
    return float((known["segment_id"] == known["previous_segment_id"]).astype(float).mean())


def headline(found: Segmentation) -> str:
    share = kept_share(found)
    stayed = "" if pd.isna(share) else f"; {share if share == 1 else min(share, 0.99):.0%} stayed in the same segment"
    k = len(found.segments)
    return f"{len(found.features):,} users in {k} segment{'s' * (k > 1)}{stayed}"


def metrics(found: Segmentation, moves: pd.DataFrame) -> dict[str, float]:
    k = len(found.segments)
    return {
        "users": len(found.features),
        "k": k,
        "distortion": found.distortion,
        "textbook_distortion": found.textbook_distortion,
        "silhouette": found.curves["silhouette"].get(k, float("nan")),
        "foresight": found.curves["foresight"].get(k, float("nan")),
        "stability": found.segments["stability"].mean(),
        "kept_share": kept_share(found),
        **{f"moved_by_{cause}": int(moves["users"][moves["cause"] == cause].sum()) for cause in CAUSES},
    }


def problems(found: Segmentation, previous: PreviousSegments | None) -> list[str]:
    """Signs of a broken export. `previous` is None unless it was made from the same table and feature settings."""
    if previous is None:
        return []
    features, causes = found.features, []
    if (still := 1 - len(previous.gone(features.index)) / len(previous.segment_ids)) < LEAST_USERS_KEPT:
        causes.append(f"Only {still:.0%} of the {len(previous.segment_ids):,} users in service are still in the data.")
    old = previous.model
    for column in old.scaler.columns:
        mattered = old.centroids[:, old.scaler.column == column].std(axis=0).max() > 1e-9
        # Units stand in for spend until there are prices.
        replaced = column == "units" and "spend" in features
        if mattered and not replaced and (column not in features or features[column].nunique() < 2):
            causes.append(f"The feature '{column}' told segments apart, but is now missing or the same for everyone.")
    largest = found.segments["size"].max() / len(features)
    before = previous.segment_ids.value_counts(normalize=True).max()
    if largest > DOMINANT_SHARE and largest > before + 0.2:
        causes.append(f"One segment holds {largest:.0%} of the users; the largest in service holds {before:.0%}.")
    return causes


def notes(found: Segmentation, named: Collection[int] = ()) -> list[str]:
    """`named` holds the ids in `segment.names`."""
    unused = sorted(set(named) - set(found.model.ids))
    lines = [f"segment.names names segment {one}, but no segment has that id." for one in unused]
    for name, column in found.features.items():
        if column.nunique(dropna=False) < 2:
            lines.append(f"The feature '{name}' is the same for everyone, so it plays no part.")
        elif pd.api.types.is_numeric_dtype(column) and (missing := column.isna().sum()):
            lines.append(f"The feature '{name}' is missing for {missing:,} of the users, who count as the median.")
    if len(found.segments) == 1:
        lines.append("Too few users differ from the others to form a second segment.")
    elif found.curves["silhouette"].max() < WEAK_SILHOUETTE:
        lines.append("The users form no clear groups, so those near a border could as well be in the next segment.")
    if unstable := found.segments["segment_id"][found.segments["stability"] < LEAST_STABILITY].tolist():
        lines.append(f"Segments that may be due to chance: {str(unstable)[1:-1]}. A lower `segment.k` may help.")
    return lines
