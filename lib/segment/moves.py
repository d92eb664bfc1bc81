"""Who moved where since the previous release, when, and why. `users` is tonight's `user_segments`."""

from datetime import datetime

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from nightmill.lib.segment.identity import Previous
from nightmill.lib.segment.scaling import Scaler

CAUSES = ("customer", "model", "both")


def causes(users: pd.DataFrame, features: pd.DataFrame, previous: Previous | None) -> pd.Series:
    """One of `CAUSES` for a user who moved, `new` for a new user, and null for one who stayed.

    The previous model is shown tonight's features. If it makes the same move, the customer changed. If it leaves
    the user in place, or cannot read these features, the model did.
    """
    now, before = users["segment_id"].to_numpy(), users["previous_segment_id"].fillna(0).to_numpy(dtype=np.int64)
    replayed = before
    if previous and _readable(features, previous.model.scaler):
        replayed = previous.model.assign(features)["segment_id"].to_numpy()
    cause = np.select([before == 0, replayed == before, replayed == now], ["new", "model", "customer"], "both")
    return pd.Series(cause, users.index, dtype="string").where(now != before)


def changed_at(users: pd.DataFrame, before: pd.DataFrame | None, now: datetime) -> pd.Series:
    """When each user entered their segment. `before` is the previous release's `user_segments`."""
    tonight = pd.Series(pd.Timestamp(now).tz_convert("UTC").as_unit("us"), users.index)
    if before is None or "changed_at" not in before:
        return tonight
    earlier = before.set_index("user_id")["changed_at"].reindex(users["user_id"]).set_axis(users.index)
    return tonight.where(users["change_cause"].notna(), earlier)


def count(users: pd.DataFrame, previous: Previous | None) -> pd.DataFrame:
    """Users by previous segment, segment and cause. It also counts those who `stayed`, are `new` or are `gone`."""
    rows = users[["previous_segment_id", "segment_id"]].astype("Int64")
    rows["cause"] = users["change_cause"].fillna("stayed")
    if previous and len(gone := previous.segment_ids.drop(users["user_id"], errors="ignore")):
        rows = pd.concat([rows, pd.DataFrame({"previous_segment_id": gone.astype("Int64"), "cause": "gone"})])
    return rows.groupby(list(rows), dropna=False).size().reset_index(name="users")


def _readable(features: pd.DataFrame, scaler: Scaler) -> bool:
    pairs = zip(scaler.column, scaler.level, strict=True)
    return all(column in features and is_numeric_dtype(features[column]) == (not level) for column, level in pairs)
