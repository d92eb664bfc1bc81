"""The data's "now": the time of its newest row, leaving aside rows whose date cannot be believed."""

from bisect import bisect_right
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import accumulate, pairwise

from nightmill.lib.core import sql

MINUTE, HOUR, DAY = 60_000_000, 3_600_000_000, 86_400_000_000
"""Times are microseconds since 1970 here."""
SLACK = DAY
"""Time zones and quiet nights explain this much, past the clock or past the row before."""
HANDFUL = 20
RECENT_HOURS = 1000
"""So many hours with rows show how long a log's pauses usually are."""
SHORTEST_LEAD = 15 * MINUTE


def day_of(moment: datetime) -> float:
    """Days since 1970."""
    return round(moment.timestamp() * 1e6) / DAY


def find_now(
    db: sql.Connection, tables: Iterable[str], entity: str | None = None, clock: datetime | None = None
) -> datetime | None:
    """For `tables` taken together, or None where they have no times. `entity` is the column that names machines."""
    wall, parts = round((clock or datetime.now(UTC)).timestamp() * 1e6), []
    for table in map(sql.name, tables):
        columns = db.sql(f"from {table}").columns
        if "time" in columns:
            owner = sql.name(entity) if entity and entity in columns else "null"
            parts.append(f"select epoch_us(time) as moment, {owner} as entity from {table} where time is not null")
    if not parts:
        return None
    rows = " union all ".join(parts)
    if entity:
        rows = f"from ({rows}) anti join ({_wrong_clocks(rows, wall)}) using (entity)"
    hours = db.sql(f"select max(moment), count(*) from ({rows}) group by moment // {HOUR} order by 1").fetchall()
    if not hours:
        return None
    newest = _newest([moment for moment, _ in hours], list(accumulate(count for _, count in hours)), wall)
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=newest)


def _newest(moments: list[int], totals: list[int], wall: int) -> int:
    """`moments` has the last time of each hour with rows, and `totals` the number of rows up to it."""
    due = bisect_right(moments, wall + SLACK)
    # Where most of a log lies ahead of the clock, the clock says nothing about it.
    if due and 2 * totals[due - 1] >= totals[-1]:
        moments, totals = moments[:due], totals[:due]
    for last, (moment, following) in enumerate(pairwise(moments)):
        gap, later = following - moment, totals[-1] - totals[last]
        if gap > SLACK and totals[last] >= max(HANDFUL, 4 * later):
            first = max(last - RECENT_HOURS, 0)
            if _are_outliers(later, gap, moments[first : last + 1], totals[last] - totals[first]):
                return moment
    return moments[-1]


def _are_outliers(later: int, gap: int, moments: list[int], rows: int) -> bool:
    """Whether the `later` rows are too few, after too long a `gap`, for a log that had `rows` over these `moments`."""
    pauses = sorted((end - start for start, end in pairwise(moments)), reverse=True) or [HOUR]
    # The longest one or two may be a holiday, or lead to another outlier.
    usual = pauses[min(len(pauses) // 20, 2)]
    rate = rows / sum(min(pause, usual) for pause in pauses)
    return gap > 3 * usual and later <= max(HANDFUL, rate * min(DAY / 2, gap / 20))


def _wrong_clocks(rows: str, wall: int) -> str:
    """A query for the machines that end later than most do, and not because they outlived the others.

    A survivor kept reporting. A machine whose clock was put forward by its lead has a hole of that length in its rows,
    or starts that much later than the others, or is ahead of the wall clock.
    """
    return f"""
        with spans as (
            select entity, min(moment) as first, max(moment) as last from ({rows}) group by entity
        ), leaders as (
            select entity, last, last - quantile_disc(last, 0.5) over () as lead,
                first - quantile_disc(first, 0.5) over () as delay
            from spans qualify lead > {SHORTEST_LEAD}
        ), intervals as (
            select entity, median(pause) filter (pause > 0) as step, max(pause) as longest
            from (
                select entity, moment - lag(moment) over (partition by entity order by moment) as pause
                from ({rows}) semi join leaders using (entity)
            )
            group by entity
        )
        select entity from leaders join intervals using (entity)
        where last > {wall + SHORTEST_LEAD}
            or least(abs(longest - step - lead), abs(delay - lead)) <= lead / 10 + step
    """
