"""From files to typed rows: open, stage, settle dates and decimals, type, and refuse the files that cannot be taken."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial

import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.core.metric_columns import holds_samples
from nightmill.lib.core.progress import track
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.forgotten import leave_out
from nightmill.lib.ingest.formats.dialect import dialect_of, usage_settings
from nightmill.lib.ingest.formats.opening import open_export
from nightmill.lib.ingest.ledger import IngestedFile, numbers, rows_by_file
from nightmill.lib.ingest.normalize import typed
from nightmill.lib.ingest.normalize.date_order import settle_order
from nightmill.lib.ingest.normalize.features import Column, choose_columns, find_times
from nightmill.lib.ingest.normalize.inputs import add_input_columns
from nightmill.lib.ingest.normalize.nested import NestedColumns
from nightmill.lib.ingest.normalize.numbers import define_numbers, mark_signs, settle_marks
from nightmill.lib.ingest.normalize.renamed import renamed_columns
from nightmill.lib.ingest.normalize.repeated_hour import split_repeated_hours
from nightmill.lib.ingest.normalize.staging import Batch, Stage
from nightmill.lib.ingest.normalize.times import define_times, measure_precision, parse_written_times
from nightmill.lib.ingest.normalize.typed import as_text, check_bad_rows, local_times, type_rows
from nightmill.lib.ingest.rejects import TOLERATED_ROWS
from nightmill.lib.ingest.scratch import scratch_folder
from nightmill.lib.ingest.settings import DateOrder, Input, Source
from nightmill.lib.ingest.summary import Summary
from nightmill.lib.ingest.tables import EVENTS, MEASUREMENTS, BadFile, plain, schema_of
from nightmill.lib.store.lake import Lake

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class TypedRows:
    view: str
    """It has the files' columns, `_delivery`, `_line`, and for a bad row `_reason` and `_raw`. It may also have the
    rows of refused files."""
    files: list[IngestedFile]
    """They all have the same columns."""
    rejected: Counter[int]
    """By file."""


@dataclass
class Reader:
    """Reads the files of one table's sources. `db` comes from `scratch`."""

    db: sql.Connection
    lake: Lake
    table: str
    timezone: str
    ids: Collection[str]
    """Further columns that hold ids, even if they are digits."""
    summary: Summary
    typed: list[TypedRows] = field(default_factory=list)
    numeric: dict[str, bool] = field(default_factory=dict)
    """For each column of the table and of the files so far, whether it holds numbers. Where a file shows that a
    feature is text after all, this turns False, and all views of `typed` have text there."""
    timed: set[str] = field(default_factory=set)
    """Those of them that hold times."""

    def __post_init__(self) -> None:
        define_numbers(self.db)
        define_times(self.db, self.timezone)
        if "available" in schema_of(self.table).columns:
            typed.define_availability(self.db)
        if (version := self.lake.version(self.table)) is not None:
            self.numeric = {one.name: one.type == "double" for one in self.lake.schema(self.table, version)}
            self.timed = {one.name for one in self.lake.schema(self.table, version) if pa.types.is_timestamp(one.type)}

    def forget_kinds(self) -> None:
        self.numeric, self.timed = {}, set()

    def read(
        self, source: Source, files: Sequence[tuple[Export, IngestedFile]], earlier: Sequence[IngestedFile]
    ) -> list[IngestedFile]:
        """The files that are not refused, now described. `earlier` are the source's other files, oldest first."""
        schema, folder = schema_of(self.table), scratch_folder(self.lake) / str(files[0][1].number)
        self.ids = source.usage.ids if isinstance(source, Input) else self.ids
        with ThreadPoolExecutor(2) as threads:
            stage = Stage(self.db, schema, self.ids, self.timezone, folder, threads)
            empty = self._stage(stage, source, files)
        self._refuse(stage, renamed_columns(source, stage.files, earlier))
        dates = {}
        for batch in stage.batches:
            batch.other_times = find_times(batch, self.numeric, self.timed) if isinstance(source, Input) else []
            if written := typed.written_times(batch):
                self.db.execute(f"create view {batch.table}_odd as {written}")
                dates.update(parse_written_times(self.db, f"{batch.table}_odd"))
        order, causes = settle_order(source.date_order, stage.files, dates, earlier)
        self._refuse(stage, causes)
        for batch in stage.batches:
            if "available" in schema.columns and "available" in batch.columns:
                self._check_availability(stage, batch)
            if schema is EVENTS and "label" not in map(plain, source.columns) and typed.has_other_labels(batch):
                batch.arrow_schema = batch.arrow_schema.remove(batch.arrow_schema.get_field_index("label"))
                self.summary.notes.append(f"{source.label}: its column `label` is left out, as it is not 1 or 0.")
            if batch.files:
                self._type(stage, batch, source, order, [*earlier, *stage.files])
        return [*empty, *stage.files]

    def _stage(self, stage: Stage, source: Source, files: Sequence[tuple[Export, IngestedFile]]) -> list[IngestedFile]:
        """Returns the files without rows."""
        empty, refused, notes = [], [], self.summary.notes
        for export, file in track(files, f"Reading {self.table}"):
            nested = NestedColumns(source.usage) if isinstance(source, Input) else None
            try:
                with open_export(export, source) as raw:
                    raw.chunks = nested.cleaned(raw.chunks) if nested else raw.chunks
                    has_rows = stage.add(raw, file)
                if source.mode == "snapshot" and (raw.waiting or not has_rows):
                    raise BadFile("it is empty or unfinished, so it cannot replace the last snapshot")
            except BadFile as error:
                self.summary.refused.append(f"{file.name}: {error}")
                refused.append(file.number)
                continue
            file.dialect = dialect_of(raw, export.name, source)
            if nested:
                file.dialect.nested, needs = nested.structures, usage_settings(source)
                file.dialect.needs |= {
                    key: [needs[key]] for key in ["usage", *(["fields"] if nested.structures else [])]
                }
            file.unfinished = bool(raw.waiting)
            if raw.waiting:
                notes.append(f"{file.name}: line {raw.waiting[0]} is unfinished and waits for a later run.")
            elif not has_rows:
                empty.append(file)
                notes.append(f"{file.name} has no rows.")
        stage.create_views()
        stage.remove(refused)
        return empty

    def _check_availability(self, stage: Stage, batch: Batch) -> None:
        files = {file.number: file for file in batch.files}
        for number, rows, unknown, line in typed.unknown_words(batch):
            found = f"{unknown:,} of its {rows:,} items have an unknown word under available, first in line {line}"
            advice = "export true and false, or leave the column out with `columns: {available: null}`"
            if unknown > max(TOLERATED_ROWS, rows / 2):
                self._refuse(stage, {number: f"{found}; {advice}"})
            else:
                self.summary.warnings.append(f"{files[number].name}: {found}. They count as not on sale; {advice}.")

    def _type(
        self, stage: Stage, batch: Batch, source: Source, order: DateOrder | None, others: Sequence[IngestedFile]
    ) -> None:
        """`others` are all the source's files so far."""
        files = len(batch.files)
        units = {name: unit for other in others for name, unit in other.dialect.units.items()}
        choose = partial(choose_columns, batch, self.numeric, self.ids, units)
        columns = choose()
        measured = (one.kind in ("number", "label") or holds_samples(one.staged, batch.columns) for one in columns)
        if batch.schema is MEASUREMENTS and not any(measured):
            cause = f"it has no column of numbers, which the measurement table '{self.table}' needs"
            self._refuse(stage, {file.number: f"{cause}; check `table` and `delimiter`" for file in batch.files})
            return
        marked = [column for column in columns if column.kind == "number" and column.staged in batch.marked]
        shapes = {
            one.text: f"select _delivery, _line, {one.text} as text, _alike_{one.staged} as n "
            f"from {batch.first_rows(one.staged)}"
            for one in marked
            if one.staged in batch.schema.columns
        }
        signs = mark_signs(self.db, batch.table, [column.text for column in marked], shapes)
        commas, causes = settle_marks(source.decimal, batch.files, signs, others)
        self._refuse(stage, causes)
        type_rows(batch, columns, commas, order)
        self._refuse(stage, check_bad_rows(batch))
        # A refused file has no say in what its neighbours' columns hold.
        if 0 < len(batch.files) < files and choose() != columns:
            self._type(stage, batch, source, order, others)
        elif batch.files:
            self._accept(stage, batch, source, columns)

    def _accept(self, stage: Stage, batch: Batch, source: Source, columns: Sequence[Column]) -> None:
        if timed := any(column.kind == "time" and column.name == "time" for column in columns):
            self._place_local_times(batch, columns)
        places = {name: place for place, name in enumerate(batch.schema.columns)}
        names = tuple(sorted((column.name for column in columns), key=lambda name: places.get(name, len(places))))
        if isinstance(source, Input):
            added, causes = add_input_columns(batch, names, source.usage)
            self._refuse(stage, causes)
            if not batch.files:
                return
            names += added
        for file in batch.files:
            file.columns = names
            file.dialect.needs |= {"timezone": [self.timezone]} if batch.other_times else {}
            file.dialect.units = {one.name: one.unit for one in columns if one.unit and one.name not in places}
        self._count_rows(batch, timed=timed)
        rejected = f"{batch.table}_faults"
        if left_out := leave_out(self.db, self.lake, batch.typed, batch.files):
            self.summary.notes.append(f"{source.label}: rows of forgotten people left out: {left_out:,}.")
            rejected = f"{batch.typed} where _reason is not null"
        measure_precision(self.db, f"from {batch.typed} where _reason is null", batch.files)
        self._keep_kinds(columns)
        self.typed.append(TypedRows(batch.typed, batch.files, rows_by_file(self.db, rejected)))

    def _place_local_times(self, batch: Batch, columns: Sequence[Column]) -> None:
        rows = batch.firsts if batch.everywhere("_clock") else batch.table
        files = numbers(batch.files)
        if not batch.everywhere("_local"):
            files = set(sql.column(self.db, f"select distinct _delivery from ({local_times(batch, rows)})"))
        for file in batch.files:
            if file.number in files:
                file.dialect.needs["timezone"] = [self.timezone]
        if files and self.timezone != "UTC":
            split_repeated_hours(batch, columns, self.timezone, local_times(batch, batch.table))

    def _keep_kinds(self, columns: Sequence[Column]) -> None:
        """Where a feature has turned out to be text, the rows that were typed before get text too."""
        turned = {one.name for one in columns if one.kind != "number" and self.numeric.get(one.name)}
        for place, rows in enumerate(self.typed):
            if names := [sql.name(name) for name in rows.files[0].columns if name in turned]:
                texts = ", ".join(f"{as_text(name)} as {name}" for name in names)
                self.db.execute(f"create view {rows.view}_text as select * replace ({texts}) from {rows.view}")
                self.typed[place] = replace(rows, view=f"{rows.view}_text")
        self.numeric |= {column.name: column.kind == "number" for column in columns}
        self.timed |= {column.name for column in columns if column.kind == "time"}

    def _count_rows(self, batch: Batch, *, timed: bool) -> None:
        """Note each file's good rows, and the time that they span."""
        time = "epoch_us(time)" if timed else "null::int"
        files = {file.number: file for file in batch.files}
        found = self.db.execute(f"""
            select _delivery, count(*), count({time}), min({time}), max({time})
            from {batch.typed} where _reason is null group by _delivery
        """).fetchall()
        for number, rows, with_time, first, last in found:
            if file := files.get(number):
                file.rows = rows
                if with_time:
                    span = EPOCH + timedelta(microseconds=first), EPOCH + timedelta(microseconds=last)
                    file.span = span if with_time == rows else None
                    self.summary.tables[self.table].cover(*span)

    def _refuse(self, stage: Stage, causes: Mapping[int, str]) -> None:
        """`causes` are by file."""
        names = {file.number: file.name for file in stage.files}
        self.summary.refused += [f"{names[number]}: {cause}" for number, cause in causes.items()]
        stage.remove(causes)
