"""DuckDB connections, and quoting for the places where SQL takes no bound value."""

from collections.abc import Iterable
from datetime import datetime

import duckdb


def connect() -> duckdb.DuckDBPyConnection:
    """An in-memory database that works in UTC and downloads nothing."""
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    db.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
    return db


def has_rows(db: duckdb.DuckDBPyConnection, query: str) -> bool:
    return bool(db.execute(f"select 1 from ({query}) limit 1").fetchall())


def name(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def names(identifiers: Iterable[str]) -> str:
    return ", ".join(map(name, identifiers))


def moment(time: datetime) -> str:
    return f"{literal(time.isoformat())}::timestamptz"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def parquet_files(paths: list[str]) -> str:
    """A table expression over exactly these files, whatever characters their names hold."""
    exact = (literal("".join(f"[{sign}]" if sign in "*?[" else sign for sign in path)) for path in paths)
    return f"read_parquet([{', '.join(exact)}], union_by_name = true, hive_partitioning = false)"
