"""Putting order lines in time order, a block at a time. DuckDB's own sort is far slower once it spills."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nightmill.lib.core import sql
from nightmill.lib.detect.run.keys import DAY_SECONDS
from nightmill.lib.detect.run.spool import Spool

BLOCK_LINES, READ_LINES = 100_000, 500_000
DAY_MICROS, NO_TIME = DAY_SECONDS * 10**6, np.iinfo(np.int64).max


def block_edges(db: sql.Connection, since: int | None, cut: int | None) -> NDArray[np.int64]:
    """Microseconds that part the lines from the day `since` into blocks. The start of the day `cut` is among them.

    Each day's lines are taken to be spread evenly over it.
    """
    counted = db.sql(f"select day, rows from _days {f'where day >= {since}' if since else ''} order by day").fetchall()
    days, counts = np.array(counted, np.int64).reshape(-1, 2).T
    ends, firsts = counts.cumsum(), np.arange(BLOCK_LINES, counts.sum(), BLOCK_LINES)
    own = ends.searchsorted(firsts, "right")
    edges = days[own] * DAY_MICROS + ((1 - (ends[own] - firsts) / counts[own]) * DAY_MICROS).astype(np.int64)
    return np.unique(np.append(edges, cut * DAY_MICROS) if cut else edges)


def in_blocks(
    lines: pa.RecordBatchReader, edges: NDArray[np.int64], scratch: Path, advance: Callable[[float], None]
) -> Iterator[Callable[[], pa.Table]]:
    """For each block, one at least, a function that fetches and sorts it. Lines without a time come last."""
    spool, starts = Spool(scratch), []
    for batch in lines:
        table = pa.Table.from_batches([batch])
        blocks = edges.searchsorted(micros_of(table), "right")
        spool.append(table if (np.diff(blocks) >= 0).all() else table.take(np.argsort(blocks, kind="stable")))
        starts.append(np.append(0, np.bincount(blocks, minlength=len(edges) + 1).cumsum()))
        advance(len(table))
    if not starts:
        return iter([lines.schema.empty_table])
    filled = np.flatnonzero(np.diff(starts).sum(axis=0))
    return (partial(_sorted_block, spool, starts, int(number)) for number in filled)


def micros_of(lines: pa.Table) -> NDArray[np.int64]:
    return np.asarray(pc.fill_null(lines["time"].cast(pa.int64()), NO_TIME))


def _sorted_block(spool: Spool, starts: Sequence[NDArray[np.intp]], number: int) -> pa.Table:
    spans = {part: slice(*own[number : number + 2].tolist()) for part, own in enumerate(starts)}
    parts = [spool.block(part)[span] for part, span in spans.items() if span.stop > span.start]
    return pa.concat_tables(parts).combine_chunks().sort_by([(name, "ascending") for name in ("time", "_key", "label")])
