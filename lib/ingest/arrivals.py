"""What has arrived from a source since the last run, told without reading a row. An idle night needs no more."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from nightmill.lib.ingest.exports import Export, find_exports
from nightmill.lib.ingest.ledger import IngestedFile, Ledger
from nightmill.lib.ingest.packing import with_members
from nightmill.lib.ingest.pulse import Pulse
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tally import Counts, Tally
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.workspace import Workspace


@dataclass
class Arrivals:
    """One source's files against its table's ledger, which changes in memory until it is saved."""

    source: Source
    ledger: Ledger
    lake: Lake
    timezone: str
    others: Collection[str]
    """The labels of the table's other sources."""
    tally: Tally

    def __post_init__(self) -> None:
        self.folder = self.lake.folder(self.source.table)
        self.saved = self.ledger.model_dump_json()
        self.counts = self.tally.tables[self.source.table]
        settings = (
            self.source.model_dump_json(include={"columns", "header", "sheet", "date_order", "decimal", "encoding"})
            + self.timezone
        )
        self.reading = hashlib.sha256(settings.encode()).hexdigest()[:12]

    def report_no_files(self, folder: Path) -> None:
        path = self.source.label
        if any(one.source == path for one in self.ledger.deliveries):
            self.tally.notes.append(f"No file matches {path} now; {self.source.table} keeps its earlier rows.")
        else:
            start = "" if Path(path).is_absolute() else f" in {folder}"
            self.tally.refused.append(f"{path}: no file matches this path{start}; check the source's `path`")

    def take_pulse(self, rows: int) -> None:
        """Users and items change when they change, so only logs have a rhythm."""
        if not self.ledger.deliveries or self.source.table in ("users", "items"):
            return
        pulse = self.ledger.pulses.setdefault(self.source.label, Pulse())
        if usual := pulse.usual_rows():
            self.counts.usual = (self.counts.usual or 0) + usual
        if warning := pulse.beat(datetime.now(UTC), rows):
            self.tally.notes.append(f"{self.source.label} {warning}.")

    def fresh(self, exports: list[Export]) -> list[tuple[Export, IngestedFile]]:
        """The files that are new or changed. One whose size and time are as last seen is not even opened."""
        known = [one for one in self.ledger.deliveries if one.source not in self.others]
        latest = {one.name: one for one in known}
        stamps = {(one.digest, one.modified_ns): one for one in known if one.taken}
        origins = {mark: one.origin for one in known for mark in (one.name, one.digest)}
        present = {export.name for export in exports}
        number = max((one.number for one in self.ledger.deliveries), default=0)
        fresh, outdated = [], 0
        for export in exports:
            last = latest.get(export.name)
            try:
                stamp = export.size, export.modified_ns
                # A file that was retracted is read again once the settings that it was read with have changed.
                settled = last and last.taken and not (last.retracted and last.reading != self.reading)
                if last and settled and ((last.size, last.modified_ns) == stamp or last.digest == export.digest):
                    last.source, last.size, last.modified_ns = self.source.label, *stamp
                    outdated += last.reading != self.reading
                    continue
                renamed = stamps.get((export.digest, export.modified_ns))
            except OSError as error:
                self.tally.refused.append(f"{export.name}: it cannot be read ({error.strerror})")
                continue
            if renamed and not last and renamed.name not in present:
                renamed.name = export.name
                present.add(export.name)
                continue
            number += 1
            origin = origins.get(export.name) or origins.get(export.digest) or number
            origins[export.digest] = origin
            delivery = IngestedFile(number, origin, self.source.label, export.name, export.digest, *stamp, self.reading)
            fresh.append((export, delivery))
        if outdated:
            self.tally.notes.append(
                f"{self.source.label}: how it is read changed after {outdated} of its files were "
                "taken. Their rows stay as they were read. A file is read again after `nightmill retract`."
            )
        return fresh

    def save(self) -> None:
        if self.ledger.model_dump_json() != self.saved:
            self.ledger.save(self.folder)
            self.saved = self.ledger.model_dump_json()


@dataclass(frozen=True)
class Quiet:
    notes: list[str]
    sources: list[Arrivals]

    def save(self) -> None:
        """Count it as a run, which the sources' rhythm goes by."""
        for source in self.sources:
            source.save()


def others(source: Source, sources: Sequence[Source]) -> set[str]:
    return {other.label for other in sources if other.table == source.table} - {source.label}


def quiet_sources(sources: Sequence[Source], workspace: Workspace, folder: Path, timezone: str) -> Quiet | None:
    """None if taking the sources may do more than to note that nothing came. The caller holds the lake's lock."""
    if not all(source.is_local for source in sources):
        return None
    lake, tally, looked = workspace.lake, Tally({source.table: Counts() for source in sources}), []
    ledgers = {table: Ledger.load(lake.folder(table)) for table in tally.tables}
    for source in sources:
        ledger = ledgers[source.table]
        arrivals = Arrivals(source, ledger, lake, timezone, others(source, sources), tally)
        exports = local_exports(source, folder, workspace.root)
        if not exports:
            arrivals.report_no_files(folder)
        # `fresh` would read a file with an unknown stamp through for its digest, and the whole run would again.
        stamps = {(one.name, one.size, one.modified_ns) for one in ledger.deliveries}
        unknown = any((export.name, export.size, export.modified_ns) not in stamps for export in exports)
        if ledger.retracting or unknown or arrivals.fresh(exports) or tally.refused:
            return None
        arrivals.take_pulse(0)
        looked.append(arrivals)
    return Quiet(tally.notes, looked)


def local_exports(source: Source, folder: Path, workspace: Path) -> list[Export]:
    return with_members(find_exports(source.label, folder, workspace), source)
