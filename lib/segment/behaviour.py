"""Each user's behaviour, from a connection that has the lake's tables. Each frame is indexed by sorted user id."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.core.events import COUNTED, IS_GUEST, ORDER
from nightmill.lib.core.now import DAY
from nightmill.lib.segment.chosen import WIDTH, Chosen, PairSums
from nightmill.lib.segment.scaling import MOST_LEVELS

BATCH = 2_000_000
LONGEST_BACKTEST = timedelta(days=90)
BACKTEST_USERS = 20_000
"""In a larger shop, the backtest takes every second, third or n-th user, and no fewer than about so many."""
SAMPLED = "($every = 1 or (hash(user_id) >> 24)::bigint % $every = 0)"
"""DuckDB's hash tables go by the lowest bits, which must stay evenly spread."""

EVENTS = f"""{COUNTED}
select user_id, item_id, units, coalesce(amount, 0) as amount, (({ORDER} >> 1)::bigint % {WIDTH})::integer as "order",
    (epoch_us($now::timestamptz) - epoch_us(time)) / {DAY} as days_ago
from lines where {SAMPLED}
"""

RATED = f"""
with rated as not materialized (
    from (from ratings union all by name select null::timestamptz as time)
    where not {IS_GUEST} and coalesce(time <= $until::timestamptz, true) and {SAMPLED}
)
"""

LIKED = f"{RATED} select user_id, item_id, 1 as units from rated where rating >= (select avg(rating) from rated)"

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
TASTES = f"""{RATED}, usual as (
    select user_id, (sum(rating) + sum(sum(rating)) over () / sum(count(rating)) over ()) / (count(*) + 1) as usual
    from rated group by user_id
), liked as (
    select user_id, item_id, rating - usual as liking from rated join usual using (user_id)
), placed as (
    select item_id, unnest(categories) as category from items
), common as (
    select category from (select item_id, count(*) as ratings from rated group by item_id) join placed using (item_id)
    group by category order by sum(ratings) desc, category limit $most
), summed as (
    select user_id, category, round(sum(liking), 6) as liking
    from liked join (from placed semi join common using (category)) using (item_id) group by all
)
select user_id, first(category order by liking desc, category) as taste from summed where liking > 0 group by user_id
"""


@dataclass(frozen=True)
class Backtest:
    """Users' features at an earlier moment, and how many orders or ratings each of them added afterwards."""

    features: pd.DataFrame
    later: pd.Series


def behaviour(
    db: sql.Connection, table: str, now: datetime | None, zone: str, until: datetime | None = None, every: int = 1
) -> tuple[pd.DataFrame, Chosen | None]:
    """Buying behaviour from `events` (units where nothing has a price), or activity and taste from `ratings`.

    With `events`, it also gives the items that were bought. It looks at one in `every` so many users.
    """
    if table == "ratings":
        rows = _rows(db, RATINGS, now=now, until=until, every=every).astype(float)
        if "categories" in item_columns(db):
            rows = rows.join(_rows(db, TASTES, until=until, every=every, most=MOST_LEVELS))
        return rows.dropna(axis="columns", how="all"), None
    return _buying(_batches(db, EVENTS, now=now, until=until, every=every, zone=zone))


def liked_items(db: sql.Connection) -> Chosen:
    """Those that users rated at least average."""
    liked = Chosen()
    for _ in liked.read(_batches(db, LIKED, until=None, every=1)):
        pass
    return liked


def backtest(
    db: sql.Connection, table: str, features: pd.DataFrame, now: datetime | None, zone: str
) -> Backtest | None:
    """Look back by a fifth of the history, or 90 days at most. `features` are today's, from `behaviour`."""
    if now is None or features.empty or "recency_days" not in features:
        return None
    span = f"select min(time)::timestamp, least(max(time), $now::timestamptz)::timestamp from {table}"
    first, last = db.execute(span, {"now": now}).fetchall()[0]
    moment = last.replace(tzinfo=UTC) - min(LONGEST_BACKTEST, (last - first) / 5)
    earlier, _ = behaviour(db, table, moment, zone, until=moment, every=max(1, len(features) // BACKTEST_USERS))
    count = "ratings" if table == "ratings" else "frequency"
    return None if earlier.empty else Backtest(earlier, features[count].reindex(earlier.index) - earlier[count])


def item_columns(db: sql.Connection) -> list[str]:
    """Empty where there is no `items` table."""
    return db.table("items").columns if ("items",) in db.sql("show tables").fetchall() else []


def _buying(events: Iterator[pa.RecordBatch]) -> tuple[pd.DataFrame, Chosen]:
    """One pass over the rows of `EVENTS`."""
    bought, orders, sums, extremes = Chosen(), PairSums(), np.zeros((2, 0)), np.zeros((4, 0))
    for lines, users, count in bought.read(events):
        units, amount, order, ago = map(np.asarray, lines.columns[2:])
        placed, due = units > 0, np.where(ago >= 0, ago, np.nan)
        orders.add(count, users, order, units, where=placed)
        room = (0, 0), (0, count - sums.shape[1])
        sums = np.pad(sums, room) + [np.bincount(users, added, count) for added in (amount, units)]
        last, last_order, first, first_order = extremes = np.pad(extremes, room, constant_values=np.nan)
        np.fmin.at(last, users, due)
        np.fmin.at(last_order, users[placed], due[placed])
        np.fmax.at(first, users, ago)
        np.fmax.at(first_order, users[placed], ago[placed])
    (last, last_order, first, first_order), frequency = extremes, orders.counts()
    spend, units = sums.round(4)  # Rounding hides the order in which lines happened to come.
    figures = {
        "recency_days": np.where(frequency, last_order, last),
        "frequency": frequency,
        **({"spend": spend} if spend.any() else {"units": units}),
        "tenure_days": np.where(frequency, first_order, first).clip(min=0),
        "breadth": bought.taken.counts(),
    }
    rows = pd.DataFrame(figures, pd.Index(bought.users.ids.to_pandas(), name="user_id"), dtype=float)
    return rows.fillna(0).sort_index(), bought


def _rows(db: sql.Connection, query: str, **values: object) -> pd.DataFrame:
    return db.sql(query, params=values).to_arrow_table().to_pandas().set_index("user_id")


def _batches(db: sql.Connection, query: str, **values: object) -> Iterator[pa.RecordBatch]:
    yield from db.sql(query, params=values).to_arrow_reader(BATCH)
