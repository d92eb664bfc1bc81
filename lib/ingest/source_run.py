"""One source's part in a run: what it found, what of that is taken, and what that makes of its files in the ledger."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from nightmill.lib.ingest.changes import Arrivals
from nightmill.lib.ingest.fetching import Fetched
from nightmill.lib.ingest.ledger import IngestedFile, Ledger
from nightmill.lib.ingest.load.merge import Change
from nightmill.lib.ingest.load.related_files import standing
from nightmill.lib.ingest.missing_files import Remnant, explain, find_remnants, gone_files, without_misread_lines
from nightmill.lib.ingest.normalize.reader import Reader, TypedRows
from nightmill.lib.store.workspace import Workspace


@dataclass
class Feed:
    arrivals: Arrivals
    found: Fetched
    remnants: list[Remnant] = field(default_factory=list)
    taken: list[IngestedFile] = field(default_factory=list)
    stopped: bool = False
    """Whether the source stays as it is, since it is away or only some of its rows could follow new settings."""

    def __post_init__(self) -> None:
        if self.found.failure:
            self.arrivals.tally.refused.append(self.found.failure)
            self.arrivals.tally.transient |= self.found.transient
            self.stopped = True
        self.arrivals.sort(self.found.exports, self.found.source)

    @property
    def leaving(self) -> list[IngestedFile]:
        """The ledger's files that are due to be read again, or to go."""
        return [] if self.stopped else [*self.arrivals.replaced.values(), *gone_files(self.arrivals)]

    @property
    def new(self) -> list[IngestedFile]:
        return [one for one in self.taken if one.number not in self.arrivals.replaced]

    def check_gone_files(self, workspace: Workspace, force: bool) -> None:
        arrivals = self.arrivals
        retracted = any(one.queried and one.retracted for one in arrivals.known)
        if retracted and arrivals.starts_over and not (self.stopped or force):
            arrivals.tally.refused.append(
                f"{arrivals.source.label}: it must be fetched again from the start, which may bring back the rows that "
                "were retracted. Remove them from the database or the query, and go on with "
                "`nightmill run ingest --force`"
            )
            self.stopped = True
        self.remnants = [] if self.stopped else find_remnants(arrivals, self.found, workspace)
        if self.remnants and arrivals.misread and not force:
            arrivals.tally.refused.append(explain(arrivals, self.remnants))
            self.stopped = True
        elif self.remnants and arrivals.misread:
            arrivals.tally.notes.append(
                f"{arrivals.source.label}: rows that are gone from the source stay as they were read."
            )

    def read(self, reader: Reader) -> None:
        leaving = {one.number for one in self.leaving}
        earlier = [one for one in self.arrivals.known if one.number not in leaving and not one.retracted]
        self.taken = reader.read(self.found.source, self.arrivals.unread, earlier) if self.arrivals.unread else []

    def kept_lines(self, reader: Reader) -> Iterator[TypedRows]:
        """What is left of a gone file comes in as its new reading."""
        arrivals, leaving = self.arrivals, {one.number for one in self.leaving}
        read_again = [arrivals.replaced[one.number] for one in self.taken if one.number in arrivals.replaced]
        outdated = [one for one in arrivals.known if one.outdated and one.columns and not one.retracted]
        gone = [one for one in outdated if one.number not in leaving]
        mended = without_misread_lines(
            reader, arrivals.ledger, [one for one in read_again if one.outdated and not one.retracted], gone
        )
        for remnant in [one for one in self.remnants if one.lines is not None] + mended:
            file = replace(remnant.file, number=arrivals.ledger.next_number(), rows=remnant.rows)
            arrivals.replaced[file.number] = remnant.file
            self.taken.append(file)
            lines = (
                reader.db.sql(remnant.lines) if isinstance(remnant.lines, str) else reader.db.from_arrow(remnant.lines)
            )
            lines.project(f"*, {file.number} as _delivery, null::varchar as _reason").create(f"kept_{file.number}")
            yield TypedRows(f"kept_{file.number}", [file], 0)

    def refuse(self, faults: Mapping[int, str]) -> list[IngestedFile]:
        """Returns the files that were read and now stay out."""
        arrivals, read = self.arrivals, self.taken
        arrivals.tally.refused += [f"{one.name}: {faults[one.number]}" for one in read if one.number in faults]
        good = {one.number for one in read if one.number not in faults}
        # Rows under the old settings beside the same rows under the new ones would be there twice.
        standing_in = any(one.columns for one in gone_files(arrivals))
        due = [one.number for _, one in arrivals.unread if standing_in or arrivals.is_misread(one.number)]
        if not self.stopped and not good.issuperset(due):
            self.stopped, good = True, set()
            arrivals.tally.notes.append(
                f"{arrivals.source.label} must be read again as a whole, and stays as it was until its refused files "
                "can be read, or are retracted."
            )
        self.taken = [one for one in read if one.number in good]
        return [one for one in read if one.number not in good]

    def successors(self) -> dict[int, IngestedFile | None]:
        """By number, what takes the place of a file of the ledger."""
        if self.stopped:
            return {}
        places: dict[int, IngestedFile | None] = dict.fromkeys(one.number for one in gone_files(self.arrivals))
        places |= {one.file.number: one.file for one in self.remnants if one.lines is None}
        replaced = self.arrivals.replaced
        return places | {replaced[one.number].number: one for one in self.taken if one.number in replaced}

    def close(self, ledger: Ledger, change: Change) -> None:
        """Bring the source's other entries in the next ledger up to date."""
        arrivals, label = self.arrivals, self.arrivals.source.label
        own, finished = [one for one in ledger.files if one.source == label], {one.number for one in self.taken}
        finished -= {one.number for one in self.taken if one.unfinished}
        if not self.stopped:
            if self.found.bookmark and finished.issuperset(one.number for _, one in arrivals.unread):
                ledger.bookmarks[label] = self.found.bookmark
            elif arrivals.starts_over:
                ledger.bookmarks.pop(label, None)
            arrivals.settle(own)
        arrivals.take_pulse(sum(change.written[one.number] for one in self.new))
        for one in [one for one in self.taken if one.number in arrivals.replaced]:
            if arrivals.replaced[one.number].retracted:
                arrivals.tally.notes.append(f"{one.name} was retracted, and is taken again with the new settings.")
        in_force = {one.number for one in standing(own)}
        if older := [one.name for one in self.new if one.columns and one.number not in in_force]:
            more = f" and {len(older) - 1:,} more are" if older[1:] else " is"
            arrivals.tally.notes.append(f"{older[-1]}{more} older than the snapshot in the lake.")
