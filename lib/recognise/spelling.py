"""The order of day, month and year and the decimal mark, by ingest's own tests."""

from collections.abc import Mapping, Sequence

import duckdb
import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.ingest.date_order import check_order, shown_order
from nightmill.lib.ingest.decimal_mark import decimal_mark, mark_signs
from nightmill.lib.ingest.numbers import UNIT, define_numbers
from nightmill.lib.ingest.settings import DateOrder
from nightmill.lib.ingest.sheet import Refusal
from nightmill.lib.ingest.times import define_times, spell_times


def date_order(cells: Sequence[str]) -> tuple[DateOrder | None, str | None]:
    """The order that the dates show, or else a date that could be read in several."""
    with sql.connect() as db:
        define_times(db, "UTC")
        _stage(db, {"time": cells})
        dates = spell_times(db, "cells").get(0, [])
    if order := shown_order([dates]):
        return order, None
    try:
        check_order(dates, None)
    except Refusal:
        return None, dates[0].text
    return None, None


def doubtful_number(columns: Sequence[Sequence[str]], comma_signs: int) -> str | None:
    """A number such as 1,200, if nothing else in the rows shows the decimal mark."""
    if not columns:
        return None
    named = {f"number_{place}": cells for place, cells in enumerate(columns)}
    with sql.connect() as db:
        define_numbers(db)
        _stage(db, named)
        signs = mark_signs(db, "cells", [f"regexp_replace({name}, {sql.literal(UNIT)}, '\\1')" for name in named]).get(
            0
        )
    if signs and signs.doubtful:
        try:
            decimal_mark(signs, comma_signs, {})
        except Refusal:
            return signs.doubtful[1]
    return None


def _stage(db: duckdb.DuckDBPyConnection, columns: Mapping[str, Sequence[str]]) -> None:
    length = max(map(len, columns.values()))
    rows = pa.table(
        {name: pa.array([*cells, *[None] * (length - len(cells))], pa.string()) for name, cells in columns.items()}
    )
    db.from_arrow(rows).project("*, 0 as _delivery, row_number() over () as _line").create("cells")
