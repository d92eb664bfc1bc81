"""Which files must be read: new ones, and old ones that today's settings read differently. No row is read here."""

import hashlib
import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.formats.dialect import reads_the_same
from nightmill.lib.ingest.freshness import Freshness
from nightmill.lib.ingest.ledger import READ_SETTINGS, IngestedFile, Ledger, ReadSettings
from nightmill.lib.ingest.settings import Input, Mode, Source
from nightmill.lib.ingest.summary import Summary
from nightmill.lib.ingest.usage import Usage

SQL_WORD = re.compile(r"""'[^']*'|"[^"]*"|--.*|\w+|[^\s;]""")


@dataclass
class Changes:
    """One source against its table's ledger."""

    source: Source
    ledger: Ledger
    timezone: str
    summary: Summary
    unread: list[tuple[Export, IngestedFile]] = field(default_factory=list)
    saved_again: list[IngestedFile] = field(default_factory=list)
    replaced: dict[int, IngestedFile] = field(default_factory=dict)
    """By the number of a file that is read again, its earlier reading."""

    @cached_property
    def known(self) -> list[IngestedFile]:
        return [one for one in self.ledger.files if one.source == self.source.label]

    @property
    def settings(self) -> ReadSettings:
        return ReadSettings.of(self.source, self.timezone)

    @cached_property
    def fingerprint(self) -> str:
        """Format 1 had only the first half. Spaces and comments in a query do not count."""
        source = self.source
        words = [word for word in SQL_WORD.findall(source.query or "") if not word.startswith("--")]
        rest: list[object] = [
            source.delimiter,
            *([words, source.url, source.cursor, source.mode] if source.query else []),
        ]
        rest += [source.usage.model_dump()] if isinstance(source, Input) else []
        halves = source.model_dump_json(include=READ_SETTINGS) + self.timezone, json.dumps(rest)
        return "".join(hashlib.sha256(half.encode()).hexdigest()[:12] for half in halves)

    @cached_property
    def misread(self) -> dict[int, IngestedFile]:
        """The files in the lake that today's settings would read differently."""
        return {file.number: file for file in self.known if not file.retracted and self._reads_differently(file)}

    @property
    def undated(self) -> list[IngestedFile]:
        """The files that are yet to get their place in the order of recency."""
        return [*self.saved_again, *(file for _, file in self.unread if not file.saved_ns)]

    @property
    def starts_over(self) -> bool:
        return bool(self.misread) or any(file.outdated and not file.retracted for file in self.known)

    @property
    def uses_less(self) -> bool:
        """Whether the only change is that the query has stopped using some of the input's columns."""
        old, source = self.ledger.read_settings.get(self.source.label), self.source
        if not (old and isinstance(source, Input)) or self.changed_settings != "`query`":
            return False
        usage = Usage(**old.values["usage"])
        kept = (
            usage.keeps(name) or not source.usage.keeps(name) for file in self.known for name in file.dialect.header
        )
        fields = set(source.usage.fields) <= set(usage.fields) or not any(file.dialect.nested for file in self.known)
        return all(kept) and fields and usage.key == source.usage.key

    @property
    def changed_settings(self) -> str:
        """The names of the settings that differ from those of the last run."""
        new = self.settings
        old = self.ledger.read_settings.get(self.source.label, new)
        changed = [
            name.replace("usage", "query") for name, value in new.values.items() if old.values.get(name) != value
        ]
        changed += ["timezone"] if old.timezone != new.timezone else []
        return " and ".join(f"`{name}`" for name in changed) or "a setting"

    def is_up_to_date(self, exports: Sequence[Export]) -> bool:
        """A file of another size or time is not read through for its digest, since the whole run would do so again."""
        latest = {file.name: (file.size, file.modified_ns) for file in self.known}
        alike = all((file.mode, file.outdated) == (self.source.mode, False) for file in self.known)
        settled = alike and self.ledger.read_settings.get(self.source.label) == self.settings
        if not settled or any(latest.get(export.name) != (export.size, export.modified_ns) for export in exports):
            return False
        self.find_unread(exports, self.source.mode)
        return not self.unread

    def find_unread(self, exports: Sequence[Export], mode: Mode) -> None:
        """Fill `unread` and `replaced`. `mode` is the source's, or the one that its fetch chose."""
        latest = {other.name: other for other in self.known}
        origins = {mark: other.origin for other in self.known for mark in (other.name, other.digest)}
        # A file that is saved again as it was becomes the newest, unless all were copied to a new place.
        times = [(export.modified_ns, latest[export.name].modified_ns) for export in exports if export.name in latest]
        copied = self.source.spec.partitioned or all(now != then for now, then in times)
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
                file = self.describe(export, mode)
            except OSError as error:
                self.summary.refused.append(f"{export.name}: it cannot be read ({error.strerror})")
                continue
            # Two parts of a query's result may be equal, and still be different rows.
            file.origin = origins.get(file.name) or (not file.partition and origins.get(file.digest)) or file.origin
            origins[file.digest] = file.origin
            if last and last.digest == file.digest:
                file.saved_ns = 0 if last in self.saved_again else last.saved_ns
                self.replaced[file.number] = last
            self.unread.append((export, file))

    def describe(self, export: Export, mode: Mode) -> IngestedFile:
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
            fingerprint=self.fingerprint,
            mode=mode,
            partition=self.source.spec.partitioned,
        )

    def is_misread(self, number: int) -> bool:
        """Whether this is the new reading of a file that is in `misread`."""
        return number in self.replaced and self.replaced[number].number in self.misread

    def _must_be_read_again(self, file: IngestedFile) -> bool:
        if file.retracted:
            # A change of settings that concerns no other file is meant to fix this one.
            return self._reads_differently(file) and not self.misread
        return file.number in self.misread or file.outdated or file.unfinished

    def _reads_differently(self, file: IngestedFile) -> bool:
        if self.fingerprint.startswith(file.fingerprint):
            return False
        return file.partition or not reads_the_same(file.dialect, self.source, self.timezone)

    def settle(self, files: Sequence[IngestedFile]) -> None:
        """Record that the source's files, as the next ledger has them, follow today's settings."""
        self.ledger.read_settings[self.source.label] = self.settings
        refused = {file.number for file in self.replaced.values()}
        for file in files:
            if file.retracted and self._reads_differently(file) and file.number not in refused:
                file.fingerprint = ""
                self.summary.notes.append(f"{file.name} is retracted and stays out. A copy under a new name is taken.")
            elif file.number not in refused and not file.retracted:
                file.fingerprint = self.fingerprint
            file.outdated &= file.number in refused

    def report_no_files(self, folder: Path) -> None:
        path = self.source.label
        if self.known:
            self.summary.warnings.append(
                f"No file matches {path} now; {self.source.table} keeps its earlier rows. Check the source's `path`."
            )
        else:
            start = "" if Path(path).is_absolute() else f" in {folder}"
            self.summary.refused.append(f"{path}: no file matches this path{start}; check the source's `path`")

    def record_freshness(self, rows: int, files: Sequence[IngestedFile] = ()) -> None:
        """Users and items change at any time, so only logs are expected to grow regularly."""
        watched = self.source.watched if isinstance(self.source, Input) else self.source.table not in ("users", "items")
        if not (self.known or rows) or not watched:
            return
        freshness = self.ledger.freshness.setdefault(self.source.label, Freshness())
        counts = self.summary.tables[self.source.table]
        if usual := freshness.usual_rows():
            counts.usual = (counts.usual or 0) + usual
        if warning := freshness.record(datetime.now(UTC), rows):
            name = shlex.quote(files[0].name) if len(files) == 1 else "FILE"
            advice = (
                f"If the export is wrong, `nightmill retract {name}` takes it back"
                if rows
                else "Check the job that exports it, then catch up with `nightmill run`"
            )
            self.summary.warnings.append(f"{self.source.label} {warning}. {advice}.")


def check_removed_sources(
    ledger: Ledger, table: str, sources: Sequence[Source], timezone: str, force: bool
) -> list[str]:
    """Sources that have left the config keep their rows, which cannot be read again in a new time zone."""
    faults = []
    for label in sorted(ledger.read_settings.keys() - {source.label for source in sources}):
        old = ledger.read_settings[label]
        settings = {name: value for name, value in old.values.items() if name in (*READ_SETTINGS, "usage")}
        source = (Input if "usage" in settings else Source)(table=table, path=".", **settings)
        files = [file for file in ledger.files if file.source == label and file.span and not file.retracted]
        if force or old.timezone == timezone or all(reads_the_same(file.dialect, source, timezone) for file in files):
            old.timezone = timezone
        else:
            faults.append(
                f"{label}: its rows were read in the time zone {old.timezone}, and it is no longer in `sources`, "
                f"so {source.table} took nothing. Put it back, undo the change, retract its files, or keep its rows as "
                "they are with `nightmill run ingest --force`"
            )
    return faults
