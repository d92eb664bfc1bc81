"""What speaks against releasing a segmentation, and what its users should know."""

from collections.abc import Collection

import pandas as pd

from nightmill.lib.segment.choice import WEAK_SILHOUETTE
from nightmill.lib.segment.identity import Previous
from nightmill.lib.segment.segmentation import Segmentation

LEAST_USERS_KEPT = 0.5
DOMINANT_SHARE = 0.9
SHAKY = 0.6


def kept_share(found: Segmentation) -> float:
    """Of the users who were in the previous release, the share whose segment is the same. NaN if there are none."""
    known = found.user_segments.dropna(subset="previous_segment_id")
    return float((known["segment_id"] == known["previous_segment_id"]).astype(float).mean())


def problems(found: Segmentation, features: pd.DataFrame, previous: Previous | None) -> list[str]:
    """Signs of a broken export. `previous` is None unless it was made from the same table and feature settings."""
    if previous is None:
        return []
    causes = []
    if (still := previous.segment_ids.index.isin(features.index).mean()) < LEAST_USERS_KEPT:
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


def notes(found: Segmentation, features: pd.DataFrame, named: Collection[int] = ()) -> list[str]:
    """`named` holds the ids in `segment.names`."""
    unused = sorted(set(named) - set(found.model.ids))
    said = [f"segment.names names segment {one}, but no segment has that id." for one in unused]
    for name, column in features.items():
        if column.nunique(dropna=False) < 2:
            said.append(f"The feature '{name}' is the same for everyone, so it plays no part.")
        elif pd.api.types.is_numeric_dtype(column) and (missing := column.isna().sum()):
            said.append(f"The feature '{name}' is missing for {missing:,} of the users, who count as the median.")
    if (best := found.curves["silhouette"].max()) < WEAK_SILHOUETTE:
        said.append(f"The users form no clear groups (best silhouette {best:.2f}); the segments divide a continuum.")
    if shaky := found.segments["segment_id"][found.segments["stability"] < SHAKY].tolist():
        said.append(f"Unstable, so another sample of users would draw it differently: segment {str(shaky)[1:-1]}.")
    return said
