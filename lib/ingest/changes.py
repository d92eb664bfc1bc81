"""What a source has to be read: new files, and old ones that today's settings read differently. No row is read here."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from filelock import Timeout

from nightmill.lib.ingest.extract.files import Export, find_exports
from nightmill.lib.ingest.formats.dialect import reads_the_same
from nightmill.lib.ingest.formats.packing import with_members
from nightmill.lib.ingest.freshness import Pulse
from nightmill.lib.ingest.ledger import READING, IngestedFile, Ledger, Reading
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.summary import Counts, Tally
from nightmill.lib.store.workspace import Workspace

SQL_WORD = re.compile(r"""'[^']*'|"[^"]*"|--.*|\w+|[^\s;]""")


@dataclass
class Arrivals:
    """One source against its table's ledger."""

    source: Source
    ledger: Ledger
    timezone: str
    tally: Tally
    unread: list[tuple[Export, IngestedFile]] = field(default_factory=list)
    saved_again: list[IngestedFile] = field(default_factory=list)
    replaced: dict[int, IngestedFile] = field(default_factory=dict)
    """By the number of a file that is read again, its earlier reading."""

    @cached_property
    def known(self) -> list[IngestedFile]:
        return [one for one in self.ledger.files if one.source == self.source.label]

    @property
    def reading(self) -> Reading:
        return Reading.of(self.source, self.timezone)

    @cached_property
    def fingerprint(self) -> str:
        """Format 1 had only the first half. Spaces and comments in a query do not count."""
        source = self.source
        words = [word for word in SQL_WORD.findall(source.query or "") if not word.startswith("--")]
        rest = [source.delimiter, *([words, source.url, source.cursor, source.mode] if source.query else [])]
        halves = source.model_dump_json(include=READING) + self.timezone, json.dumps(rest)
        return "".join(hashlib.sha256(half.encode()).hexdigest()[:12] for half in halves)

    @cached_property
    def misread(self) -> dict[int, IngestedFile]:
        """The files in the lake that today's settings would read differently."""
        return {one.number: one for one in self.known if not one.retracted and self._reads_differently(one)}

    @property
    def undated(self) -> list[IngestedFile]:
        """The files that are yet to get their place in the order of recency."""
        return [*self.saved_again, *(one for _, one in self.unread if not one.saved_ns)]

    @property
    def starts_over(self) -> bool:
        return bool(self.misread) or any(one.outdated and not one.retracted for one in self.known)

    @property
    def changes(self) -> str:
        """The names of the settings that differ from those of the last run."""
        new = self.reading
        old = self.ledger.readings.get(self.source.label, new)
        changed = [name for name, value in new.settings.items() if old.settings.get(name) != value]
        changed += ["timezone"] if old.timezone != new.timezone else []
        return " and ".join(f"`{name}`" for name in changed) or "a setting"

    def is_up_to_date(self, exports: Sequence[Export]) -> bool:
        """A file of another size or time is not read through for its digest, since the whole run would do so again."""
        latest = {one.name: (one.size, one.modified_ns) for one in self.known}
        alike = all((one.mode, one.outdated) == (self.source.mode, False) for one in self.known)
        settled = alike and self.ledger.readings.get(self.source.label) == self.reading
        if not settled or any(latest.get(export.name) != (export.size, export.modified_ns) for export in exports):
            return False
        self.sort(exports, self.source)
        return not self.unread

    def sort(self, exports: Sequence[Export], fetched: Source) -> None:
        """Fill `unread` and `replaced`. `fetched` is the source with the settings that its fetch has added."""
        latest = {one.name: one for one in self.known}
        origins = {mark: one.origin for one in self.known for mark in (one.name, one.digest)}
        # A file that is saved again as it was becomes the newest, unless all were copied to a new place.
        times = [(export.modified_ns, latest[export.name].modified_ns) for export in exports if export.name in latest]
        copied = self.source.query or all(now != then for now, then in times)
        for export in exports:
            last = latest.get(export.name)
            try:
                stamp = export.stamp
                if last and (stamp == last.stamp or last.digest == export.digest):
                    if export.modified_ns > last.modified_ns and not copied:
                        self.saved_again.append(last)
                    last.size, last.modified_ns, last.changed_ns = stamp
                    if not self._must_be_read_again(last):
                        continue
                file = self.describe(export, fetched)
            except OSError as error:
                self.tally.refused.append(f"{export.name}: it cannot be read ({error.strerror})")
                continue
            # Two parts of a query's result may be equal, and still be different rows.
            file.origin = origins.get(file.name) or (not file.queried and origins.get(file.digest)) or file.origin
            origins[file.digest] = file.origin
            if last and last.digest == file.digest:
                file.saved_ns = 0 if last in self.saved_again else last.saved_ns
                self.replaced[file.number] = last
            self.unread.append((export, file))

    def describe(self, export: Export, fetched: Source) -> IngestedFile:
        (size, modified_ns, changed_ns), number = export.stamp, self.ledger.next_number()
        return IngestedFile(
            number=number,
            origin=number,
            source=self.source.label,
            name=export.name,
            digest=export.digest,
            size=size,
            modified_ns=modified_ns,
            changed_ns=changed_ns,
            reading=self.fingerprint,
            mode=fetched.mode,
            queried=self.source.query is not None,
        )

    def is_misread(self, number: int) -> bool:
        """Whether this is the new reading of a file that is in `misread`."""
        return number in self.replaced and self.replaced[number].number in self.misread

    def _must_be_read_again(self, file: IngestedFile) -> bool:
        if file.retracted:
            # A change of settings that concerns no other file is meant to mend this one.
            return self._reads_differently(file) and not self.misread
        return file.number in self.misread or file.outdated or file.unfinished

    def _reads_differently(self, file: IngestedFile) -> bool:
        if self.fingerprint.startswith(file.reading):
            return False
        return file.queried or not reads_the_same(file.dialect, self.source, self.timezone)

    def settle(self, files: Sequence[IngestedFile]) -> None:
        """Record that the source's files, as the next ledger has them, follow today's settings."""
        self.ledger.readings[self.source.label] = self.reading
        refused = {one.number for one in self.replaced.values()}
        for one in files:
            if one.retracted and self._reads_differently(one) and one.number not in refused:
                one.reading = ""
                self.tally.notes.append(f"{one.name} is retracted and stays out. A copy under a new name is taken.")
            elif one.number not in refused and not one.retracted:
                one.reading = self.fingerprint
            one.outdated &= one.number in refused

    def report_no_files(self, folder: Path) -> None:
        path = self.source.label
        if self.known:
            self.tally.notes.append(f"No file matches {path} now; {self.source.table} keeps its earlier rows.")
        else:
            start = "" if Path(path).is_absolute() else f" in {folder}"
            self.tally.refused.append(f"{path}: no file matches this path{start}; check the source's `path`")

    def take_pulse(self, rows: int) -> None:
        """Users and items change when they change, so only logs have a rhythm."""
        if not (self.known or rows) or self.source.table in ("users", "items"):
            return
        pulse, counts = self.ledger.pulses.setdefault(self.source.label, Pulse()), self.tally.tables[self.source.table]
        if usual := pulse.usual_rows():
            counts.usual = (counts.usual or 0) + usual
        if warning := pulse.beat(datetime.now(UTC), rows):
            self.tally.notes.append(f"{self.source.label} {warning}.")


def stranded_sources(ledger: Ledger, sources: Sequence[Source], timezone: str, force: bool) -> list[str]:
    """Sources that have left the config keep their rows, which a new time zone cannot reach. Says so for each."""
    faults = []
    for label in sorted(ledger.readings.keys() - {source.label for source in sources}):
        reading = ledger.readings[label]
        source = Source(table=sources[0].table, path=label, **{name: reading.settings[name] for name in READING})
        files = [one for one in ledger.files if one.source == label and one.span and not one.retracted]
        if force or reading.timezone == timezone or all(reads_the_same(one.dialect, source, timezone) for one in files):
            reading.timezone = timezone
        else:
            faults.append(
                f"{label}: its rows were read in the time zone {reading.timezone}, and it is no longer in `sources`, "
                f"so {source.table} took nothing. Put it back, undo the change, retract its files, or keep its rows as "
                "they are with `nightmill run ingest --force`"
            )
    return faults


def local_exports(sources: Sequence[Source], folder: Path, workspace: Path) -> dict[str, list[Export]]:
    """By label."""
    local = [source for source in sources if source.is_local]
    return {source.label: with_members(find_exports(str(source.path), folder, workspace), source) for source in local}


def quiet_sources(sources: Sequence[Source], workspace: Workspace, folder: Path, timezone: str) -> list[str] | None:
    """The notes of a run that brought nothing, which counts towards the sources' freshness. None if there is work."""
    if not all(source.is_local for source in sources):
        return None
    with suppress(Timeout), workspace.lock("lake").acquire(timeout=0):
        return _record_quiet_run(sources, workspace, folder, timezone)
    return None


def _record_quiet_run(sources: Sequence[Source], workspace: Workspace, folder: Path, timezone: str) -> list[str] | None:
    tally, changed = Tally({source.table: Counts() for source in sources}), dict[str, Ledger]()
    for table in tally.tables:
        own, ledger = [source for source in sources if source.table == table], Ledger.load(workspace.lake, table)
        saved, exports = ledger.model_dump_json(), local_exports(own, folder, workspace.root)
        if not ledger.merged or any(one.timezone != timezone for one in ledger.readings.values()):
            return None
        for source in own:
            arrivals = Arrivals(source, ledger, timezone, tally)
            if not arrivals.is_up_to_date(exports[source.label]):
                return None
            if not exports[source.label]:
                arrivals.report_no_files(folder)
            arrivals.take_pulse(0)
        changed |= {table: ledger} if ledger.model_dump_json() != saved else {}
    if tally.refused:
        return None
    for table, ledger in changed.items():
        ledger.save(workspace.lake, table)
    return tally.notes
