"""DuckDB connections, and quoting for the places where SQL takes no bound value."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypeAlias

import duckdb

Connection: TypeAlias = duckdb.DuckDBPyConnection


def connect() -> Connection:
    """An in-memory database that works in UTC and downloads nothing."""
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    db.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
    return db


def has_rows(db: Connection, query: str) -> bool:
    return bool(db.execute(f"select 1 from ({query}) limit 1").fetchall())


def column(db: Connection, query: str) -> list[Any]:
    """The values of a query that has one column."""
    return [value for (value,) in db.execute(query).fetchall()]


def count(db: Connection, query: str) -> int:
    return int(column(db, f"select count(*) from ({query})")[0])


def name(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def names(identifiers: Iterable[str]) -> str:
    return ", ".join(map(name, identifiers))


def moment(time: datetime) -> str:
    return f"{literal(time.isoformat())}::timestamptz"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def one_of(texts: Iterable[str]) -> str:
    """The right side of an `in`. SQL text cannot hold a NUL character, though a value can."""
    return "(" + (", ".join(map(literal, texts)).replace("\0", "' || chr(0) || '") or "null") + ")"


def parquet_files(paths: list[str]) -> str:
    """A table expression over exactly these files, whatever characters their names hold."""
    exact = (literal("".join(f"[{sign}]" if sign in "*?[" else sign for sign in path)) for path in paths)
    return f"read_parquet([{', '.join(exact)}], union_by_name = true, hive_partitioning = false)"
