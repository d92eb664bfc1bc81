"""Taking the new files of each source into the lake: find, read, type, check, merge."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa

from nightmill.lib.ingest import rejects
from nightmill.lib.ingest.arrivals import Arrivals, others
from nightmill.lib.ingest.bookmark import Bookmark
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.fetching import Fetched, fetched
from nightmill.lib.ingest.forgotten import forgotten, leave_out, user_column
from nightmill.lib.ingest.formats import open_sheet
from nightmill.lib.ingest.ledger import Delivery, Ledger
from nightmill.lib.ingest.merge import Merge
from nightmill.lib.ingest.numbers import decimal_mark, define_numbers, mark_signs
from nightmill.lib.ingest.rejects import create_rejects, keep_rejects, too_many
from nightmill.lib.ingest.retraction import finish_retraction
from nightmill.lib.ingest.scratch import scratch
from nightmill.lib.ingest.settings import DateOrder, Source
from nightmill.lib.ingest.sheet import Refusal
from nightmill.lib.ingest.staging import Batch, Stage, open_stage
from nightmill.lib.ingest.tables import MEASUREMENTS, shape_of
from nightmill.lib.ingest.tally import Counts, Tally
from nightmill.lib.ingest.times import check_order, define_times, shown_order, spell_times
from nightmill.lib.ingest.typed import Column, choose_columns, type_rows
from nightmill.lib.progress import track
from nightmill.lib.store.compaction import compact
from nightmill.lib.store.workspace import Workspace

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def take_sources(
    sources: Sequence[Source],
    workspace: Workspace,
    folder: Path,
    timezone: str = "UTC",
    ids: Mapping[str, Collection[str]] | None = None,
) -> Tally:
    """Relative paths start at `folder`. `ids` are, by table, further columns that hold ids even if they are digits."""
    tally = Tally({source.table: Counts() for source in sources})
    with workspace.lock("lake"):
        for source in sources:
            ledger = Ledger.load(workspace.lake.folder(source.table))
            finish_retraction(workspace.lake, source.table, ledger)
            with fetched(source, ledger.bookmarks.get(source.label, Bookmark()), folder, workspace.root) as found:
                entities = (ids or {}).get(source.table, ())
                _Intake(found.source, ledger, workspace.lake, timezone, others(source, sources), tally, entities).take(
                    found, folder
                )
        for table, counts in tally.tables.items():
            if counts.new or counts.updated:
                compact(workspace.lake, table)
        if any(counts.rejected for counts in tally.tables.values()):
            compact(workspace.lake, rejects.TABLE)
        if any(counts.read for counts in tally.tables.values()) or workspace.lake.versions():
            create_rejects(workspace.lake)
    return tally


@dataclass
class _Intake(Arrivals):
    ids: Collection[str]
    unfinished: set[int] = field(default_factory=set)

    def take(self, found: Fetched, folder: Path) -> None:
        source, refused, before = self.source, len(self.tally.refused), self.counts.new + self.counts.updated
        if found.failure:
            self.tally.refused.append(found.failure)
            self.tally.passing |= found.passing
        elif source.is_local and not found.exports:
            self.report_no_files(folder)
        if fresh := self.fresh(found.exports):
            with scratch(self.lake) as db, open_stage(db, self.lake, shape_of(source.table)) as stage:
                define_numbers(db)
                define_times(db, self.timezone)
                self._read(stage, fresh)
                order = self._settle_date_order(stage)
                for batch in stage.batches:
                    if batch.deliveries:
                        self._take_batch(stage, batch, order)
        if found.bookmark and len(self.tally.refused) == refused and not self.unfinished:
            self.ledger.bookmarks[source.label] = found.bookmark
        self.take_pulse(self.counts.new + self.counts.updated - before)
        self.save()

    def _read(self, stage: Stage, fresh: list[tuple[Export, Delivery]]) -> None:
        for export, delivery in track(fresh, f"Reading {self.source.table}"):
            try:
                with open_sheet(export, self.source) as sheet:
                    has_rows = stage.add(sheet, delivery)
                if self.source.mode == "snapshot" and (sheet.waiting or not has_rows):
                    raise Refusal("it is empty or unfinished, so it cannot replace the last snapshot")
            except Refusal as refusal:
                self._refuse(stage, delivery, refusal)
                continue
            if sheet.waiting:
                self.unfinished.add(delivery.number)
                self.tally.notes.append(
                    f"{export.name}: line {sheet.waiting[0]} is unfinished and waits for a later run."
                )
            elif not has_rows:
                delivery.taken = True
                self.ledger.deliveries.append(delivery)
                self.tally.notes.append(f"{export.name} has no rows.")
        stage.show()

    def _settle_date_order(self, stage: Stage) -> DateOrder | None:
        signs = {}
        for batch in stage.batches:
            if "time" in shape_of(self.source.table).columns and "time" in batch.columns and batch.is_text("time"):
                stage.db.execute(f"create view {batch.table}_odd as {batch.odd_times}")
                signs.update(spell_times(stage.db, f"{batch.table}_odd"))
        order = self.source.date_order or self.habits.date_order or shown_order(signs.values())
        for delivery in [one for batch in stage.batches for one in batch.deliveries if one.number in signs]:
            try:
                check_order(signs[delivery.number], order)
            except Refusal as refusal:
                self._refuse(stage, delivery, refusal)
        return order

    def _settle_commas(self, stage: Stage, batch: Batch, columns: list[Column]) -> set[int]:
        """The deliveries that write a decimal comma."""
        if self.source.decimal:
            return {one.number for one in batch.deliveries if self.source.decimal == ","}
        written = [column.staged for column in columns if column.kind == "number" and batch.is_text(column.staged)]
        signs = mark_signs(stage.db, batch.table, written)
        if shown := {one.shown for one in signs.values()} - {None}:
            self.habits.decimal = shown.pop() if len(shown) == 1 else None
        commas = set()
        for delivery in [one for one in batch.deliveries if one.number in signs]:
            try:
                if decimal_mark(signs[delivery.number], self.habits.decimal, batch.delimiter) == ",":
                    commas.add(delivery.number)
            except Refusal as refusal:
                self._refuse(stage, delivery, refusal)
        return commas

    def _take_batch(self, stage: Stage, batch: Batch, order: DateOrder | None) -> None:
        db, table, shape = stage.db, self.source.table, shape_of(self.source.table)
        version = self.lake.version(table)
        held = pa.schema([]) if version is None else self.lake.schema(table, version)
        columns = choose_columns(db, batch, shape, held, self.ids)
        if shape is MEASUREMENTS and not any(column.kind in ("number", "label") for column in columns):
            cause = f"it has no column of numbers, which the measurement table '{table}' needs"
            for delivery in list(batch.deliveries):
                self._refuse(stage, delivery, Refusal(f"{cause}; check `table` and `delimiter`"))
            return
        type_rows(db, batch, shape, columns, self._settle_commas(stage, batch, columns), order)
        places = {name: place for place, name in enumerate(shape.columns)}
        names = tuple(sorted((column.name for column in columns), key=lambda name: places.get(name, len(places))))
        taken, rejected = self._check_files(stage, batch, names)
        if not taken:
            return
        self._leave_out_forgotten(stage, batch, names)
        arriving = taken[-1:] if self.source.mode == "snapshot" else taken
        for passed_over in taken[: -len(arriving)]:
            passed_over.columns = ()
        if len(arriving) < len(taken):
            self.tally.notes.append(f"{arriving[0].name} replaces {len(taken) - 1} older snapshots that came with it.")
        merge = Merge(
            db, self.lake, self.source, arriving, list(self.ledger.deliveries), self.ledger.apart_from(self.others)
        )
        self.habits.date_order = order
        self.ledger.habits[self.source.label] = self.habits
        self.ledger.deliveries += taken
        self.save()
        if rejected:
            keep_rejects(db, self.lake, table, taken)
        change = merge.run()
        for delivery in taken:
            delivery.taken = delivery.number not in self.unfinished
        self.save()
        self.counts.new += change.new
        self.counts.updated += change.updated
        self.counts.removed += change.removed

    def _check_files(self, stage: Stage, batch: Batch, columns: tuple[str, ...]) -> tuple[list[Delivery], int]:
        """Refuse the files with too many bad rows, and count and describe the others."""
        time = "epoch_us(time)" if "time" in columns and "time" in shape_of(self.source.table).columns else "null::int"
        deliveries = {one.number: one for one in batch.deliveries}
        found = stage.db.execute(f"""
            select
                _delivery, count(*), count(_reason), min((_line, _reason)) filter (_reason is not null),
                count({time}) filter (_reason is null),
                min({time}) filter (_reason is null), max({time}) filter (_reason is null)
            from typed group by _delivery order by _delivery
        """).fetchall()
        rejected = 0
        for number, rows, bad, example, timed, first, last in found:
            delivery = deliveries[number]
            if too_many(bad, rows):
                cause = f"{bad:,} of its {rows:,} rows are bad, the first in line {example[0]}: {example[1]}"
                self._refuse(stage, delivery, Refusal(cause))
                continue
            delivery.columns, delivery.snapshot = columns, self.source.mode == "snapshot"
            delivery.rows = rows - bad
            if timed:
                span = EPOCH + timedelta(microseconds=first), EPOCH + timedelta(microseconds=last)
                delivery.span = span if timed == rows - bad else None
                self.counts.cover(*span)
            self.counts.files += 1
            self.counts.read += rows
            rejected += bad
        self.counts.rejected += rejected
        return batch.deliveries, rejected

    def _leave_out_forgotten(self, stage: Stage, batch: Batch, columns: tuple[str, ...]) -> None:
        if (column := user_column(columns)) and (digests := forgotten(self.lake)):
            good, bad = leave_out(stage.db, digests, column, batch.delimiter, batch.deliveries)
            self.counts.read -= good + bad
            self.counts.rejected -= bad
            if good + bad:
                self.tally.notes.append(f"{self.source.label}: rows of forgotten people left out: {good + bad:,}.")

    def _refuse(self, stage: Stage, delivery: Delivery, refusal: Refusal) -> None:
        stage.remove(delivery)
        self.tally.refused.append(f"{delivery.name}: {refusal}")
