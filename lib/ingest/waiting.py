"""The lake's table of the rows that a query's joins still lack a partner for."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from nightmill.lib.store.lake import Lake
from nightmill.lib.store.lake_writer import write_rows

TABLE = "waiting_rows"
SCHEMA = pa.schema(
    dict.fromkeys(("table_name", "input", "waits_for"), pa.string())
    | {"rows": pa.int64(), "first_file": pa.string(), "first_line": pa.int64()}
)


@dataclass(frozen=True)
class Waiting:
    table_name: str
    input: str
    waits_for: str
    rows: int
    first_file: str | None
    first_line: int | None
    numbers: list[int]
    """The `_row` of the first of them."""

    def __str__(self) -> str:
        count = "1 row" if self.rows == 1 else f"{self.rows:,} rows"
        first = f", the first in line {self.first_line} of {self.first_file}" if self.first_file else ""
        return f"{self.table_name}: waiting for a match in {self.waits_for}: {count} of {self.input}{first}."


def record_waiting(lake: Lake, waiting: Sequence[Waiting]) -> None:
    rows, version = [{name: getattr(one, name) for name in SCHEMA.names} for one in waiting], lake.version(TABLE)
    files = [] if version is None else lake.files(TABLE, version)
    if rows != [row for file in files for row in pq.ParquetFile(file).read().to_pylist()]:
        write_rows(lake, TABLE, pa.Table.from_pylist(rows, SCHEMA), mode="overwrite")
