"""From files to typed rows: open, stage, settle dates and decimals, type, and refuse the files that cannot be taken."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import duckdb

from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.forgotten import forgotten, leave_out, user_column
from nightmill.lib.ingest.formats import open_sheet
from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.numbers import decimal_mark, define_numbers, mark_signs
from nightmill.lib.ingest.rejects import too_many
from nightmill.lib.ingest.settings import DateOrder, Source
from nightmill.lib.ingest.sheet import Refusal
from nightmill.lib.ingest.staging import Batch, Stage, open_stage
from nightmill.lib.ingest.tables import MEASUREMENTS, shape_of
from nightmill.lib.ingest.tally import Tally
from nightmill.lib.ingest.times import check_order, define_times, shown_order, spell_times
from nightmill.lib.ingest.typed import Column, choose_columns, type_rows
from nightmill.lib.progress import track
from nightmill.lib.store.lake import Lake

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class TypedRows:
    view: str
    """It has the files' columns, `_delivery`, `_line`, and for a bad row `_reason` and `_raw`. It may also have the
    rows of refused files."""
    files: list[IngestedFile]
    """They all have the same columns."""
    rejected: int


@dataclass
class Reader:
    """Reads the files of one table's sources. Its views last until `stack` closes."""

    db: duckdb.DuckDBPyConnection
    lake: Lake
    table: str
    timezone: str
    ids: Collection[str]
    """Further columns that hold ids, even if they are digits."""
    tally: Tally
    stack: ExitStack
    typed: list[TypedRows] = field(default_factory=list)
    numeric: dict[str, bool] = field(default_factory=dict)
    """For each column of the table and of the files so far, whether it holds numbers."""

    def __post_init__(self) -> None:
        define_numbers(self.db)
        define_times(self.db, self.timezone)
        if (version := self.lake.version(self.table)) is not None:
            self.numeric = {one.name: one.type == "double" for one in self.lake.schema(self.table, version)}

    def read(
        self, source: Source, files: Sequence[tuple[Export, IngestedFile]], earlier: Sequence[IngestedFile]
    ) -> list[IngestedFile]:
        """The files that are not refused, now described. `earlier` are the source's other files, oldest first."""
        stage = self.stack.enter_context(open_stage(self.db, self.lake, shape_of(self.table), files[0][1].number))
        empty = self._stage(stage, source, files)
        order = self._settle_date_order(stage, source, earlier)
        for batch in stage.batches:
            if batch.deliveries:
                self._type(stage, batch, source, order, earlier)
        return [*empty, *(one for batch in stage.batches for one in batch.deliveries)]

    def _stage(self, stage: Stage, source: Source, files: Sequence[tuple[Export, IngestedFile]]) -> list[IngestedFile]:
        """Returns the files without rows."""
        empty = []
        for export, file in track(files, f"Reading {self.table}"):
            try:
                with open_sheet(export, source) as sheet:
                    has_rows = stage.add(sheet, file)
                if source.mode == "snapshot" and (sheet.waiting or not has_rows):
                    raise Refusal("it is empty or unfinished, so it cannot replace the last snapshot")
            except Refusal as refusal:
                self._refuse(stage, file, refusal)
                continue
            file.unfinished = bool(sheet.waiting)
            if sheet.waiting:
                self.tally.notes.append(
                    f"{export.name}: line {sheet.waiting[0]} is unfinished and waits for a later run."
                )
            elif not has_rows:
                empty.append(file)
                self.tally.notes.append(f"{export.name} has no rows.")
        stage.show()
        return empty

    def _settle_date_order(self, stage: Stage, source: Source, earlier: Sequence[IngestedFile]) -> DateOrder | None:
        signs = {}
        for batch in stage.batches:
            if "time" in shape_of(self.table).columns and "time" in batch.columns and batch.is_text("time"):
                stage.db.execute(f"create view {batch.table}_odd as {batch.odd_times}")
                signs.update(spell_times(stage.db, f"{batch.table}_odd"))
        usual = next((one.dialect.date_order for one in reversed(earlier) if one.dialect.date_order), None)
        order = source.date_order or usual or shown_order(signs.values())
        for file in [one for batch in stage.batches for one in batch.deliveries if one.number in signs]:
            try:
                check_order(signs[file.number], order)
                file.dialect.date_order = order
            except Refusal as refusal:
                self._refuse(stage, file, refusal)
        return order

    def _settle_commas(
        self, stage: Stage, batch: Batch, source: Source, columns: list[Column], earlier: Sequence[IngestedFile]
    ) -> set[int]:
        """The files that write a decimal comma."""
        if source.decimal:
            return {one.number for one in batch.deliveries if source.decimal == ","}
        written = [column.staged for column in columns if column.kind == "number" and batch.is_text(column.staged)]
        signs = mark_signs(stage.db, batch.table, written)
        before = [*earlier, *(one for other in stage.batches for one in other.deliveries)]
        usual = next((one.dialect.decimal for one in reversed(before) if one.dialect.decimal), None)
        if shown := {one.shown for one in signs.values()} - {None}:
            usual = shown.pop() if len(shown) == 1 else None
        commas = set()
        for file in [one for one in batch.deliveries if one.number in signs]:
            try:
                if decimal_mark(signs[file.number], usual, batch.delimiter) == ",":
                    commas.add(file.number)
                file.dialect.decimal = signs[file.number].shown
            except Refusal as refusal:
                self._refuse(stage, file, refusal)
        return commas

    def _type(
        self, stage: Stage, batch: Batch, source: Source, order: DateOrder | None, earlier: Sequence[IngestedFile]
    ) -> None:
        shape = shape_of(self.table)
        columns = choose_columns(self.db, batch, shape, self.numeric, self.ids)
        if shape is MEASUREMENTS and not any(column.kind in ("number", "label") for column in columns):
            cause = f"it has no column of numbers, which the measurement table '{self.table}' needs"
            for file in list(batch.deliveries):
                self._refuse(stage, file, Refusal(f"{cause}; check `table` and `delimiter`"))
            return
        type_rows(self.db, batch, shape, columns, self._settle_commas(stage, batch, source, columns, earlier), order)
        places = {name: place for place, name in enumerate(shape.columns)}
        names = tuple(sorted((column.name for column in columns), key=lambda name: places.get(name, len(places))))
        rejected = self._check_files(stage, batch, names)
        if batch.deliveries:
            self._leave_out_forgotten(batch, source, names)
            self.numeric |= {column.name: column.kind == "number" for column in columns}
            self.typed.append(TypedRows(batch.typed, batch.deliveries, rejected))

    def _check_files(self, stage: Stage, batch: Batch, columns: tuple[str, ...]) -> int:
        """Refuse the files with too many bad rows, and count and describe the others. Returns their bad rows."""
        time = "epoch_us(time)" if "time" in columns and "time" in shape_of(self.table).columns else "null::int"
        files, counts = {one.number: one for one in batch.deliveries}, self.tally.tables[self.table]
        found = self.db.execute(f"""
            select
                _delivery, count(*), count(_reason), min((_line, _reason)) filter (_reason is not null),
                count({time}) filter (_reason is null),
                min({time}) filter (_reason is null), max({time}) filter (_reason is null)
            from {batch.typed} group by _delivery order by _delivery
        """).fetchall()
        rejected = 0
        for number, rows, bad, example, timed, first, last in found:
            file = files[number]
            if too_many(bad, rows):
                cause = f"{bad:,} of its {rows:,} rows are bad, the first in line {example[0]}: {example[1]}"
                self._refuse(stage, file, Refusal(cause))
                continue
            file.columns, file.rows = columns, rows - bad
            if timed:
                span = EPOCH + timedelta(microseconds=first), EPOCH + timedelta(microseconds=last)
                file.span = span if timed == rows - bad else None
                counts.cover(*span)
            counts.files += 1
            counts.read += rows
            rejected += bad
        counts.rejected += rejected
        return rejected

    def _leave_out_forgotten(self, batch: Batch, source: Source, columns: tuple[str, ...]) -> None:
        if (column := user_column(columns)) and (digests := forgotten(self.lake)):
            good, bad = leave_out(self.db, batch.typed, digests, column, batch.delimiter, batch.deliveries)
            self.tally.tables[self.table].read -= good + bad
            self.tally.tables[self.table].rejected -= bad
            if good + bad:
                self.tally.notes.append(f"{source.label}: rows of forgotten people left out: {good + bad:,}.")

    def _refuse(self, stage: Stage, file: IngestedFile, refusal: Refusal) -> None:
        stage.remove(file)
        self.tally.refused.append(f"{file.name}: {refusal}")
