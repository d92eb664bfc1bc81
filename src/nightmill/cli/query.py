"""`nightmill query`: a result as CSV, JSON or a table."""

import json
import math
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import duckdb

from nightmill.cli.spreadsheet import write_csv
from nightmill.cli.terminal import output, table, text
from nightmill.flows.engine.project import load_project
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.progress import console
from nightmill.lib.store.query import connect_read_only, select

TABLE_ROWS = 200


def show_query(file: Path | None, sql: str, form: str, *, raw: bool) -> None:
    with connect_read_only(load_project(file).workspace, bounded=False) as db:
        result = select(db, sql)
        try:
            if form == "csv":
                write_csv(chain([result.columns], _rows(_as_text(result))), raw=raw)
            elif form == "json":
                _print_json(result)
            else:
                _print_table(result)
        except duckdb.Error as error:
            raise ConfigError(str(error)) from None


def _as_text(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    return result.project(", ".join(f"#{position}::varchar" for position in range(1, len(result.columns) + 1)))


def _rows(result: duckdb.DuckDBPyRelation) -> Iterator[tuple[Any, ...]]:
    """Fetches the first rows at once, so that a query which fails on them prints nothing."""
    rows = result.iter_rows(10_000)
    return chain(list(islice(rows, 1)), rows)


def _print_table(result: duckdb.DuckDBPyRelation) -> None:
    grid, rows = table(*result.columns), _rows(_as_text(result))
    for row in islice(rows, TABLE_ROWS):
        grid.add_row(*(text("" if cell is None else cell) for cell in row))
    output().print(grid)
    if next(rows, None):
        console.print(f"These are the first {TABLE_ROWS} rows. --format csv gives all.")


def _print_json(result: duckdb.DuckDBPyRelation) -> None:
    names, rows = _distinct(result.columns), _rows(result)
    print("[", end="")
    for position, row in enumerate(rows):
        record = _plain(dict(zip(names, row, strict=True)))
        print("," if position else "", json.dumps(record, default=str), sep="\n  ", end="")
    print("\n]")


def _distinct(columns: list[str]) -> list[str]:
    """A join can give a name twice, and an object would keep only the last."""
    names: list[str] = []
    for column in columns:
        spare = (f"{column}_{number}" for number in count(1))
        names.append(next(name for name in spare if name not in names + columns) if column in names else column)
    return names


def _plain(value: Any) -> Any:
    """JSON has no NaN, no decimals and no times."""
    match value:
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case float() | Decimal():
            return float(value) if math.isfinite(value) else None
        case date():
            return value.isoformat()
    return value
