"""The output tables: who moved where and why, and what each segment brings in and buys. `users` is `user_segments`."""

from collections.abc import Collection
from datetime import UTC, datetime

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_numeric_dtype

from nightmill.lib.segment.behaviour import item_columns
from nightmill.lib.segment.chosen import Chosen
from nightmill.lib.segment.identity import PreviousSegments
from nightmill.lib.segment.scaling import Scaler
from nightmill.lib.segment.segmentation import Segmentation

Tables = dict[str, pd.DataFrame]
CAUSES = ("customer", "model", "both")
ITEMS_PER_SEGMENT = 10

# Lift compares shares of all that was taken, not of members, or busy segments would have every item as typical.
# Takers × log lift is the item's part in the divergence of the segment's purchases from everyone's.
TYPICAL = """
with lifted as (
    select *, users / sum(users) over (partition by segment_id)
        / (sum(users) over (partition by item_id) / sum(users) over ()) as lift
    from counted
)
select
    segment_id,
    row_number() over (partition by segment_id order by users * ln(lift) desc, item_id) as rank,
    item_id, title, users, users / size as share, lift
from lifted
left join ({titles}) using (item_id)
where users > 1 and lift > 1
qualify rank <= $most
order by segment_id, rank
"""


def output_tables(
    db: duckdb.DuckDBPyConnection,
    chosen: Chosen | None,
    found: Segmentation,
    previous: PreviousSegments | None,
    now: datetime | None,
    spend: pd.Series | None = None,
    forecast: pd.DataFrame | None = None,
) -> Tables:
    """`spend` is by user id, and `forecast` is the table `customer_value`."""
    users = found.user_segments.assign(change_cause=change_causes(found.user_segments, found.features, previous))
    users["changed_at"] = pd.Timestamp(now or datetime.now(UTC)).tz_convert("UTC").as_unit("us")
    if previous and previous.changed_at is not None:
        earlier = previous.changed_at.reindex(users["user_id"]).set_axis(users.index)
        users["changed_at"] = users["changed_at"].where(users["change_cause"].notna(), earlier)
    segments = found.segments
    if spend is not None:
        segments = segments.join(revenue_shares(users, spend), on="segment_id")
    if forecast is not None:
        totals = forecast_by_segment(users, forecast)
        segments = _without_clashes(segments, totals.columns, "mean_").join(totals, on="segment_id")
    tables = {
        "user_segments": users.join(_without_clashes(found.features, users.columns, "feature_").set_axis(users.index)),
        "segments": segments,
        "segment_moves": count_moves(users, previous),
    }
    if chosen:
        tables["segment_items"] = typical_items(db, chosen, users)
    return tables


def revenue_shares(users: pd.DataFrame, spend: pd.Series) -> pd.Series:
    """By segment id, the share of all members' spend after returns. NaN unless that is positive in all."""
    revenue = spend.reindex(users["user_id"]).groupby(users["segment_id"].to_numpy()).sum()
    return (revenue / (revenue.sum() if revenue.sum() > 0 else float("nan"))).rename("revenue_share")


def forecast_by_segment(users: pd.DataFrame, forecast: pd.DataFrame) -> pd.DataFrame:
    """By segment id. A member who has no forecast brings nothing and is not at risk. Without prices, spend is NaN."""
    figures = forecast.set_index("user_id")[["expected_spend", "at_risk"]].astype(float)
    members = figures.reindex(users["user_id"]).fillna(0).groupby(users["segment_id"].to_numpy())
    spend = members["expected_spend"].sum() if figures["expected_spend"].notna().any() else np.nan
    return pd.DataFrame({"expected_spend": spend, "at_risk_share": members["at_risk"].mean()})


def typical_items(db: duckdb.DuckDBPyConnection, chosen: Chosen, users: pd.DataFrame) -> pd.DataFrame:
    """The items that set each segment apart: bought and kept in `events`, or rated at least average in `ratings`."""
    titled = "title" in item_columns(db)
    titles = "select item_id, title from items" if titled else "select null::varchar as item_id, null::varchar as title"
    db.register("counted", pa.Table.from_pandas(chosen.takers(users.set_index("user_id")["segment_id"])))
    return db.sql(TYPICAL.format(titles=titles), params={"most": ITEMS_PER_SEGMENT}).to_arrow_table().to_pandas()


def change_causes(users: pd.DataFrame, features: pd.DataFrame, previous: PreviousSegments | None) -> pd.Series:
    """One of `CAUSES` for a user who moved, `new` for a new user, and null for one who stayed.

    The previous model is shown tonight's features. If it makes the same move, the customer changed. If it leaves
    the user in place, or cannot read these features, the model did.
    """
    now, before = users["segment_id"].to_numpy(), users["previous_segment_id"].fillna(0).to_numpy(dtype=np.int64)
    replayed = before
    if previous and _readable(features, previous.model.scaler):
        replayed = previous.model.predict(features)["segment_id"].to_numpy()
    cause = np.select([before == 0, replayed == before, replayed == now], ["new", "model", "customer"], "both")
    return pd.Series(cause, users.index, dtype="string").where(now != before)


def count_moves(users: pd.DataFrame, previous: PreviousSegments | None) -> pd.DataFrame:
    """Users by previous segment, segment and cause. It also counts those who `stayed`, are `new` or are `gone`."""
    rows = users[["previous_segment_id", "segment_id"]].astype("Int64")
    rows["cause"] = users["change_cause"].fillna("stayed")
    if previous and len(gone := previous.gone(pd.Index(users["user_id"]))):
        rows = pd.concat([rows, pd.DataFrame({"previous_segment_id": gone.astype("Int64"), "cause": "gone"})])
    return rows.groupby(list(rows), dropna=False).size().reset_index(name="users")


def _without_clashes(table: pd.DataFrame, reserved: Collection[str], prefix: str) -> pd.DataFrame:
    """Prefix the columns that have a `reserved` name until theirs is free. To SQL, letter case makes no difference."""
    taken = {name.lower() for name in (*reserved, *table.columns)}

    def free(name: str) -> str:
        return free(prefix + name) if name.lower() in taken else name

    return table.rename(columns={name: free(name) for name in table.columns if name.lower() in reserved})


def _readable(features: pd.DataFrame, scaler: Scaler) -> bool:
    pairs = zip(scaler.column, scaler.level, strict=True)
    return all(column in features and is_numeric_dtype(features[column]) == (not level) for column, level in pairs)
