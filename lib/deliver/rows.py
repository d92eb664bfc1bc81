"""A Parquet file's rows in the few types that every destination has."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from nightmill.lib.core import sql

BATCH_ROWS = 20_000


@contextmanager
def plain_rows(file: Path, *, times_as_text: bool = False) -> Iterator[duckdb.DuckDBPyRelation]:
    """Whole numbers, finite doubles, booleans, UTC times, text, and JSON for what is nested."""
    with sql.connect() as db:
        rows = db.sql(f"from {sql.parquet_files([str(file)])}")
        columns = zip(map(sql.name, rows.columns), rows.types, strict=True)
        yield rows.project(", ".join(f"{_plain(name, kind.id, times_as_text)} as {name}" for name, kind in columns))


def _plain(column: str, kind: str, times_as_text: bool) -> str:
    if kind == "boolean":
        return column
    if kind.endswith(("int", "integer")):
        return f"{column}::bigint"
    if kind in ("float", "double", "decimal"):
        # By way of text, a float32 of 0.1 stays 0.1.
        number = f"{column}::varchar::double" if kind == "float" else f"{column}::double"
        return f"if(isfinite({column}), {number}, null)"
    if kind.startswith("timestamp"):
        return f"strftime({column}::timestamp, '%Y-%m-%dT%H:%M:%S.%fZ')" if times_as_text else f"{column}::timestamptz"
    if kind in ("list", "array", "struct", "map"):
        return f"to_json({column})"
    # PostgreSQL has no text with a NUL in it.
    return f"replace({column}::varchar, chr(0), chr(65533))"
