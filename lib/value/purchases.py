"""Each customer's purchases, from a connection that has `events`. A purchase is all that they ordered on one day."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill.lib.core import sql
from nightmill.lib.core.events import COUNTED, LOCAL_DAY, ORDER

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
YEAR, SEASON = 365, 100
SHORTEST_GAP = 14
"""Days without any order, beyond which an export is missing or the shop was closed."""

# Money that goes back counts on its own day, also where it has the id of an earlier order.
DAYS = f"""
create or replace temporary table _days as {COUNTED}, orders as (
    select user_id, units > 0 as placed, min(time) as time, sum(amount) as amount, count(*) as lines,
        sum(ln(1 + abs(units))) as units, sum(ln(nullif(abs(amount / nullif(units, 0)), 0))) as prices
    from lines where units > 0 or amount <> 0
    group by user_id, placed, if(units > 0, {ORDER}, hash(time))
)
select
    user_id,
    epoch(coalesce(min(time) filter (placed), min(time))) / 86400 as day,
    count(*) filter (placed) as orders,
    -- Rounding hides the order in which threads happened to add.
    round(coalesce(sum(amount), 0), 4) as spend,
    coalesce(sum(lines) filter (placed), 0) as lines,
    round(coalesce(sum(units) filter (placed), 0), 4) as log_units,
    round(coalesce(sum(prices) filter (placed), 0), 4) as log_prices
from orders group by user_id, {LOCAL_DAY}
"""


@dataclass(frozen=True)
class Purchases:
    """The arrays after `starts` have an entry per customer and day, in that order. A day of returns has no orders."""

    users: pd.Index
    starts: Ints
    """Where each customer's entries begin, and where the last customer's end."""
    day: Floats
    """Days since 1970."""
    orders: NDArray[np.float32]
    spend: Floats
    lines: NDArray[np.float32]
    log_units: NDArray[np.float32]
    log_prices: NDArray[np.float32]
    """Summed over the lines, like `log_units`."""

    @cached_property
    def open_days(self) -> NDArray[np.int32]:
        """The days with an order, sorted."""
        return np.sort(pd.unique(np.floor(self.day[self.orders > 0]).astype(np.int32)))

    @cached_property
    def gaps(self) -> Floats:
        """(gaps, 2): the first and last day of each stretch without orders that is far longer than the shop's usual."""
        days = self.open_days
        pauses = np.diff(days)
        if not len(pauses):
            return np.empty((0, 2))
        long = np.flatnonzero(pauses > max(SHORTEST_GAP, 10 * np.quantile(pauses, 0.9, method="lower")))
        return np.column_stack([days[long] + 1.0, days[long + 1]])


def open_share(gaps: Floats, now: float, horizon: int) -> float:
    """Of the coming days, those on which the shop was not closed a year earlier.

    A gap is a closure if it lasted a season, or came two years running. Any other is taken for a missing export.
    """
    lengths = gaps[:, 1] - gaps[:, 0]
    year_ago = now - YEAR + np.arange(horizon) % YEAR + 0.5

    def within(days: Floats, among: Floats) -> NDArray[np.bool_]:
        return np.asarray(((days[:, None] > among[:, 0]) & (days[:, None] < among[:, 1])).any(axis=1))

    gaps, seasons = gaps[lengths < YEAR], gaps[(lengths > SEASON) & (lengths < YEAR)]
    closed = within(year_ago, seasons) | (within(year_ago, gaps) & within(year_ago - YEAR, gaps))
    return float(max(1 - closed.mean(), 0.01))


def read_purchases(db: sql.Connection, now: datetime, zone: str) -> Purchases:
    db.execute(DAYS, {"until": now, "zone": zone})
    users = db.sql("select user_id, count(*) as days from _days group by all order by 1").to_arrow_table()
    starts = np.concatenate([[0], np.cumsum(users["days"].to_numpy())]).astype(np.int64)
    columns = "day, spend, columns('^(orders|lines|log_.*)$')::float"
    # Fetching all at once would hold the rows twice.
    with db.sql(f"select {columns} from _days order by user_id, day").to_arrow_reader() as batches:
        arrays, end = {field.name: np.empty(starts[-1], field.type.to_pandas_dtype()) for field in batches.schema}, 0
        for batch in batches:
            start, end = end, end + len(batch)
            for name, array in arrays.items():
                array[start:end] = batch[name]
    db.execute("drop table _days")
    return Purchases(pd.Index(users["user_id"].to_pandas(), name="user_id"), starts, **arrays)


def without_gaps(days: Floats, gaps: Floats) -> Floats:
    """The same moments by a clock that stands still during `gaps`, so that a missing month makes nobody look lapsed."""
    if not len(gaps):
        return days
    lost = np.concatenate([[0], np.cumsum(gaps[:, 1] - gaps[:, 0])])
    return np.asarray(days - np.interp(days, gaps.ravel(), np.column_stack([lost[:-1], lost[1:]]).ravel()))
