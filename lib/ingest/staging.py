"""Collecting files in DuckDB as they were read. Files with the same columns share a table and all later work."""

from dataclasses import dataclass, field

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from nightmill.lib.ingest.ledger import Delivery
from nightmill.lib.ingest.sheet import Sheet
from nightmill.lib.store import sql

BUFFER_BYTES = 32 << 20
PADDING = " \t\r\n\0\u00a0\u202f\u3000\u200b\ufeff"


@dataclass
class Batch:
    table: str
    schema: pa.Schema
    delimiter: str | None
    deliveries: list[Delivery] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        return [name for name in self.schema.names if not name.startswith("_")]

    def is_text(self, column: str) -> bool:
        return bool(self.schema.field(column).type == pa.string())


@dataclass
class Stage:
    db: duckdb.DuckDBPyConnection
    batches: list[Batch] = field(default_factory=list)
    _buffer: list[pa.Table] = field(default_factory=list)
    _buffered: int = 0

    def add(self, sheet: Sheet, delivery: Delivery) -> bool:
        """Returns whether the sheet had rows."""
        batch = None
        for chunk in filter(len, sheet.chunks):
            rows = pa.table(
                {name: chunk[name] if name[0] == "_" else _tidy(chunk[name]) for name in chunk.column_names}
            )
            rows = rows.append_column("_delivery", pa.repeat(pa.scalar(delivery.number, pa.int32()), len(rows)))
            if batch is None:
                batch = self._batch_for(rows.schema, sheet.delimiter)
                batch.deliveries.append(delivery)
            self._buffer.append(rows)
            self._buffered += rows.nbytes
            if self._buffered > BUFFER_BYTES:
                self.flush()
        return batch is not None

    def remove(self, delivery: Delivery) -> None:
        for batch in self.batches:
            if delivery in batch.deliveries:
                self.flush()
                batch.deliveries.remove(delivery)
                self.db.execute(f"delete from {batch.table} where _delivery = ?", [delivery.number])

    def flush(self) -> None:
        if self._buffer:
            self.db.from_arrow(pa.concat_tables(self._buffer)).insert_into(self.batches[-1].table)
        self._buffer, self._buffered = [], 0

    def _batch_for(self, schema: pa.Schema, delimiter: str | None) -> Batch:
        """Only neighbours share a batch, which keeps the order of delivery."""
        if not self.batches or (self.batches[-1].schema, self.batches[-1].delimiter) != (schema, delimiter):
            self.flush()
            batch = Batch(f"staged_{len(self.batches)}", schema, delimiter)
            self.db.execute(f"drop table if exists {sql.name(batch.table)}")
            self.db.from_arrow(schema.empty_table()).create(batch.table)
            self.batches.append(batch)
        return self.batches[-1]


def _tidy(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text of any Arrow type as trimmed strings, and NaN and empty text as null."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _tidy(column.cast(kind.value_type))
    if pa.types.is_floating(kind):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_nan(column), None, column)
    if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.null()):
        column = pc.utf8_trim(column.cast(pa.string()), PADDING)
        return pc.if_else(pc.equal(column, ""), None, column)
    return column
