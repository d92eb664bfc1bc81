"""One source's part in a run: the files that it offers, which of them are ingested, and its entries in the ledger."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from nightmill.lib.core import sql
from nightmill.lib.core.errors import TransientError, UserError
from nightmill.lib.ingest.changes import Changes
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.fetching import fetch_exports
from nightmill.lib.ingest.ledger import IngestedFile, Ledger, numbers
from nightmill.lib.ingest.load.merge import MergeCounts
from nightmill.lib.ingest.load.related_files import active_files
from nightmill.lib.ingest.missing_files import OrphanLines, explain, find_orphans, missing_files, without_misread_lines
from nightmill.lib.ingest.normalize.reader import Reader, TypedRows
from nightmill.lib.ingest.scratch import spool_folder
from nightmill.lib.ingest.settings import Fetched
from nightmill.lib.store.lake import Lake


@dataclass
class SourceRun:
    changes: Changes
    lake: Lake
    orphans: list[OrphanLines] = field(default_factory=list)
    taken: list[IngestedFile] = field(default_factory=list)
    stopped: bool = False
    """Whether the source stays as it is, since its fetch failed or only some of its rows could follow new settings."""

    def fetch(self, local: list[Export] | None) -> None:
        """`local` are the source's files, if they are read where they are."""
        changes, source = self.changes, self.changes.source
        self.found = Fetched(source, local or [])
        if local is None:
            bookmark = None if changes.starts_over else changes.ledger.bookmarks.get(source.label)
            try:
                self.found = fetch_exports(source, bookmark, spool_folder(self.lake))
            except UserError as error:
                self._stop(str(error))
                changes.summary.transient |= isinstance(error, TransientError)
        changes.find_unread(self.found.exports, self.found.source.mode)

    def _stop(self, cause: str) -> None:
        self.changes.summary.refused.append(cause)
        self.stopped = True

    @property
    def leaving(self) -> list[IngestedFile]:
        """The ledger's files that are due to be read again, or to go."""
        return [] if self.stopped else [*self.changes.replaced.values(), *missing_files(self.changes)]

    @property
    def leaving_whole(self) -> list[IngestedFile]:
        """`leaving`, if none of their lines stay."""
        return [] if self.orphans else self.leaving

    @property
    def has_work(self) -> bool:
        return not self.stopped and bool(self.changes.unread or self.leaving)

    @property
    def new(self) -> list[IngestedFile]:
        return [file for file in self.taken if file.number not in self.changes.replaced]

    def check_missing_files(self, force: bool) -> None:
        changes, label = self.changes, self.changes.source.label
        retracted = any(file.partition and file.retracted for file in changes.known)
        if retracted and changes.starts_over and not (self.stopped or force):
            self._stop(
                f"{label}: it must be fetched again from the start, which may bring back the rows that were retracted. "
                "Remove them from the database or the query, and go on with `nightmill run ingest --force`"
            )
        self.orphans = [] if self.stopped else find_orphans(changes, self.found, self.lake)
        if self.orphans and changes.misread and not (force or changes.uses_less):
            self._stop(explain(changes, self.orphans))
        elif self.orphans and changes.misread and force:
            changes.summary.notes.append(f"{label}: rows that are gone from the source stay as they were read.")

    def read(self, reader: Reader) -> None:
        leaving = numbers(self.leaving)
        earlier = [file for file in self.changes.known if file.number not in leaving and not file.retracted]
        self.taken = reader.read(self.found.source, self.changes.unread, earlier) if self.changes.unread else []

    def kept_lines(self, reader: Reader) -> Iterator[TypedRows]:
        """The lines that are left of a missing file replace it, as if it had been read again."""
        changes, leaving = self.changes, numbers(self.leaving)
        outdated = [other for other in changes.known if other.outdated and not other.retracted]
        missing = [other for other in outdated if other.columns and other.number not in leaving]
        replaced = numbers(changes.replaced[other.number] for other in self.taken if other.number in changes.replaced)
        read_again = [other for other in outdated if other.number in replaced]
        for orphan in self.orphans + without_misread_lines(reader, changes.ledger, read_again, missing):
            if orphan.lines:
                lines = reader.db.sql(f"from {sql.parquet_files([str(orphan.lines)])}")
                file = replace(orphan.file, number=changes.ledger.next_number(), rows=len(lines))
                changes.replaced[file.number] = orphan.file
                self.taken.append(file)
                lines.project(f"*, {file.number} as _delivery, null::varchar as _reason").create(f"kept_{file.number}")
                yield TypedRows(f"kept_{file.number}", [file], Counter())

    def refuse(self, faults: Mapping[int, str]) -> None:
        """`faults` has the cause for each file that was read and must stay out."""
        changes, read = self.changes, self.taken
        changes.summary.refused += [f"{file.name}: {faults[file.number]}" for file in read if file.number in faults]
        good = {file.number for file in read if file.number not in faults}
        # Rows under the old settings beside the same rows under the new ones would be there twice.
        replaces_missing = any(file.columns for file in missing_files(changes))
        due = [file.number for _, file in changes.unread if replaces_missing or changes.is_misread(file.number)]
        if not self.stopped and not good.issuperset(due):
            self.stopped, good = True, set()
            changes.summary.warnings.append(
                f"{changes.source.label} must be read again as a whole, and stays as it was until its refused files "
                "can be read, or are taken back with `nightmill retract FILE`."
            )
        self.taken = [file for file in read if file.number in good]

    def successors(self) -> dict[int, IngestedFile | None]:
        """By number, what takes the place of a file of the ledger."""
        if self.stopped:
            return {}
        places: dict[int, IngestedFile | None] = dict.fromkeys(one.number for one in missing_files(self.changes))
        places |= {one.file.number: one.file for one in self.orphans if one.lines is None}
        replaced = self.changes.replaced
        return places | {replaced[one.number].number: one for one in self.taken if one.number in replaced}

    def close(self, ledger: Ledger, merged: MergeCounts) -> None:
        """Bring the source's other entries in the next ledger up to date."""
        changes, label = self.changes, self.changes.source.label
        own = [other for other in ledger.files if other.source == label]
        finished = {file.number for file in self.taken if not file.unfinished}
        if not self.stopped:
            complete = all(file.number in finished for _, file in changes.unread)
            if complete or changes.starts_over:
                ledger.bookmarks.pop(label, None)
            if complete and self.found.bookmark is not None:
                ledger.bookmarks[label] = self.found.bookmark
            changes.settle(own)
        changes.record_freshness(sum(merged.written[other.number] for other in self.new), self.new)
        for other in self.taken:
            if other.number in changes.replaced and changes.replaced[other.number].retracted:
                changes.summary.notes.append(f"{other.name} was retracted, and is taken again with the new settings.")
        in_force = numbers(active_files(own))
        if older := [other.name for other in self.new if other.columns and other.number not in in_force]:
            more = f" and {len(older) - 1:,} more are" if older[1:] else " is"
            changes.summary.notes.append(f"{older[-1]}{more} older than the snapshot in the lake.")
