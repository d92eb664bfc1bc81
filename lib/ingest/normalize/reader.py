"""From files to typed rows: open, stage, settle dates and decimals, type, and refuse the files that cannot be taken."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial

import duckdb

from nightmill.lib.core import sql
from nightmill.lib.core.progress import track
from nightmill.lib.ingest.extract.files import Export
from nightmill.lib.ingest.forgotten import forgotten, leave_out, user_column
from nightmill.lib.ingest.formats.dialect import dialect_of
from nightmill.lib.ingest.formats.opening import open_sheet
from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.normalize.date_order import settle_order
from nightmill.lib.ingest.normalize.features import Column, choose_columns
from nightmill.lib.ingest.normalize.numbers import define_numbers, mark_signs, settle_marks
from nightmill.lib.ingest.normalize.renamed import renamed_columns
from nightmill.lib.ingest.normalize.repeated_hour import split_repeated_hours
from nightmill.lib.ingest.normalize.staging import Batch, Stage, open_stage
from nightmill.lib.ingest.normalize.times import define_times, spell_times
from nightmill.lib.ingest.normalize.typed import (
    as_text,
    define_availability,
    local_times,
    too_faulty,
    type_rows,
    unknown_words,
)
from nightmill.lib.ingest.rejects import TOLERATED_ROWS
from nightmill.lib.ingest.settings import DateOrder, Source
from nightmill.lib.ingest.summary import Tally
from nightmill.lib.ingest.tables import MEASUREMENTS, Refusal, shape_of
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

    @property
    def good(self) -> str:
        """A query for the rows that are not rejected."""
        return f"from {self.view} where _reason is null"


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
    """For each column of the table and of the files so far, whether it holds numbers. Where a file shows that a
    feature is text after all, this turns False, and all views of `typed` have text there."""

    def __post_init__(self) -> None:
        define_numbers(self.db)
        define_times(self.db, self.timezone)
        if "available" in shape_of(self.table).columns:
            define_availability(self.db)
        if (version := self.lake.version(self.table)) is not None:
            self.numeric = {one.name: one.type == "double" for one in self.lake.schema(self.table, version)}

    def read(
        self, source: Source, files: Sequence[tuple[Export, IngestedFile]], earlier: Sequence[IngestedFile]
    ) -> list[IngestedFile]:
        """The files that are not refused, now described. `earlier` are the source's other files, oldest first."""
        shape = shape_of(self.table)
        stage = self.stack.enter_context(open_stage(self.db, self.lake, shape, self.ids, files[0][1].number))
        empty = self._stage(stage, source, files)
        self._refuse_all(stage, renamed_columns(source, stage.deliveries, earlier))
        dates = {}
        for batch in stage.batches:
            if "time" in shape.columns and "time" in batch.columns and batch.is_text("time"):
                self.db.execute(f"create view {batch.table}_odd as {batch.odd_times}")
                dates.update(spell_times(self.db, f"{batch.table}_odd"))
        order, refusals = settle_order(source.date_order, stage.deliveries, dates, earlier)
        self._refuse_all(stage, refusals)
        for batch in stage.batches:
            if "available" in shape.columns and "available" in batch.columns:
                self._check_availability(stage, batch)
            if batch.deliveries:
                self._type(stage, batch, source, order, [*earlier, *stage.deliveries])
        return [*empty, *stage.deliveries]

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
            file.dialect = dialect_of(sheet, export.name, source)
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

    def _check_availability(self, stage: Stage, batch: Batch) -> None:
        files = {one.number: one for one in batch.deliveries}
        for number, rows, unknown, line in unknown_words(self.db, batch):
            found = f"{unknown:,} of its {rows:,} items have an unknown word under available, first in line {line}"
            if unknown > max(TOLERATED_ROWS, rows / 2):
                cause = f"{found}; export true and false, or leave the column out with `columns: {{available: null}}`"
                self._refuse(stage, files[number], Refusal(cause))
            else:
                self.tally.notes.append(f"{files[number].name}: {found}. They are not on sale.")

    def _type(
        self, stage: Stage, batch: Batch, source: Source, order: DateOrder | None, others: Sequence[IngestedFile]
    ) -> None:
        """`others` are all the source's files so far."""
        shape, files = shape_of(self.table), len(batch.deliveries)
        units = {name: unit for one in others for name, unit in one.dialect.units.items()}
        choose = partial(choose_columns, self.db, batch, shape, self.numeric, self.ids, units)
        columns = choose()
        if shape is MEASUREMENTS and not any(column.kind in ("number", "label") for column in columns):
            cause = f"it has no column of numbers, which the measurement table '{self.table}' needs"
            for file in list(batch.deliveries):
                self._refuse(stage, file, Refusal(f"{cause}; check `table` and `delimiter`"))
            return
        written = [column.text for column in columns if column.kind == "number" and column.staged in batch.marked]
        signs = mark_signs(self.db, batch.table, written)
        commas, refusals = settle_marks(source.decimal, batch.deliveries, signs, others)
        self._refuse_all(stage, refusals)
        type_rows(self.db, batch, shape, columns, commas, order)
        self._refuse_all(stage, too_faulty(self.db, batch))
        # A refused file has no say in what its neighbours' columns hold.
        if 0 < len(batch.deliveries) < files and choose() != columns:
            self._type(stage, batch, source, order, others)
        elif batch.deliveries:
            self._accept(batch, source, columns)

    def _accept(self, batch: Batch, source: Source, columns: Sequence[Column]) -> None:
        shape = shape_of(self.table)
        if timed := any(column.kind == "time" for column in columns):
            self._place_local_times(batch, columns)
        places = {name: place for place, name in enumerate(shape.columns)}
        names = tuple(sorted((column.name for column in columns), key=lambda name: places.get(name, len(places))))
        rejected = self._describe_files(batch, names, timed=timed)
        self._leave_out_forgotten(batch, source, names)
        for file in batch.deliveries:
            file.dialect.units = {one.name: one.unit for one in columns if one.unit and one.name not in shape.columns}
        self._keep_kinds(columns)
        self.typed.append(TypedRows(batch.typed, batch.deliveries, rejected))

    def _place_local_times(self, batch: Batch, columns: Sequence[Column]) -> None:
        local = local_times(batch)
        numbers = {one.number for one in batch.deliveries}
        if not batch.all_local:
            numbers = {number for (number,) in self.db.execute(f"select distinct _delivery from ({local})").fetchall()}
        for file in batch.deliveries:
            if file.number in numbers:
                file.dialect.needs["timezone"] = [self.timezone]
        if numbers and self.timezone != "UTC":
            readings = shape_of(self.table) is MEASUREMENTS
            split_repeated_hours(self.db, batch, columns, self.timezone, local, readings=readings)

    def _keep_kinds(self, columns: Sequence[Column]) -> None:
        """Where a feature has turned out to be text, the rows that were typed before get text too."""
        turned = {one.name for one in columns if one.kind != "number" and self.numeric.get(one.name)}
        for place, typed in enumerate(self.typed):
            if names := [sql.name(name) for name in typed.files[0].columns if name in turned]:
                texts = ", ".join(f"{as_text(name)} as {name}" for name in names)
                self.db.execute(f"create view {typed.view}_text as select * replace ({texts}) from {typed.view}")
                self.typed[place] = replace(typed, view=f"{typed.view}_text")
        self.numeric |= {column.name: column.kind == "number" for column in columns}

    def _describe_files(self, batch: Batch, columns: tuple[str, ...], *, timed: bool) -> int:
        """Count the files' rows, and note their columns and spans. Returns their bad rows."""
        time = "epoch_us(time)" if timed else "null::int"
        files, counts = {one.number: one for one in batch.deliveries}, self.tally.tables[self.table]
        found = self.db.execute(f"""
            select
                _delivery, count(*), count(_reason), count({time}) filter (_reason is null),
                min({time}) filter (_reason is null), max({time}) filter (_reason is null)
            from {batch.typed} group by _delivery
        """).fetchall()
        rejected = 0
        for number, rows, bad, with_time, first, last in found:
            if not (file := files.get(number)):
                continue
            file.columns, file.rows = columns, rows - bad
            if with_time:
                span = EPOCH + timedelta(microseconds=first), EPOCH + timedelta(microseconds=last)
                file.span = span if with_time == rows - bad else None
                counts.cover(*span)
            counts.files += 1
            counts.read += rows
            rejected += bad
        counts.rejected += rejected
        return rejected

    def _leave_out_forgotten(self, batch: Batch, source: Source, columns: tuple[str, ...]) -> None:
        if (column := user_column(columns)) and (digests := forgotten(self.lake)):
            good, bad = leave_out(self.db, batch.typed, digests, column, batch.deliveries)
            self.tally.tables[self.table].read -= good + bad
            self.tally.tables[self.table].rejected -= bad
            if good + bad:
                self.tally.notes.append(f"{source.label}: rows of forgotten people left out: {good + bad:,}.")

    def _refuse_all(self, stage: Stage, refusals: Iterable[tuple[IngestedFile, Refusal]]) -> None:
        for file, refusal in list(refusals):
            self._refuse(stage, file, refusal)

    def _refuse(self, stage: Stage, file: IngestedFile, refusal: Refusal) -> None:
        stage.remove(file)
        self.tally.refused.append(f"{file.name}: {refusal}")
