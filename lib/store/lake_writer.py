"""Changing a lake table. Each change is one atomic Delta commit, made under the lock of the table's one writer."""

from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

import pyarrow as pa
from deltalake import ColumnProperties, CommitProperties, Transaction, WriterProperties, write_deltalake

from nightmill.lib.store.lake import FILE_NUMBER, Lake

Rows: TypeAlias = pa.RecordBatchReader | pa.Table
APPLICATION = "nightmill"

# A small dictionary is given up early on a column of mostly distinct values. Row numbers rise in steps of one.
PARQUET = WriterProperties(
    compression="SNAPPY",
    dictionary_page_size_limit=128 << 10,
    default_column_properties=ColumnProperties(statistics_enabled="CHUNK"),
    column_properties={"_row": ColumnProperties(dictionary_enabled=False, encoding="DELTA_BINARY_PACKED")},
)


def integers(values: Iterable[int]) -> str:
    """The right side of an SQL `in`."""
    return f"({', '.join(map(str, sorted(values))) or 'null'})"


def write_rows(lake: Lake, table: str, rows: Rows, **how: Any) -> None:
    """`how` goes to `write_deltalake`."""
    with (folder := lake.folder(table)).through_delta() as options:
        write_deltalake(folder.uri, rows, storage_options=options, writer_properties=PARQUET, **how)


def append_rows(lake: Lake, table: str, rows: Rows, commit: int | None = None) -> None:
    """Creates the table, and columns that it lacks. `commit` is a number for `last_commit` to tell."""
    write_rows(lake, table, rows, mode="append", schema_mode="merge", commit_properties=_numbered(commit))


def replace_rows_of_files(
    lake: Lake, table: str, files: Collection[int], rows: Rows, commit: int | None = None
) -> None:
    """`rows`, all of which belong to `files`, take the place of what the table holds from those."""
    predicate, numbered = f"{FILE_NUMBER} in {integers(files)}", _numbered(commit)
    write_rows(
        lake, table, rows, mode="overwrite", schema_mode="merge", predicate=predicate, commit_properties=numbered
    )


def replace_all(lake: Lake, table: str, rows: Rows, commit: int) -> None:
    """The table also takes on the columns of `rows`."""
    write_rows(lake, table, rows, mode="overwrite", schema_mode="overwrite", commit_properties=_numbered(commit))


def last_commit(lake: Lake, table: str) -> int | None:
    """The number of the latest commit that was given one. Delta keeps it through compaction and checkpoints."""
    if lake.version(table) is None:
        return None
    with lake.opened(table) as delta:
        return delta.transaction_version(APPLICATION)


def _numbered(commit: int | None) -> CommitProperties | None:
    return None if commit is None else CommitProperties(app_transactions=[Transaction(APPLICATION, commit)])
