"""DuckDB connections, and quoting for the places where SQL takes no bound value."""

import shutil
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any, TypeAlias
from uuid import uuid4

import duckdb

Connection: TypeAlias = duckdb.DuckDBPyConnection

MEMORY = "1500MB"
MOST_THREADS = 8
"""Each thread needs over 100 MB of `MEMORY` that cannot spill."""
SPILL = ".spill-"

_spill_root: Path | None = None


def spill_under(root: Path) -> None:
    """Where this process's connections put what exceeds `MEMORY`. DuckDB makes each one's folder, and removes it."""
    global _spill_root
    _spill_root = root.absolute()


def remove_spills(root: Path) -> None:
    """Those that killed processes left."""
    for folder in root.glob(f"{SPILL}*"):
        shutil.rmtree(folder, ignore_errors=True)


def connect() -> Connection:
    """An in-memory database that works in UTC and downloads nothing. Without `spill_under` it writes no file."""
    db = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    db.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
    if _spill_root:
        threads = min(column(db, "select current_setting('threads')")[0], MOST_THREADS)
        folder = literal(str(_spill_root / f"{SPILL}{uuid4().hex}"))
        db.execute(f"set temp_directory = {folder}; set memory_limit = '{MEMORY}'; set threads = {threads}")
    return db


def has_rows(db: Connection, query: str) -> bool:
    return bool(db.execute(f"select 1 from ({query}) limit 1").fetchall())


def column(db: Connection, query: str) -> list[Any]:
    """The values of a query that has one column."""
    return [value for (value,) in db.execute(query).fetchall()]


def batches(db: Connection, rows: duckdb.DuckDBPyRelation, size: int) -> Any:
    """An Arrow reader. With the usual buffer, DuckDB's threads would mostly wait for it."""
    db.execute("set streaming_buffer_size = '64MB'")
    return rows.to_arrow_reader(size)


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
