"""Overlaps that only the order of the rows shows: one file starts with the very rows that another ends with."""

from collections.abc import Collection

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nightmill.lib.core import sql
from nightmill.lib.ingest.pairing import Comparison
from nightmill.lib.store.lake_writer import integers

COINCIDENCE = 1e-6
Contents = NDArray[np.uint64]
"""A hash for each row."""


def pair_by_order(db: duckdb.DuckDBPyConnection, comparison: Comparison, logs: Collection[int]) -> list[int]:
    """Returns the logs that share a run of rows with the new file. Those rows go from `pairs` to `certain`."""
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
