"""What each segment brings in, and what it buys. `users` has `user_id` and `segment_id`."""

import duckdb
import pandas as pd

from nightmill.lib.segment.behaviour import COUNTED, RATED, item_columns

ITEMS_PER_SEGMENT = 10

TAKEN = {
    "events": f"{COUNTED} select user_id, item_id from lines group by all having sum(units) > 0",
    "ratings": f"{RATED} select distinct user_id, item_id from rated where rating >= (select avg(rating) from rated)",
}

# Lift compares shares of all that was taken, not of members, or busy segments would have every item as typical.
# Takers × log lift is the item's part in the divergence of the segment's purchases from everyone's.
TYPICAL = """
with counted as (
    select segment_id, item_id, count(*) as users from ({taken}) join members using (user_id) group by all
), lifted as (
    select *, users / sum(users) over (partition by segment_id)
        / (sum(users) over (partition by item_id) / sum(users) over ()) as lift
    from counted
)
select
    segment_id,
    row_number() over (partition by segment_id order by users * ln(lift) desc, item_id) as rank,
    item_id, title, users, users / size as share, lift
from lifted
join (select segment_id, count(*) as size from members group by all) using (segment_id)
left join ({titles}) using (item_id)
where users > 1 and lift > 1
qualify rank <= $most
order by segment_id, rank
"""


def revenue_shares(users: pd.DataFrame, spend: pd.Series) -> pd.Series:
    """By segment id, the share of all members' spend after returns. NaN unless that is positive in all."""
    revenue = spend.reindex(users["user_id"]).groupby(users["segment_id"].to_numpy()).sum()
    return (revenue / (revenue.sum() if revenue.sum() > 0 else float("nan"))).rename("revenue_share")


def typical_items(db: duckdb.DuckDBPyConnection, log: str, users: pd.DataFrame) -> pd.DataFrame:
    """The items that set each segment apart: bought and kept in `events`, or rated at least average in `ratings`."""
    titled = "title" in item_columns(db)
    titles = "select item_id, title from items" if titled else "select null::varchar as item_id, null::varchar as title"
    db.register("members", users[["user_id", "segment_id"]])
    values = {"until": None, "most": ITEMS_PER_SEGMENT}
    return db.sql(TYPICAL.format(taken=TAKEN[log], titles=titles), params=values).to_arrow_table().to_pandas()
