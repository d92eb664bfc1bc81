"""Telling the two passes of the hour that repeats when clocks go back, by the order of a file's rows.

Local times in that hour are first read as its second pass. They stay there unless the file shows otherwise.
"""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from nightmill.lib.core import sql
from nightmill.lib.ingest.normalize.features import Column
from nightmill.lib.ingest.normalize.staging import Batch
from nightmill.lib.ingest.tables import MEASUREMENTS

DAY = 86400
WEEK = 7 * DAY
FIRST_SECOND = int(datetime(1900, 1, 1, tzinfo=UTC).timestamp())
"""Earlier times are rejected."""
AROUND_SECONDS = 3 * 3600
AROUND_LINES = 16
NEIGHBOURS = f"_line // {AROUND_LINES} + unnest([-1, 0, 1])"
MAX_MACHINE_COLUMNS = 8
JITTER = 0.25
"""Of the steps in a sorted file, the share that may go back; and how far, as a share of the step where clocks did."""


def split_repeated_hours(batch: Batch, columns: Sequence[Column], timezone: str, local: str) -> None:
    """Move the first pass's rows in `batch.typed`. `local` is a query for the `_delivery` and `_line` of local times.

    In a table of measurements, a machine has one row at a time. Elsewhere, rows of one time may well be one order.
    """
    readings = batch.schema is MEASUREMENTS
    machines = [one.name for one in columns if readings and one.kind in ("id", "text")][:MAX_MACHINE_COLUMNS]
    saved = {one.number: one.modified_ns / 1e9 for one in batch.files}
    moved = []
    for change, shift in _gather_rows(batch, machines, timezone, local):
        rows = batch.db.execute(f"""
            with repeated as (select _delivery, _line from repeated_rows where _change = {change})
            select
                * exclude (time), epoch(time) - {change} as clock, (_delivery, _line) in (from repeated) as repeated
            from rows_around where _delivery in (select _delivery from repeated) and (
                abs(epoch(time) - {change}) < {AROUND_SECONDS + shift}
                or _line // {AROUND_LINES} in (select {NEIGHBOURS} from repeated)
            )
            order by _delivery, _line
        """).df()
        # From here on it is the wall clock, which has the repeated hour once.
        rows["clock"] += shift * (rows.clock < 0)
        for number, file in rows.groupby("_delivery"):
            early = _first_pass(file, shift, readings=readings)
            # A file that was saved during the first pass has no row of the second.
            if -shift <= saved.get(number, -np.inf) - change < 0:
                early = file.index[file.repeated]
            moved.append(file.loc[early, ["_delivery", "_line"]].assign(_shift=shift))
    if any(map(len, moved)):
        batch.db.from_df(pd.concat(moved)).create(f"{batch.table}_first_pass")
        batch.db.execute(f"""
            alter view {batch.typed} rename to {batch.typed}_second_pass;
            create view {batch.typed} as
            select * exclude (_shift) replace (make_timestamptz(epoch_us(time) - coalesce(_shift, 0) * 1000000) as time)
            from {batch.typed}_second_pass left join {batch.table}_first_pass using (_delivery, _line);
        """)


def _gather_rows(batch: Batch, machines: Sequence[str], timezone: str, local: str) -> list[tuple[int, int]]:
    """Make `repeated_rows` and `rows_around`, for all years at once. Returns the changes that have such rows."""
    db, timed = batch.db, f"from {batch.typed} where _reason is null and time is not null"
    if not (changes := _changes(ZoneInfo(timezone), datetime.now(UTC).year + 2)):
        return []
    days = [
        {"_day": day, "_change": change, "_shift": shift}
        for change, shift in changes
        for day in range((change - AROUND_SECONDS - shift) // DAY, (change + AROUND_SECONDS + shift) // DAY + 1)
    ]
    db.register("changes", pa.Table.from_pylist(days))
    second = "(epoch_us(time) / 1e6)"  # `epoch` goes through the zone's calendar, which is slow.
    day = f"floor({second} / {DAY})::bigint"
    db.execute(f"""
        create or replace table repeated_rows as
        select _delivery, _line, _change, _shift
        from (select _delivery, _line, time, {day} as _day {timed}) join changes using (_day)
        where {second} >= _change and {second} < _change + _shift
    """)
    if not sql.has_rows(db, "from repeated_rows"):
        return []
    hashed = "".join(f", hash({sql.name(name)}) as machine_{n}" for n, name in enumerate(machines))
    db.execute(f"""
        create or replace table repeated_rows as
        select repeated_rows.* from ({local}) join repeated_rows using (_delivery, _line);
        create or replace table rows_around as
        select _delivery, _line, time {hashed} {timed} and (
            {day} in (select _day from changes) or _line // {AROUND_LINES} in (select {NEIGHBOURS} from repeated_rows)
        );
    """)
    return db.execute("select distinct _change, _shift from repeated_rows order by all").fetchall()


@cache
def _changes(zone: ZoneInfo, year: int) -> list[tuple[int, int]]:
    """Each second since 1970 at which clocks went back before that year, and by how many seconds."""

    def offset(second: int) -> int:
        moment = datetime.fromtimestamp(second, zone).utcoffset()
        return int(moment.total_seconds()) if moment else 0

    starts = range(FIRST_SECOND, int(datetime(year, 1, 1, tzinfo=UTC).timestamp()), WEEK)
    return [
        (start + bisect_left(range(start, start + WEEK), -after, key=lambda at: -offset(at)), before - after)
        for start, (before, after) in zip(starts, pairwise(map(offset, starts)), strict=False)
        if after < before
    ]


def _first_pass(rows: pd.DataFrame, shift: int, *, readings: bool) -> list[int]:
    """The index of the first pass's rows, among one file's rows in and around the repeated hour."""
    machines = [name for name in rows.columns if name.startswith("machine_")]
    rows = rows.assign(alone=0)
    choices = [["alone"], *([name] for name in machines), ["alone", *machines]]
    # A machine has a time once, and in the repeated hour twice.
    fitting = [names for names in choices if (rows.groupby([*names, "clock"]).cumcount() <= rows.repeated).all()]
    machine = min(fitting or choices, key=lambda names: _disorder(rows, names))
    steps = rows.groupby(machine).clock.diff()
    if (steps < 0).sum() > (steps > 0).sum():
        rows = rows[::-1]
    early: list[int] = []
    for _, series in rows.groupby(machine):
        clock, repeated = series.clock.to_numpy(), series.repeated.to_numpy(bool)
        back = (np.diff(clock) < 0) & ~(repeated[1:] & repeated[:-1])
        # A long step back elsewhere starts the rows of another machine, unless the file is in no order at all.
        starts = np.flatnonzero(back & (np.diff(clock) < -JITTER * shift)) + 1
        ordered = len(starts) <= JITTER * len(clock)
        for part in np.split(np.arange(len(clock)), starts if ordered else []):
            if repeated[part].any():
                found = _in_series(clock[part], repeated[part], shift, ordered=ordered, readings=readings)
                early += list(series.index[part[repeated[part]][found]])
    return early


def _disorder(rows: pd.DataFrame, names: list[str]) -> tuple[bool, int]:
    """Lowest for the columns that tell machines apart: few groups, in each of which time runs one way but once."""
    steps = rows.groupby(names).clock.diff()
    against = min((steps <= 0).sum(), (steps >= 0).sum())
    groups = int(steps.isna().sum())
    return len(names) > 1, groups + max(0, int(against) - groups)


def _in_series(
    clock: NDArray[np.float64], repeated: NDArray[np.bool_], shift: int, *, ordered: bool, readings: bool
) -> NDArray[np.bool_]:
    """For each repeated row of one machine, oldest first, whether it is of the first pass."""
    hour, before, after = clock[repeated], clock[~repeated & (clock < shift)], clock[~repeated & (clock >= shift)]
    back = -np.diff(hour)
    if ordered and back.max(initial=0) > 0 and (back > JITTER * back.max()).sum() == 1:
        jitter = -np.diff(clock[~repeated]).min(initial=0)
        if back.max() > 2 * jitter:
            return np.arange(len(hour)) <= back.argmax()
    # Rows that lead up to the hour without a gap, and end in it, were exported during its first pass.
    gaps = np.diff(np.unique(before)).tolist() + np.diff(np.unique(hour)).tolist()
    early = False
    if ordered and gaps and len(before) and not len(after):
        early = hour.min() - before.max() <= 1.5 * max(gaps) < hour.min() - before.max() + shift
    if not readings:
        return np.full(len(hour), early)
    # With one reading an hour, or rows sorted by the wall clock, times come twice as often and never go back.
    at_once = np.unique(clock[~repeated], return_counts=True)[1].max(initial=1)
    times = pd.Series(hour).groupby(hour)
    twice = times.transform("size").to_numpy() > at_once
    return np.where(twice, times.cumcount().to_numpy() < at_once, early)
