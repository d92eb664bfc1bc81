"""Reading a Parquet export, whose values keep their types."""

from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nightmill.lib.ingest.formats.column_names import known_names, map_columns
from nightmill.lib.ingest.formats.layout import FIRST_ROWS
from nightmill.lib.ingest.formats.raw_table import RawTable
from nightmill.lib.ingest.settings import Input, Source
from nightmill.lib.ingest.tables import plain


def read_parquet(file: pq.ParquetFile, source: Source) -> RawTable:
    shaped = partial(_flat, whole=set() if isinstance(source, Input) else known_names(source))
    roots = {
        own: root.name for root in file.schema_arrow for own in shaped(pa.schema([root]).empty_table()).column_names
    }
    first = shaped(next(file.iter_batches(FIRST_ROWS), file.schema_arrow.empty_table()))
    header = first.column_names
    places = map_columns(header, source)

    def chunks() -> Iterator[pa.Table]:
        line = 1
        for rows in map(shaped, file.iter_batches(columns=list({roots[header[place]] for place in places.values()}))):
            lines = np.arange(line, line + len(rows))
            yield pa.table({column: rows[header[place]] for column, place in places.items()} | {"_line": lines})
            line += len(rows)

    first_rows = list(map(_as_text, first.columns)) if len(first) else ()
    return RawTable(chunks(), header=header, places=places, first_rows=first_rows)


def _flat(rows: pa.Table | pa.RecordBatch, whole: Collection[str]) -> pa.Table:
    """As in JSON, a struct's field is a column such as `user.id`, unless `user` is to stay `whole`."""
    table, names, columns = pa.table(rows), [], []
    for place, field in enumerate(table.schema):
        part = table.select([place])
        part = (
            _flat(part.flatten(), whole) if pa.types.is_struct(field.type) and plain(field.name) not in whole else part
        )
        names += part.column_names
        columns += part.columns
    return pa.table(columns, names)


def _as_text(values: pa.ChunkedArray) -> list[str]:
    """Lists and bytes count as empty."""
    try:
        return [(text or "").strip() for text in values.cast(pa.string()).to_pylist()]
    except pa.ArrowException:
        return [""] * len(values)
