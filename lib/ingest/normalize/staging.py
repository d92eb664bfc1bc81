"""Keeping rows as they were read, in Arrow files that DuckDB sees as views.

Files with the same columns share a view and all later work. A query pays only for the columns that it reads.
"""

import re
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import dataset, fs

from nightmill.lib.core import sql
from nightmill.lib.ingest.formats.column_names import names_an_id
from nightmill.lib.ingest.formats.dialect import NUMBER
from nightmill.lib.ingest.formats.raw_table import RawTable, text_bytes
from nightmill.lib.ingest.ledger import IngestedFile, in_files, numbers
from nightmill.lib.ingest.normalize import shapes
from nightmill.lib.ingest.tables import NO_ID, NO_TEXT, PADDING, TableSchema

BUFFER_BYTES = 16 << 20
TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt):?")
NO_VALUE = pa.scalar(None, pa.string())
SMALL_PART = 10_000
"""Rows. Fewer are not worth a thread, or a part of their own in every query."""


@dataclass
class Batch:
    """Neighbouring files with the same columns."""

    db: sql.Connection
    schema: TableSchema
    table: str
    arrow_schema: pa.Schema
    delimiter: str | None
    files: list[IngestedFile] = field(default_factory=list)
    parts: int = 0
    rows: int = 0
    odd: set[str] = field(default_factory=set)
    """The features of text in which some value is not a plain number."""
    marked: set[str] = field(default_factory=set)
    """The columns of text that may have a point or a comma."""
    quick: dict[str, pa.DataType] = field(default_factory=dict)
    """The view's further columns, from `shapes`. Each is null in the rows that were read another way.

    A standard number such as `price` may have `_plain_price`, or `_digits_price` with `_shape_price`.
    `time` may have `_local` or `_instant`, and `_clock` with `_shape_time`.
    """
    lacking: set[str] = field(default_factory=set)
    """Those of them that some rows lack."""
    shapes: int = 0
    """How many have been numbered."""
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
    def firsts(self) -> str:
        """The name of the view of the rows that are the first of a shape. `_alike_price` counts the rows of theirs."""
        return f"{self.table}_firsts"

    def first_rows(self, column: str) -> str:
        """A table expression, `staged`, for the first row of each of a column's shapes."""
        return f"(from {self.firsts} where _alike_{column} > 0) as staged"

    def everywhere(self, quick: str) -> bool:
        return quick in self.quick and quick not in self.lacking

    def is_text(self, column: str) -> bool:
        return bool(self.arrow_schema.field(column).type == pa.string())


@dataclass
class Stage:
    db: sql.Connection
    schema: TableSchema
    ids: Collection[str]
    timezone: str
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
            counts = [(f"_alike_{name}", pa.int32()) for name in batch.columns if name in batch.schema.columns]
            for view in _views(batch):
                schema = pa.schema(
                    [*batch.arrow_schema, *batch.quick.items(), *(counts if view == batch.firsts else ())]
                )
                paths = [str(self.folder / f"{view}_{part}.arrow") for part in range(batch.parts)]
                rows = dataset.dataset(paths, schema, "arrow", fs.LocalFileSystem(use_mmap=True))
                self.db.from_arrow(rows).create_view(f"{view}_files")
            self._define_view(batch)

    def remove(self, refused: Collection[int]) -> None:
        for batch in self.batches:
            if numbers(batch.files).intersection(refused):
                batch.files = [file for file in batch.files if file.number not in refused]
                self._define_view(batch)

    def _cleaned(self, raw: RawTable, file: IngestedFile) -> Iterator[pa.Table]:
        """A big chunk is cleaned while the next is read."""
        last: Callable[[], pa.Table] | None = None
        ids = {"country", *(name for name, kind in self.schema.columns.items() if kind == "id")}
        ids |= {name for name in raw.places if names_an_id(name, self.ids)}
        for chunk in filter(len, raw.chunks):
            before, last = last, partial(_clean_rows, chunk, file.number, ids)
            last = last if len(chunk) < SMALL_PART else self.threads.submit(last).result
            if before:
                yield before()
        if last:
            yield _with_total_marked(last(), raw)

    def _define_view(self, batch: Batch) -> None:
        # abs() keeps filters on the file in DuckDB. Arrow would apply them by copying every column.
        for view in _views(batch):
            self.db.execute(f"""
                create or replace view {view} as
                from (select * replace (abs(_delivery) as _delivery) from {view}_files) where {in_files(batch.files)}
            """)

    def _flush(self) -> None:
        """One buffer is written while the next is read."""
        if self._buffer:
            self._wait()
            self._writing = self.threads.submit(self._write, pa.concat_tables(self._buffer), self.batches[-1])
        self._buffer, self._buffered = [], 0

    def _write(self, rows: pa.Table, batch: Batch) -> None:
        rows = rows.combine_chunks() if len(rows) < SMALL_PART * rows[0].num_chunks else rows
        _note_numbers(rows, batch)
        tables = _with_quick_values(rows, batch, self.timezone)
        for view, table in zip((batch.table, batch.firsts), tables, strict=True):
            # The views have null for a column that a file lacks.
            table = table.select([name for name in table.column_names if table[name].null_count < len(table)])
            with pa.ipc.new_file(str(self.folder / f"{view}_{batch.parts}.arrow"), table.schema) as writer:
                writer.write_table(table)
        batch.parts += 1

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


def _views(batch: Batch) -> list[str]:
    return [batch.table, batch.firsts] if batch.shapes else [batch.table]


def _note_numbers(rows: pa.Table, batch: Batch) -> None:
    """What spares later scans."""
    kinds = batch.schema.columns
    for name in filter(batch.is_text, batch.columns):
        if name not in kinds and name not in batch.odd and not all(map(shapes.all_plain, rows[name].chunks)):
            batch.odd.add(name)
        if kinds.get(name, "number") == "number" and any(_has(part, b".,") for part in rows[name].chunks):
            batch.marked.add(name)


def _with_quick_values(rows: pa.Table, batch: Batch, timezone: str) -> tuple[pa.Table, pa.Table]:
    """All rows, and the first of each shape."""
    quick, alike, is_first = dict[str, Any](), {}, np.zeros(len(rows), bool)
    for name in batch.columns:
        if (kind := batch.schema.columns.get(name)) == "time" or (kind == "number" and batch.is_text(name)):
            given = rows[name].combine_chunks()
            found, shape = _times(given, timezone) if kind == "time" else _numbers(name, given, name in batch.marked)
            quick |= found
            if shape is not None:
                codes, alike[name] = shapes.group(shape, rows["_delivery"].to_numpy())
                quick |= {} if f"_plain_{name}" in found else {f"_shape_{name}": codes + np.int64(batch.shapes)}
                batch.shapes += int(codes.max()) + 1
                is_first |= alike[name] > 0
    batch.lacking |= batch.quick.keys() ^ quick.keys() if batch.parts else set()
    for name, values in quick.items():
        rows = rows.append_column(name, [values])
        batch.quick[name] = rows[name].type
    firsts = rows.filter(is_first)
    for name, counts in alike.items():
        firsts = firsts.append_column(f"_alike_{name}", [counts[is_first]])
    return rows, firsts


def _numbers(name: str, text: pa.Array, marked: bool) -> tuple[dict[str, Any], pa.Array | None]:
    """With their shapes, which also show the decimal mark."""
    if (numbers := shapes.plain_numbers(text)) is not None:
        return {f"_plain_{name}": numbers}, shapes.number_shapes(text) if marked else None
    return {f"_digits_{name}": shapes.digits(text)}, shapes.number_shapes(text)


def _times(given: pa.Array, timezone: str) -> tuple[dict[str, Any], pa.Array | None]:
    """With their shapes, unless they are numbers or need no zone's calendar."""
    is_text = given.type == pa.string()
    if (local := shapes.plain_times(given, None) if is_text else shapes.wall_times(given)) is not None:
        if timezone == "UTC":
            return {"_local": local}, None
        shape, clock = shapes.half_days(local)
        return {"_local": local, "_clock": clock}, shape
    if not is_text or shapes.plain_numbers(given) is not None:
        return {}, None
    if (instants := shapes.plain_times(given, "UTC")) is not None:
        return {"_instant": instants}, None
    shape, clock = shapes.time_shapes(given)
    return {"_clock": clock}, shape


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
    return pa.table(columns | {"_delivery": np.full(len(chunk), number, np.int32)})


def _clean(column: pa.ChunkedArray, missing: tuple[str, ...]) -> pa.ChunkedArray:
    """Text of any Arrow type as trimmed strings, and NaN, empty text and the words for `missing` as null."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _clean(column.cast(kind.value_type), missing)
    if pa.types.is_floating(kind):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_nan(column), None, column)
    if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.null()):
        parts = (column if kind == pa.string() else column.cast(pa.string())).chunks
        return pa.chunked_array([_emptied(_trimmed(part), missing) for part in parts], pa.string())
    return column


def _emptied(text: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    """Looking words up is slow, and each has an n or is a single sign, which most columns have nowhere."""
    if _has(text, b"nN" + "".join(word for word in missing if len(word) == 1).encode()):
        empty = pc.is_in(text, _words(missing))
        return pc.if_else(empty, NO_VALUE, text) if empty.true_count else text
    bounds = text_bytes(text)[1]
    return pc.if_else(empty, NO_VALUE, text) if (empty := bounds[1:] == bounds[:-1]).any() else text


@cache
def _words(missing: tuple[str, ...]) -> pa.Array:
    return pa.array(["", *missing])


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
