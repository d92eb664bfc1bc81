"""Whether a new file and the earlier rows of a log are exports of the same rows, or have some in common by chance.

Two exports of one log agree on nearly all rows of the time that they share. Two stores that sell the same few things
also have equal rows, but seldom equally often: with Poisson counts, at most 37% of the distinct rows agree.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import duckdb
import numpy as np
from numpy.typing import NDArray

from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.pairing import Comparison
from nightmill.lib.store import sql

Verdict = Literal["overlap", "separate", "unclear"]

SURELY_SAME, SURELY_CHANCE = 0.75, 0.45
"""Shares of the distinct rows that agree. With fewer than `FEW_ROWS`, half decides."""
FEW_ROWS = 20
RESTATED = 0.8
COINCIDENCE = 1e-6
PLACE = re.compile(
    r"(^|_)(store|shop|branch|outlet|location|site|till|register|terminal|pos|kiosk|warehouse|channel"
    r"|filiale|laden|kasse|magasin|boutique|tienda|sucursal|negozio|loja|winkel)_?(id|no|nr|number|code|name)?$"
)


@dataclass(frozen=True)
class Evidence:
    """About one log, over the time that it shares with the new file."""

    agreeing: int
    """Distinct rows that both sides have equally often."""
    comparable: int
    """Distinct rows of the side with fewer, day by day."""
    common: int
    contained: bool
    """Whether on each day one side has all the rows of the other."""
    twins: int
    """Rows that repeat another of their own side."""
    old: int
    new: int

    def verdict(self, timed: bool, same_file: bool, other_place: bool) -> Verdict:
        share = self.agreeing / max(self.comparable, 1)
        few = self.comparable < FEW_ROWS
        if share >= (0.5 if few else SURELY_SAME) and not (other_place and (few or share < 1)):
            return "overlap"
        if other_place or not self.common:
            return "separate"
        if self.contained and timed:
            return "overlap" if same_file or share >= 0.5 else "unclear"
        if timed:
            return "unclear" if share > SURELY_CHANCE and not few else "separate"
        # By chance, rows recur within a file about as often as between two.
        beyond_chance = self.common >= 10 * (self.twins + 1) or (share > SURELY_CHANCE and not few)
        return "unclear" if beyond_chance or (self.contained and same_file and self.new >= self.old) else "separate"


def other_place(file: IngestedFile, others: Collection[IngestedFile]) -> bool:
    """Whether a column such as `store` has one value in the file, and another in each of the others."""
    places = {name: value for name, value in file.dialect.constants.items() if PLACE.search(name)}
    return all(any(one.dialect.constants.get(name, value) != value for name, value in places.items()) for one in others)


def weigh(db: duckdb.DuckDBPyConnection, comparison: Comparison) -> dict[int, Evidence]:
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
            _log, sum(agreeing), sum(least(old_kinds, new_kinds)), sum(common), bool_and(common = least(old, new)),
            sum(old + new - old_kinds - new_kinds), sum(old), sum(new)
        from days semi join pairs using (_log) group by _log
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
    """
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
        select _new, _old from sure semi join baskets using (_log, basket)
    """


def shared_run(old: NDArray[np.uint64], new: NDArray[np.uint64]) -> tuple[slice, slice] | None:
    """Where one sequence of rows goes on in the other, or holds it, unless chance would explain that."""
    old_start, forward = _run(old, new)
    new_start, backward = _run(new, old)
    places = (
        (slice(old_start, old_start + forward), slice(0, forward))
        if forward >= backward
        else (slice(0, backward), slice(new_start, new_start + backward))
    )
    values, counts = np.unique(np.concatenate([old, new]), return_counts=True)
    elsewhere = counts[np.searchsorted(values, new[places[1]])] - 2
    chances = np.maximum(elsewhere, 1 / counts.sum()) / counts.sum()
    return places if np.log(chances).sum() < np.log(COINCIDENCE) else None


def _run(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> tuple[int, int]:
    """The earliest place in `first` from which `second` repeats it to the end of either, and the number of rows."""
    text, other = first.tobytes(), memoryview(second.tobytes())
    for start in np.flatnonzero(first == second[0]).tolist():
        length = min(len(first) - start, len(second))
        if text.startswith(other[: length * first.itemsize], start * first.itemsize):
            return start, length
    return 0, 0
