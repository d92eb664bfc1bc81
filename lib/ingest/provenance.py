"""What `retract` needs beyond a table's rows. It lies in the table's folder, where Delta's readers pass it over.

Each row has a `_row`: its delivery's number in the upper 32 bits, and its line in the lower. `_claims` says which rows
a delivery brought again, as runs of `_row`, so an overlap costs a few bytes. `_former` holds the rows that an update or
a snapshot replaced. Both are written before the table's commit, and do no harm if that never comes.
"""

import uuid

import duckdb

from nightmill.lib.store import sql
from nightmill.lib.store.folder import Folder

CLAIMS, FORMER = "_claims", "_former"
LINE_BITS = 32


def keep_claims(db: duckdb.DuckDBPyConnection, table: Folder, pairs: str) -> None:
    """`pairs` is a query for the `_row` of an arriving row and, as `_of`, that of the row which it repeats."""
    runs = f"""
        select _by, min(_of) as _first, max(_of) as _last
        from (
            select _row >> {LINE_BITS} as _by, _of, _of - dense_rank() over (partition by _by order by _of) as _run
            from ({pairs})
        )
        group by _by, _run
    """
    _keep(db, table / CLAIMS, runs)


def keep_former(db: duckdb.DuckDBPyConnection, table: Folder, rows: str) -> None:
    _keep(db, table / FORMER, rows)


def claims(table: Folder) -> str:
    """A query for `_by`, a delivery, and the `_first` and `_last` row of a run that it repeated."""
    return _stored(table / CLAIMS) or "select 0 as _by, 0 as _first, 0 as _last where false"


def former(table: Folder) -> str:
    """A query for the replaced rows. One may be there twice."""
    return _stored(table / FORMER) or "select 0 as _row where false"


def _keep(db: duckdb.DuckDBPyConnection, folder: Folder, rows: str) -> None:
    if db.execute(f"from ({rows}) limit 1").fetchall():
        with folder.replacing(f"{uuid.uuid4().hex}.parquet") as draft:
            db.sql(rows).write_parquet(str(draft), compression="zstd")


def _stored(folder: Folder) -> str | None:
    files = [str(file) for file in folder.fetch().glob("[!.]*.parquet")]
    return f"from {sql.parquet_files(files)}" if files else None
