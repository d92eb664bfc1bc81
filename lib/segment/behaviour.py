"""A row of features per user, from a connection that has the lake's tables. Each frame is indexed by sorted user id."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches

import duckdb
import pandas as pd

from nightmill.lib.errors import ConfigError
from nightmill.lib.segment.scaling import MOST_LEVELS

# Patterns for an event's `type`, in lower case.
TYPES = {
    "returns": "return(ed)?|refund(ed)?",
    "purchases": "purchased?|buy|bought|order(ed)?|sale|transaction",
    "looks": ".*(view|click|cart|basket|wish|impression|search|brows).*",
}
LONGEST_HINDSIGHT = timedelta(days=90)

# Of the typed events, only the most committed kind in the log counts: purchases, else plays and the like, else looks.
LINES = """
with known as (
    select user_id, item_id, time, order_id, price, coalesce(quantity, 1) as quantity, case
        when regexp_full_match(lower(type), $returns) or quantity < 0 then -1
        when regexp_full_match(lower(type), $purchases) then 2
        when regexp_full_match(lower(type), $looks) then 0
        when type is not null then 1
    end as kind
    from (from events union all by name
          select null::varchar as type, null::varchar as order_id, null::double as quantity, null::double as price)
    where user_id is not null and time <= $now::timestamptz
), lines as (
    select *, case
        when kind = -1 then -abs(quantity)
        when kind < (select max(coalesce(kind, 1)) from known) then 0
        else quantity
    end as units
    from known
)
"""

EVENTS = f"""{LINES}
select
    user_id,
    epoch($now::timestamptz - coalesce(max(time) filter (units > 0), max(time))) / 86400 as recency_days,
    count(distinct coalesce(order_id, timezone($zone, time)::date::varchar)) filter (units > 0) as frequency,
    -- Rounding hides the order in which threads happened to add.
    round(sum(units * price) filter (kind is distinct from 0), 4) as spend,
    round(sum(units), 4) as units,
    epoch($now::timestamptz - coalesce(min(time) filter (units > 0), min(time))) / 86400 as tenure_days,
    count(distinct item_id) filter (units > 0) as breadth
from lines group by user_id order by user_id
"""

RATED = """
with rated as (
    from (from ratings union all by name select null::timestamptz as time)
    where user_id is not null and coalesce(time <= $now::timestamptz, true)
)
"""

RATINGS = f"""{RATED}, popularity as (
    select item_id, sum(count(*)) over (order by count(*)) / sum(count(*)) over () as standing
    from rated group by item_id
)
select
    user_id,
    epoch($now::timestamptz - max(time)) / 86400 as recency_days,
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
class Hindsight:
    """Users' features at an earlier moment, and how many orders or ratings each of them added afterwards."""

    features: pd.DataFrame
    later: pd.Series


def behaviour(db: duckdb.DuckDBPyConnection, table: str, now: datetime | None, zone: str) -> pd.DataFrame:
    """Buying habits from `events` (units where nothing has a price), or activity and taste from `ratings`."""
    if table == "ratings":
        rows = _rows(db, RATINGS, now=now).astype(float)
        if "categories" in item_columns(db):
            rows = rows.join(_rows(db, TASTES, now=now, most=MOST_LEVELS))
        return rows.dropna(axis="columns", how="all")
    rows = _rows(db, EVENTS, now=now, zone=zone, **TYPES).astype(float)
    return rows.drop(columns="units" if rows["spend"].fillna(0).any() else "spend").fillna(0)


def hindsight(db: duckdb.DuckDBPyConnection, table: str, features: pd.DataFrame, zone: str) -> Hindsight | None:
    """Look back by a fifth of the history, or 90 days at most. `features` are today's, from `behaviour`."""
    if "recency_days" not in features:
        return None
    first, last = db.table(table).aggregate("min(time)::timestamp, max(time)::timestamp").fetchall()[0]
    earlier = behaviour(db, table, last.replace(tzinfo=UTC) - min(LONGEST_HINDSIGHT, (last - first) / 5), zone)
    count = "ratings" if table == "ratings" else "frequency"
    return None if earlier.empty else Hindsight(earlier, features[count].reindex(earlier.index) - earlier[count])


def user_columns(db: duckdb.DuckDBPyConnection, wanted: Sequence[str]) -> pd.DataFrame:
    """The named columns of `users`, in any letter case."""
    users = db.table("users")
    present = {column.lower(): column for column in users.columns if column != "user_id"}
    offer = f"its columns are {', '.join(present.values())}" if present else "it has nothing but user_id"
    if not wanted:
        raise ConfigError(f"With no events or ratings, segment.features must name columns of users; {offer}.")
    for name in wanted:
        if name.lower() not in present:
            near = get_close_matches(name.lower(), present, n=1)
            hint = f"did you mean '{present[near[0]]}'?" if near else f"{offer}."
            raise ConfigError(f"segment.features names '{name}', which is not a feature in users; {hint}")
    columns = list(dict.fromkeys(present[name.lower()] for name in wanted))
    return users.order("user_id").to_arrow_table().select(["user_id", *columns]).to_pandas().set_index("user_id")


def item_columns(db: duckdb.DuckDBPyConnection) -> list[str]:
    """Empty where there is no `items` table."""
    return db.table("items").columns if ("items",) in db.sql("show tables").fetchall() else []


def _rows(db: duckdb.DuckDBPyConnection, query: str, **values: object) -> pd.DataFrame:
    return db.sql(query, params=values).to_arrow_table().to_pandas().set_index("user_id")
