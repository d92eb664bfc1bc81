"""Changing a lake table. Each change is one atomic Delta commit, made under the lock of the table's one writer."""

from collections.abc import Collection, Iterable
from typing import Any

import pyarrow as pa
from deltalake import ColumnProperties, WriterProperties, write_deltalake

from nightmill.lib.store.lake import DELIVERY, Lake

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


def write_rows(lake: Lake, table: str, rows: pa.RecordBatchReader | pa.Table, **how: Any) -> None:
    """`how` goes to `write_deltalake`."""
    with (folder := lake.folder(table)).through_delta() as options:
        write_deltalake(folder.uri, rows, storage_options=options, writer_properties=PARQUET, **how)


def append_rows(lake: Lake, table: str, rows: pa.RecordBatchReader | pa.Table) -> None:
    """Creates the table, and columns that it lacks."""
    write_rows(lake, table, rows, mode="append", schema_mode="merge")


def replace_deliveries(lake: Lake, table: str, deliveries: Collection[int], rows: pa.RecordBatchReader) -> None:
    """`rows`, all of which belong to `deliveries`, take the place of what the table holds from those."""
    predicate = f"{DELIVERY} in {integers(deliveries)}"
    write_rows(lake, table, rows, mode="overwrite", schema_mode="merge", predicate=predicate)
