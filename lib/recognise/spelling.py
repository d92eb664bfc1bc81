"""The order of day and month and the decimal mark, by ingest's own tests."""

from collections.abc import Sequence

import duckdb
import pyarrow as pa

from nightmill.lib.ingest.numbers import decimal_mark, define_numbers, mark_signs
from nightmill.lib.ingest.settings import DateOrder
from nightmill.lib.ingest.sheet import Refusal
from nightmill.lib.ingest.times import define_times, shown_order, spell_times
from nightmill.lib.store import sql


def date_order(cells: Sequence[str]) -> tuple[DateOrder | None, str | None]:
    """The order that the dates show, or else a date that could be read either way."""
    with sql.connect() as db:
        define_times(db, "UTC")
        _stage(db, "time", cells)
        signs = spell_times(db, "cells").get(0)
    if signs is None:
        return None, None
    order, example = shown_order([signs]), signs.doubtful or signs.dmy
    return order, example[1] if example and not order else None


def doubtful_number(cells: Sequence[str], delimiter: str | None) -> str | None:
    """A number such as 1,200, if none of the others shows the decimal mark."""
    with sql.connect() as db:
        define_numbers(db)
        _stage(db, "number", cells)
        signs = mark_signs(db, "cells", ["number"]).get(0)
    if signs and signs.doubtful:
        try:
            decimal_mark(signs, None, delimiter)
        except Refusal:
            return signs.doubtful[1]
    return None


def _stage(db: duckdb.DuckDBPyConnection, column: str, cells: Sequence[str]) -> None:
    rows = pa.table({column: pa.array(cells, pa.string())})
    db.from_arrow(rows).project("*, 0 as _delivery, row_number() over () as _line").create("cells")
