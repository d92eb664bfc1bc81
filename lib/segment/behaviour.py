"""Each user's behaviour, from a connection that has the lake's tables. Each frame is indexed by sorted user id."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import duckdb
import pandas as pd

from nightmill.lib.core.events import COUNTED, IS_GUEST, ORDER
from nightmill.lib.segment.scaling import MOST_LEVELS

LONGEST_BACKTEST = timedelta(days=90)

EVENTS = f"""{COUNTED}
select
    user_id,
    epoch($now::timestamptz - coalesce(
        max(time) filter (units > 0 and time <= $now::timestamptz),
        if(bool_or(units > 0), null, max(time) filter (time <= $now::timestamptz)),
        $now::timestamptz
    )) / 86400 as recency_days,
    count(distinct {ORDER}) filter (units > 0) as frequency,
    -- Rounding hides the order in which threads happened to add.
    round(sum(amount), 4) as spend,
    round(sum(units), 4) as units,
    greatest(epoch($now::timestamptz - coalesce(min(time) filter (units > 0), min(time))) / 86400, 0) as tenure_days,
    count(distinct item_id) filter (units > 0) as breadth
from lines group by user_id order by user_id
"""

RATED = f"""
with rated as (
    from (from ratings union all by name select null::timestamptz as time)
    where not {IS_GUEST} and coalesce(time <= $until::timestamptz, true)
)
"""

RATINGS = f"""{RATED}, popularity as (
    select item_id, sum(count(*)) over (order by count(*)) / sum(count(*)) over () as standing
    from rated group by item_id
)
select
    user_id,
    epoch($now::timestamptz - coalesce(
        max(time) filter (time <= $now::timestamptz), max($now::timestamptz) filter (time is not null)
    )) / 86400 as recency_days,
    count(*) as ratings,
    round(avg(rating), 6) as mean_rating,
    round(avg(standing), 6) as mainstream
from rated join popularity using (item_id)
group by user_id order by user_id
"""

# A user's usual rating includes one imagined average rating, so that a single high rating shows a liking.
TASTES = f"""{RATED}, liked as (
    select user_id, item_id,
        rating - (sum(rating) over own + (select avg(rating) from rated)) / (count(*) over own + 1) as liking
    from rated window own as (partition by user_id)
), placed as (
    from liked join (select item_id, unnest(categories) as category from items) using (item_id)
), common as (
    select category from placed group by category order by count(*) desc, category limit $most
), summed as (
    select user_id, category, round(sum(liking), 6) as liking from placed semi join common using (category) group by all
)
select user_id, first(category order by liking desc, category) as taste from summed where liking > 0 group by user_id
"""


@dataclass(frozen=True)
class Backtest:
    """Users' features at an earlier moment, and how many orders or ratings each of them added afterwards."""

    features: pd.DataFrame
    later: pd.Series


def behaviour(
    db: duckdb.DuckDBPyConnection, table: str, now: datetime | None, zone: str, until: datetime | None = None
) -> pd.DataFrame:
    """Buying behaviour from `events` (units where nothing has a price), or activity and taste from `ratings`."""
    if table == "ratings":
        rows = _rows(db, RATINGS, now=now, until=until).astype(float)
        if "categories" in item_columns(db):
            rows = rows.join(_rows(db, TASTES, until=until, most=MOST_LEVELS))
        return rows.dropna(axis="columns", how="all")
    rows = _rows(db, EVENTS, now=now, until=until, zone=zone).astype(float)
    return rows.drop(columns="units" if rows["spend"].fillna(0).any() else "spend").fillna(0)


def backtest(
    db: duckdb.DuckDBPyConnection, table: str, features: pd.DataFrame, now: datetime | None, zone: str
) -> Backtest | None:
    """Look back by a fifth of the history, or 90 days at most. `features` are today's, from `behaviour`."""
    if now is None or features.empty or "recency_days" not in features:
        return None
    span = f"select min(time)::timestamp, least(max(time), $now::timestamptz)::timestamp from {table}"
    first, last = db.execute(span, {"now": now}).fetchall()[0]
    moment = last.replace(tzinfo=UTC) - min(LONGEST_BACKTEST, (last - first) / 5)
    earlier = behaviour(db, table, moment, zone, until=moment)
    count = "ratings" if table == "ratings" else "frequency"
    return None if earlier.empty else Backtest(earlier, features[count].reindex(earlier.index) - earlier[count])


def item_columns(db: duckdb.DuckDBPyConnection) -> list[str]:
    """Empty where there is no `items` table."""
    return db.table("items").columns if ("items",) in db.sql("show tables").fetchall() else []


def _rows(db: duckdb.DuckDBPyConnection, query: str, **values: object) -> pd.DataFrame:
    return db.sql(query, params=values).to_arrow_table().to_pandas().set_index("user_id")
