"""Keeping rows as they were read, in Arrow files that DuckDB sees as views.

Files with the same columns share a view and all later work. A query pays only for the columns that it reads.
"""

import re
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import dataset, fs

from nightmill.lib.ingest.formats.column_names import names_an_id
from nightmill.lib.ingest.formats.dialect import NUMBER
from nightmill.lib.ingest.formats.raw_table import Sheet
from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.scratch import scratch_folder
from nightmill.lib.ingest.tables import NO_ID, NO_TEXT, PADDING, Shape
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.lake_writer import integers

BUFFER_BYTES = 16 << 20
TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt):?")
TRIED_FIRST = 8
"""A failing cast goes on to the last value, and each failure is slow."""


@dataclass
class Batch:
    table: str
    """Beside a standard column of text, the view has its plain values: `_plain_price`, or `_local` and `_instant`."""
    schema: pa.Schema
    delimiter: str | None
    deliveries: list[IngestedFile] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    rows: int = 0
    odd: set[str] = field(default_factory=set)
    """The features of text in which some value is not a plain number."""
    marked: set[str] = field(default_factory=set)
    """The columns of text that may have a point or a comma."""
    all_local: bool = True
    """Whether every time is plain and without an offset."""

    @property
    def columns(self) -> list[str]:
        return [name for name in self.schema.names if not name.startswith("_")]

    @property
    def typed(self) -> str:
        """The name of the view of its typed rows."""
        return f"{self.table}_typed"

    @property
    def odd_times(self) -> str:
        """A query for the rows whose time is not plain."""
        return f"from {self.table} where {'false' if self.all_local else '_local is null and _instant is null'}"

    def is_text(self, column: str) -> bool:
        return bool(self.schema.field(column).type == pa.string())


@dataclass
class Stage:
    db: duckdb.DuckDBPyConnection
    shape: Shape
    ids: Collection[str]
    folder: Path
    threads: ThreadPoolExecutor
    batches: list[Batch] = field(default_factory=list)
    _buffer: list[pa.Table] = field(default_factory=list)
    _buffered: int = 0
    _writing: Future[None] | None = None
    _shown: bool = False

    @property
    def deliveries(self) -> list[IngestedFile]:
        return [one for batch in self.batches for one in batch.deliveries]

    def add(self, sheet: Sheet, delivery: IngestedFile) -> bool:
        """Returns whether the sheet had rows."""
        batch = None
        for rows in self._tidied(sheet, delivery):
            if batch is None:
                batch = self._batch_for(rows.schema, sheet.delimiter)
                batch.deliveries.append(delivery)
            batch.rows += len(rows)
            self._buffer.append(rows)
            self._buffered += rows.get_total_buffer_size()
            if self._buffered > BUFFER_BYTES:
                self._flush()
        return batch is not None

    def show(self) -> None:
        """Make the batches' views, once all sheets are added."""
        self._flush()
        self._wait()
        self._shown = True
        for batch in self.batches:
            files = dataset.dataset(batch.files, format="arrow", filesystem=fs.LocalFileSystem(use_mmap=True))
            self.db.from_arrow(files).create_view(f"{batch.table}_files")
            self._define_view(batch)

    def remove(self, delivery: IngestedFile) -> None:
        for batch in self.batches:
            if delivery in batch.deliveries:
                batch.deliveries.remove(delivery)
                if self._shown:
                    self._define_view(batch)

    def _tidied(self, sheet: Sheet, delivery: IngestedFile) -> Iterator[pa.Table]:
        """One chunk is tidied while the next is read."""
        last = None
        ids = {
            name
            for name in sheet.places
            if name == "country" or self.shape.columns.get(name) == "id" or names_an_id(name, self.ids)
        }
        for chunk in filter(len, sheet.chunks):
            before, last = last, self.threads.submit(_tidy_rows, chunk, delivery.number, ids)
            if before:
                yield before.result()
        if last:
            yield _with_total_marked(last.result(), sheet)

    def _define_view(self, batch: Batch) -> None:
        kept = integers(one.number for one in batch.deliveries)
        # abs() keeps filters on the delivery in DuckDB. Arrow would apply them by copying every column.
        self.db.execute(f"""
            create or replace view {batch.table} as
            from (select * replace (abs(_delivery) as _delivery) from {batch.table}_files) where _delivery in {kept}
        """)

    def _flush(self) -> None:
        """One buffer is written while the next is read."""
        if self._buffer:
            self._wait()
            batch = self.batches[-1]
            batch.files.append(self.folder / f"{batch.table}_{len(batch.files)}.arrow")
            self._writing = self.threads.submit(
                _write, pa.concat_tables(self._buffer), self.shape, batch, batch.files[-1]
            )
        self._buffer, self._buffered = [], 0

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _batch_for(self, schema: pa.Schema, delimiter: str | None) -> Batch:
        """Only neighbours share a batch, which keeps the order of delivery."""
        if not self.batches or (self.batches[-1].schema, self.batches[-1].delimiter) != (schema, delimiter):
            self._flush()
            self.batches.append(Batch(f"staged_{self.folder.name}_{len(self.batches)}", schema, delimiter))
        return self.batches[-1]


@contextmanager
def open_stage(
    db: duckdb.DuckDBPyConnection, lake: Lake, shape: Shape, ids: Collection[str], number: int
) -> Iterator[Stage]:
    """`number` sets it apart from the other stages of `db`, which `scratch` has opened."""
    # DuckDB takes the views for one row and would hash them whole. So joins run as written: the small side goes right.
    db.execute("set disabled_optimizers = 'join_order,build_side_probe_side'")
    folder = scratch_folder(lake) / str(number)
    folder.mkdir()
    with ThreadPoolExecutor(2) as threads:
        yield Stage(db, shape, ids, folder, threads)


def _write(rows: pa.Table, shape: Shape, batch: Batch, file: Path) -> None:
    """It also notes in `batch` what spares later scans."""
    parts = [_with_plain_values(part, shape) for part in rows.to_batches()]
    batch.all_local &= all("_local" in part.column_names and not part["_local"].null_count for part in parts)
    for name in filter(batch.is_text, batch.columns):
        if name not in shape.columns and name not in batch.odd and not all(map(all_plain, rows[name].chunks)):
            batch.odd.add(name)
        if shape.columns.get(name, "number") == "number" and any(_has(part, b".,") for part in rows[name].chunks):
            batch.marked.add(name)
    with pa.ipc.new_file(str(file), parts[0].schema) as writer:
        writer.write_table(pa.Table.from_batches(parts))


def _with_plain_values(rows: pa.RecordBatch, shape: Shape) -> pa.RecordBatch:
    for name, kind in shape.columns.items():
        if name in rows.column_names and rows[name].type == pa.string():
            if kind == "number":
                rows = rows.append_column(f"_plain_{name}", plain_numbers(rows[name]))
            elif kind == "time":
                rows = rows.append_column("_local", plain_times(rows[name], None))
                rows = rows.append_column("_instant", plain_times(rows[name], "UTC"))
    return rows


def _with_total_marked(rows: pa.Table, sheet: Sheet) -> pa.Table:
    """A spreadsheet's last row of sums, which would pass for an item or a machine called Total, is a bad row."""
    if "_problem" not in rows.column_names or len(rows) < 3:
        return rows
    cells = [rows[name][-1].as_py() for name in sorted(sheet.places, key=sheet.places.__getitem__)]
    label, *sums = list(filter(None, cells)) or [""]
    if not (sums and TOTAL.fullmatch(label) and all(map(NUMBER.fullmatch, sums))):
        return rows
    problems = pa.chunked_array([*rows["_problem"][:-1].chunks, ["a row of totals"]], pa.string())
    return rows.set_column(rows.column_names.index("_problem"), "_problem", problems)


def _tidy_rows(chunk: pa.Table, delivery: int, ids: Collection[str]) -> pa.Table:
    rows = pa.table(
        {
            name: chunk[name] if name[0] == "_" else _tidy(chunk[name], NO_ID if name in ids else NO_TEXT)
            for name in chunk.column_names
        }
    )
    return rows.append_column("_delivery", pa.repeat(pa.scalar(delivery, pa.int32()), len(rows)))


def _tidy(column: pa.ChunkedArray, missing: tuple[str, ...]) -> pa.ChunkedArray:
    """Text of any Arrow type as trimmed strings, and NaN, empty text and the words for `missing` as null."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _tidy(column.cast(kind.value_type), missing)
    if pa.types.is_floating(kind):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_nan(column), None, column)
    if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.null()):
        return pa.chunked_array(
            [_emptied(_trimmed(part), missing) for part in column.cast(pa.string()).chunks], pa.string()
        )
    return column


def _emptied(text: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    """Looking words up is slow, and each has an n or is a single sign, which most columns have nowhere."""
    if _has(text, b"nN" + "".join(word for word in missing if len(word) == 1).encode()):
        empty = pc.is_in(text, pa.array(["", *missing]))
    else:
        empty = pc.equal(pc.binary_length(text), pa.scalar(0, pa.int32()))
    return pc.if_else(empty, None, text) if pc.any(empty).as_py() else text


def _has(text: pa.Array, signs: bytes) -> bool:
    """False only if no value has any of these bytes."""
    data = bytes(text.buffers()[2] or b"")
    return any(sign in data for sign in signs)


def _trimmed(text: pa.Array) -> pa.Array:
    """All padding is a space, a control character or beyond ASCII, which is negative as a signed byte."""
    lowest = np.frombuffer(text.buffers()[2] or b"", np.int8).min(initial=127)
    if lowest > ord(" "):
        return text
    return pc.ascii_trim(text, " ") if lowest == ord(" ") else pc.utf8_trim(text, PADDING)


def plain_numbers(text: pa.Array) -> pa.Array:
    """All null unless each value is a finite number with a decimal point or none."""
    numbers = _cast(text, pa.float64())
    return numbers if pc.all(pc.is_finite(numbers)).as_py() else pa.nulls(len(text), numbers.type)


def all_plain(text: pa.Array) -> bool:
    """Whether each value is such a number, and none is padded with a zero as a code may be."""
    if plain_numbers(text).null_count > text.null_count:
        return False
    from_zero = text.filter(pc.starts_with(text, "0"))
    return not pc.any(pc.greater_equal(from_zero, "00")).as_py()


def plain_times(text: pa.Array, zone: str | None) -> pa.Array:
    """All null unless each value is ISO: with an offset if there is a `zone`, and otherwise without."""
    kind = pa.timestamp("us", zone)
    # Arrow would also take an hour without minutes.
    shortest = len("2024-03-13T15:00:00Z" if zone else "2024-03-13T15:00")
    return _cast(text, kind) if (pc.min(pc.binary_length(text)).as_py() or 0) >= shortest else pa.nulls(len(text), kind)


def _cast(text: pa.Array, kind: pa.DataType) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        text[:TRIED_FIRST].cast(kind)
        return text.cast(kind)
    return pa.nulls(len(text), kind)
