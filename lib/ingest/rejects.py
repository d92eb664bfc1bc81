"""The lake's `rejects` table, and the point at which bad rows get their whole file refused."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.core.masking import mask_quoted
from nightmill.lib.core.secrets import is_url
from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.lake_writer import append_rows, write_rows

TABLE = "rejects"
SCHEMA = pa.schema(
    {"table_name": pa.string(), "file": pa.string(), "line": pa.int64(), "reason": pa.string(), "raw": pa.string()}
)
TOLERATED_ROWS = 10
TOLERATED_SHARE = 0.05


def too_many(bad: int, rows: int) -> bool:
    return bad > max(TOLERATED_ROWS, TOLERATED_SHARE * rows) or 2 * bad > rows


def create_rejects(lake: Lake) -> int:
    """Make sure that the table exists, and return its version."""
    if (version := lake.version(TABLE)) is None:
        append_rows(lake, TABLE, SCHEMA.empty_table())
    return version or 0


def drop_rejects(lake: Lake, table: str, names: Collection[str]) -> None:
    """Those of the files with these names."""
    if names and lake.version(TABLE):
        with lake.opened(TABLE) as delta:
            delta.delete(f"table_name = {sql.literal(table)} and file in {sql.one_of(names)}")


def strip_rejects(db: sql.Connection, lake: Lake, table: str, read_again: Collection[str]) -> None:
    """Format 1 kept whole lines, and URLs as written. Files that are `read_again`, as URLs are, get new rejects."""
    if not (version := lake.version(TABLE)):
        return
    own = f"table_name = {sql.literal(table)}"
    rows = db.sql(lake.rows(db, TABLE, version)).filter(own).to_arrow_table().to_pylist()
    kept = [row for row in rows if row["file"] not in read_again and not is_url(row["file"])]
    stripped = [row | {"reason": mask_quoted(row["reason"]), "raw": ""} for row in kept]
    if rows:
        write_rows(lake, TABLE, pa.Table.from_pylist(stripped, SCHEMA), mode="overwrite", predicate=own)


def keep_rejects(db: sql.Connection, lake: Lake, table: str, typed: str, files: Sequence[IngestedFile]) -> None:
    """Add the bad rows of the view `typed`, apart from those that an earlier version of the same file left."""
    db.register("files", pa.Table.from_pylist([{"_delivery": file.number, "_file": file.name} for file in files]))
    rows = db.sql(
        f"""
        select ? as table_name, _file as file, _line as line, _reason as reason, _raw as raw
        from {typed} join files using (_delivery) where _reason is not null
        except from ({lake.rows(db, TABLE, create_rejects(lake))})
        """,
        params=[table],
    ).to_arrow_table()
    if len(rows):
        append_rows(lake, TABLE, rows.cast(SCHEMA))
