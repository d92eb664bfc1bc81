"""Keeping rows as they were read, in Arrow files that DuckDB sees as views.

Files with the same columns share a view and all later work. A query pays only for the columns that it reads.
"""

import re
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import dataset, fs

from nightmill.lib.core import sql
from nightmill.lib.ingest.formats.column_names import names_an_id
from nightmill.lib.ingest.formats.dialect import NUMBER
from nightmill.lib.ingest.formats.raw_table import RawTable
from nightmill.lib.ingest.ledger import IngestedFile, in_files, numbers
from nightmill.lib.ingest.tables import NO_ID, NO_TEXT, PADDING, TableSchema

BUFFER_BYTES = 16 << 20
TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt):?")
TRIED_FIRST = 8
"""A failing cast goes on to the last value, and each failure is slow."""


@dataclass
class Batch:
    """Neighbouring files with the same columns."""

    db: sql.Connection
    schema: TableSchema
    table: str
    """Beside a standard column of text, the view has its plain values: `_plain_price`, or `_local` and `_instant`."""
    arrow_schema: pa.Schema
    delimiter: str | None
    files: list[IngestedFile] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    rows: int = 0
    odd: set[str] = field(default_factory=set)
    """The features of text in which some value is not a plain number."""
    marked: set[str] = field(default_factory=set)
    """The columns of text that may have a point or a comma."""
    all_local: bool = True
    """Whether every time is plain and without an offset."""
    other_times: list[str] = field(default_factory=list)
    """The columns of a query's input, other than `time`, that hold times."""

    @property
    def columns(self) -> list[str]:
        return [name for name in self.arrow_schema.names if not name.startswith("_")]

    @property
    def typed(self) -> str:
        """The name of the view of its typed rows."""
        return f"{self.table}_typed"

    @property
    def written_times(self) -> list[str]:
        """The columns of text that hold times."""
        standard = ["time"] if "time" in self.schema.columns and "time" in self.columns else []
        return [name for name in (*standard, *self.other_times) if self.is_text(name)]

    def is_text(self, column: str) -> bool:
        return bool(self.arrow_schema.field(column).type == pa.string())


@dataclass
class Stage:
    db: sql.Connection
    schema: TableSchema
    ids: Collection[str]
    folder: Path
    threads: ThreadPoolExecutor
    batches: list[Batch] = field(default_factory=list)
    _buffer: list[pa.Table] = field(default_factory=list)
    _buffered: int = 0
    _writing: Future[None] | None = None

    def __post_init__(self) -> None:
        # DuckDB takes the views for one row and would hash them whole. So joins run as written, small side right.
        self.db.execute("set disabled_optimizers = 'join_order,build_side_probe_side'")
        self.folder.mkdir()

    @property
    def files(self) -> list[IngestedFile]:
        return [one for batch in self.batches for one in batch.files]

    def add(self, raw: RawTable, file: IngestedFile) -> bool:
        """Returns whether the file had rows."""
        batch = None
        for rows in self._cleaned(raw, file):
            if batch is None:
                batch = self._batch_for(rows.schema, raw.delimiter)
                batch.files.append(file)
            batch.rows += len(rows)
            self._buffer.append(rows)
            self._buffered += rows.get_total_buffer_size()
            if self._buffered > BUFFER_BYTES:
                self._flush()
        return batch is not None

    def create_views(self) -> None:
        """Make the batches' views, once all files are added."""
        self._flush()
        self._wait()
        for batch in self.batches:
            rows = dataset.dataset(batch.paths, format="arrow", filesystem=fs.LocalFileSystem(use_mmap=True))
            self.db.from_arrow(rows).create_view(f"{batch.table}_files")
            self._define_view(batch)

    def remove(self, refused: Collection[int]) -> None:
        for batch in self.batches:
            if numbers(batch.files).intersection(refused):
                batch.files = [file for file in batch.files if file.number not in refused]
                self._define_view(batch)

    def _cleaned(self, raw: RawTable, file: IngestedFile) -> Iterator[pa.Table]:
        """One chunk is cleaned while the next is read."""
        last = None
        ids = {"country", *(name for name, kind in self.schema.columns.items() if kind == "id")}
        ids |= {name for name in raw.places if names_an_id(name, self.ids)}
        for chunk in filter(len, raw.chunks):
            before, last = last, self.threads.submit(_clean_rows, chunk, file.number, ids)
            if before:
                yield before.result()
        if last:
            yield _with_total_marked(last.result(), raw)

    def _define_view(self, batch: Batch) -> None:
        # abs() keeps filters on the file in DuckDB. Arrow would apply them by copying every column.
        self.db.execute(f"""
            create or replace view {batch.table} as
            from (select * replace (abs(_delivery) as _delivery) from {batch.table}_files) where {in_files(batch.files)}
        """)

    def _flush(self) -> None:
        """One buffer is written while the next is read."""
        if self._buffer:
            self._wait()
            batch = self.batches[-1]
            batch.paths.append(self.folder / f"{batch.table}_{len(batch.paths)}.arrow")
            self._writing = self.threads.submit(_write, pa.concat_tables(self._buffer), batch, batch.paths[-1])
        self._buffer, self._buffered = [], 0

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _batch_for(self, arrow_schema: pa.Schema, delimiter: str | None) -> Batch:
        """Only neighbours share a batch, which keeps the files' order."""
        if not self.batches or (self.batches[-1].arrow_schema, self.batches[-1].delimiter) != (arrow_schema, delimiter):
            self._flush()
            name = f"staged_{self.folder.name}_{len(self.batches)}"
            self.batches.append(Batch(self.db, self.schema, name, arrow_schema, delimiter))
        return self.batches[-1]


def _write(rows: pa.Table, batch: Batch, file: Path) -> None:
    """It also notes in `batch` what spares later scans."""
    kinds, parts = batch.schema.columns, [_with_plain_values(part, batch.schema) for part in rows.to_batches()]
    batch.all_local &= all("_local" in part.column_names and not part["_local"].null_count for part in parts)
    for name in filter(batch.is_text, batch.columns):
        if name not in kinds and name not in batch.odd and not all(map(all_plain, rows[name].chunks)):
            batch.odd.add(name)
        if kinds.get(name, "number") == "number" and any(_has(part, b".,") for part in rows[name].chunks):
            batch.marked.add(name)
    with pa.ipc.new_file(str(file), parts[0].schema) as writer:
        writer.write_table(pa.Table.from_batches(parts))


def _with_plain_values(rows: pa.RecordBatch, schema: TableSchema) -> pa.RecordBatch:
    for name, kind in schema.columns.items():
        if name in rows.column_names and rows[name].type == pa.string():
            if kind == "number":
                rows = rows.append_column(f"_plain_{name}", plain_numbers(rows[name]))
            elif kind == "time":
                rows = rows.append_column("_local", plain_times(rows[name], None))
                rows = rows.append_column("_instant", plain_times(rows[name], "UTC"))
    return rows


def _with_total_marked(rows: pa.Table, raw: RawTable) -> pa.Table:
    """A spreadsheet's last row of sums, which would pass for an item or a machine called Total, is a bad row."""
    if "_problem" not in rows.column_names or len(rows) < 3:
        return rows
    cells = [rows[name][-1].as_py() for name in sorted(raw.places, key=raw.places.__getitem__)]
    label, *sums = list(filter(None, cells)) or [""]
    if not (sums and TOTAL.fullmatch(label) and all(map(NUMBER.fullmatch, sums))):
        return rows
    problems = pa.chunked_array([*rows["_problem"][:-1].chunks, ["a row of totals"]], pa.string())
    return rows.set_column(rows.column_names.index("_problem"), "_problem", problems)


def _clean_rows(chunk: pa.Table, number: int, ids: Collection[str]) -> pa.Table:
    columns = {
        name: values if name[0] == "_" else _clean(values, NO_ID if name in ids else NO_TEXT)
        for name, values in zip(chunk.column_names, chunk.columns, strict=True)
    }
    return pa.table(columns | {"_delivery": pa.repeat(pa.scalar(number, pa.int32()), len(chunk))})


def _clean(column: pa.ChunkedArray, missing: tuple[str, ...]) -> pa.ChunkedArray:
    """Text of any Arrow type as trimmed strings, and NaN, empty text and the words for `missing` as null."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _clean(column.cast(kind.value_type), missing)
    if pa.types.is_floating(kind):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_nan(column), None, column)
    if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.null()):
        parts = column.cast(pa.string()).chunks
        return pa.chunked_array([_emptied(_trimmed(part), missing) for part in parts], pa.string())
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
    """A fast path for `read_number`. All null unless each value is a finite number with a decimal point or none."""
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
