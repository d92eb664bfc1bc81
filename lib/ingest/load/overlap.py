"""Whether a new file and the earlier rows of a log are exports of the same rows, or have some in common by chance.

A log is a group of files that were found to overlap, such as the daily exports of one shop's last week.
Two exports of one log agree on nearly all rows of the time that they share. Two stores that sell the same few things
also have equal rows, but seldom equally often: with Poisson counts, at most 37% of the distinct rows agree.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nightmill.lib.core import sql
from nightmill.lib.ingest.ledger import STEPS, IngestedFile
from nightmill.lib.ingest.load.pairing import Comparison, Rule
from nightmill.lib.ingest.tables import EVENTS
from nightmill.lib.store.lake_writer import integers

Verdict = Literal["overlap", "separate", "unclear"]
BY_CHANCE, BY_OVERLAP = 0.37, 0.75
"""The shares of the distinct rows that agree, at most and at least."""
FEW_ROWS = 20
RESTATED = 0.8
PLACE = re.compile(
    r"(^|_)(store|shop|branch|outlet|location|site|till|register|terminal|pos|kiosk|warehouse|channel"
    r"|filiale|laden|kasse|magasin|boutique|tienda|sucursal|negozio|loja|winkel)_?(id|no|nr|number|code|name)?$"
)
MIN_TIMES = 3
BARE_ITEM = "ltrim(item_id, '0')"
COINCIDENCE = 1e-6
Contents = NDArray[np.uint64]
"""A hash for each row."""


@dataclass(frozen=True)
class Evidence:
    """About one log, over the time that it shares with the new file."""

    agreeing: int
    """Distinct rows that both sides have equally often."""
    comparable: int
    """Distinct rows of the side with fewer, day by day."""
    common: int
    """Rows that surely pair."""
    paired: int
    """With the weak pairs."""
    possible: int
    """Rows of the side with fewer, day by day."""
    twins: int
    """Rows that repeat another of their own side."""
    old: int
    new: int

    @property
    def is_overwhelming(self) -> bool:
        """Enough to outweigh a column that names another store, which is judged from the first rows alone."""
        return self.comparable >= FEW_ROWS and self.agreeing >= 0.98 * self.comparable

    def verdict(self, comparison: Comparison, same_file: bool) -> Verdict:
        share, few = self.agreeing / max(self.comparable, 1), self.comparable < FEW_ROWS
        if not self.common:
            return "separate"
        if share >= BY_OVERLAP and not few:
            return "overlap"
        contained, dates = self.paired == self.possible, comparison.timed and comparison.precision == "day"
        if share >= 0.5 and few and not dates and not self.twins:
            return "overlap"
        telling = same_file or self.agreeing > 2 or self.old == self.new or (comparison.timed and not dates)
        if share >= 0.5 and contained and telling:
            return "overlap"
        if self.common == self.possible and comparison.timed:
            return "overlap" if same_file else "unclear"
        # Chance adds up to three standard deviations to the share.
        if share > BY_CHANCE + 3 * sqrt(BY_CHANCE * (1 - BY_CHANCE) / max(self.comparable, 1)):
            return "unclear"
        # Without times, rows recur by chance within a file about as often as between two.
        grown = same_file and self.common == self.old
        return "unclear" if not comparison.timed and (grown or self.common >= 10 * (self.twins + 1)) else "separate"


def other_place(file: IngestedFile, others: Collection[IngestedFile]) -> bool:
    """Whether a column such as `store` has one value in the file, and another in each of the others."""
    places = {name: value for name, value in file.dialect.constants.items() if PLACE.search(name)}
    return all(any(one.dialect.constants.get(name, value) != value for name, value in places.items()) for one in others)


def weigh(db: sql.Connection, comparison: Comparison) -> dict[int, Evidence]:
    """By log, for those with pairs. An old row counts as the new row that it is surely paired with."""
    day = "epoch_us(time) // 86400000000" if comparison.timed else "0"
    described = f"select _log, _id, {day} as day, hash({sql.names(comparison.columns)}) as content"
    found = db.execute(f"""
        with sure as (from pairs where not _weak), sides as (
            select _log, day, content, (_old is not null)::int as old, 1 as new
            from ({described} from new_rows) left join (select _log, _new as _id, _old from sure) using (_log, _id)
            union all
            select _log, day, content, 1, 0 from ({described} from old_rows) anti join sure on _old = _id
        ), counts as (
            select _log, day, sum(old) as old, sum(new) as new from sides group by _log, day, content
        ), days as (
            select
                _log, count_if(old = new) as agreeing, count_if(old > 0) as old_kinds, count_if(new > 0) as new_kinds,
                sum(least(old, new)) as common, sum(old) as old, sum(new) as new
            from counts group by _log, day
        )
        select
            _log, sum(agreeing), sum(least(old_kinds, new_kinds)), sum(common), any_value(paired),
            sum(least(old, new)), sum(old + new - old_kinds - new_kinds), sum(old), sum(new)
        from days join (select _log, count(*) as paired from pairs group by all) using (_log) group by _log
    """).fetchall()
    return {log: Evidence(*figures) for log, *figures in found}


def restated_pairs(logs: str) -> str:
    """A query for the pairs of overlapping logs. Weak ones count where the file has nearly all of the old rows."""
    return f"""
        from pairs
        join (select _log, count(*) as _paired from pairs group by all) using (_log)
        join (select _log, count(*) as _held from old_rows group by all) using (_log)
        select _new, _old where _log in {logs} and (not _weak or _paired >= {RESTATED} * _held)
    """


def basket_pairs(comparison: Comparison, logs: str) -> str:
    """A query for the pairs in baskets that the new file repeats, and does not just go on with.

    A basket with a time of day is judged by itself. Those with only a date meet by chance, and are judged together.
    Without order ids a customer may just have bought the same again that day, so they must also be more than a few.
    """
    sizes = (f"(select count(*) from {side} where {side}._log = baskets._log)" for side in ("new", "old"))
    by_customer_day = (
        comparison.precision == "day" and comparison.schema is EVENTS and "order_id" not in comparison.columns
    )
    enough = f"qualify 5 * sum(paired) over (partition by _log) >= least({', '.join(sizes)})" if by_customer_day else ""
    by_itself = "true" if comparison.precision != "day" else "false"
    return f"""
        with new as (select _log, _id as _new, {comparison.basket} as basket from new_rows where _log in {logs}),
        old as (select _log, _id as _old, {comparison.basket} as basket from old_rows where _log in {logs}),
        sure as (
            from pairs join new using (_log, _new) join old using (_log, _old, basket) where not _weak
        ), baskets as (
            select _log, basket, coalesce(paired, 0) as paired, least(new_lines, old_lines) as lines
            from (select _log, basket, count(*) as new_lines from new group by all)
            join (select _log, basket, count(*) as old_lines from old group by all) using (_log, basket)
            left join (select _log, basket, count(*) as paired from sure group by all) using (_log, basket)
            qualify 2 * paired >= lines
                and ({by_itself} or 2 * sum(paired) over (partition by _log) >= sum(lines) over (partition by _log))
        )
        select _new, _old from sure semi join (from baskets {enough}) using (_log, basket)
    """


def rewrite_rules(comparison: Comparison) -> Iterator[Rule]:
    """For a second export whose rows were rounded or revised. Nearly all then have a counterpart at the same time."""
    if not comparison.timed:
        return
    moments = [comparison.time(max(comparison.precision, "second", key=STEPS.__getitem__))]
    moments += ["(epoch_us(time) + 500000) // 1000000"] if "microsecond" in comparison.precisions else []
    for moment in moments:
        if comparison.schema.has_readings:
            yield Rule(list(map(sql.name, comparison.names)), nullable=True, moment=moment)
        elif comparison.schema is EVENTS and comparison.precision != "day":
            one_customer = "coalesce(ltrim(new.user_id, '0') = ltrim(old.user_id, '0'), true)"
            yield Rule([BARE_ITEM, comparison.direction], given=one_customer, moment=moment)


def rewritten_logs(db: sql.Connection, comparison: Comparison) -> list[int]:
    """Those in which the `pairs` of `rewrite_rules` take in nearly all rows."""
    times = "select pairs._log, count(distinct time) from pairs join old_rows on _old = _id group by all"
    spread = {log for log, count in db.execute(times).fetchall() if count >= MIN_TIMES}
    evidence = weigh(db, comparison) if spread else {}
    return [log for log in spread if evidence[log].agreeing >= BY_OVERLAP * evidence[log].comparable]


def judge_rewrite(
    comparison: Comparison, file: IngestedFile, others: Sequence[IngestedFile], declared: bool
) -> Verdict:
    """Two machines, or two stores' hourly figures, also have counterparts at all times."""
    if any(other.origin == file.origin for other in others) or (declared and not file.partition):
        return "overlap"
    if file.partition or other_place(file, others):
        return "separate"
    if comparison.schema.has_readings:
        return "unclear" if comparison.names else "separate"
    return "unclear" if STEPS[comparison.precision] < STEPS["minute"] else "separate"


def pair_by_order(db: sql.Connection, comparison: Comparison, logs: Collection[int]) -> list[int]:
    """The logs that end with the rows that the file starts with, or the reverse. Those go from `pairs` to `certain`."""
    if not logs:
        return []
    values = f"_log, _id, hash({sql.names(comparison.columns)}) as content, {comparison.basket} is not null as named"
    old, new = (
        db.sql(f"select {values} from {rows} where _log in {integers(logs)} order by _log, {order}").fetchnumpy()
        for rows, order in (("old_rows", "_rank, _line"), ("new_rows", "_line"))
    )
    found = []
    for log in logs:
        theirs, own = (slice(*np.searchsorted(side["_log"], [log, log + 1])) for side in (old, new))
        old_run, new_run = _shared_run(old["content"][theirs], new["content"][own])
        named = new["named"][own][new_run]
        if len(named) and (named.all() or _is_no_coincidence(old["content"][theirs], new["content"][own], new_run)):
            db.register("run", pa.table({"_new": new["_id"][own][new_run], "_old": old["_id"][theirs][old_run]}))
            db.execute(f"""
                delete from pairs
                where _log = {log} and (_new in (select _new from run) or _old in (select _old from run));
                insert into certain from run;
            """)
            found.append(log)
    return found


def _shared_run(old: Contents, new: Contents) -> tuple[slice, slice]:
    """Where one goes on in the other, or holds it."""
    (old_start, forward), (new_start, backward) = _run(old, new), _run(new, old)
    if forward >= backward:
        return slice(old_start, old_start + forward), slice(0, forward)
    return slice(0, backward), slice(new_start, new_start + backward)


def _run(first: Contents, second: Contents) -> tuple[int, int]:
    """The earliest place in `first` from which `second` repeats it to the end of either, and the number of rows."""
    text, other = first.tobytes(), memoryview(second.tobytes())
    for start in np.flatnonzero(first == second[0]).tolist():
        length = min(len(first) - start, len(second))
        if text.startswith(other[: length * first.itemsize], start * first.itemsize):
            return start, length
    return 0, 0


def _is_no_coincidence(old: Contents, new: Contents, run: slice) -> bool:
    """A row's chance is its share of all rows, without its two places in the run."""
    values, counts = np.unique(np.concatenate([old, new]), return_counts=True)
    elsewhere = counts[np.searchsorted(values, new[run])] - 2
    chances = np.maximum(elsewhere, 1 / counts.sum()) / counts.sum()
    return bool(np.log(chances).sum() < np.log(COINCIDENCE))
