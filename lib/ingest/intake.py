"""Taking the sources' files into the lake: find, read, merge. All of a table's sources change it in one commit."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from nightmill.lib.ingest import rejects
from nightmill.lib.ingest.arrivals import Arrivals, local_exports, stranded_sources
from nightmill.lib.ingest.bookmark import Bookmark
from nightmill.lib.ingest.fetching import Fetched, fetched
from nightmill.lib.ingest.gone_files import Remnant, explain, find_remnants, gone_files
from nightmill.lib.ingest.keys import find_clashes
from nightmill.lib.ingest.ledger import IngestedFile, Ledger
from nightmill.lib.ingest.merge import Change, Merge
from nightmill.lib.ingest.precision import measure_precision
from nightmill.lib.ingest.reading import Reader, TypedRows
from nightmill.lib.ingest.recency import date_arrivals, standing
from nightmill.lib.ingest.relabelling import follow_config
from nightmill.lib.ingest.scratch import scratch
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import shape_of
from nightmill.lib.ingest.tally import Counts, Tally
from nightmill.lib.store.compaction import compact
from nightmill.lib.store.lake_writer import integers
from nightmill.lib.store.workspace import Workspace


def take_sources(
    sources: Sequence[Source],
    workspace: Workspace,
    folder: Path,
    timezone: str = "UTC",
    ids: Mapping[str, Collection[str]] | None = None,
    force: bool = False,
) -> Tally:
    """Relative paths start at `folder`. `ids` are, by table, further columns that hold ids even if they are digits.

    With `force`, rows that should be read again but whose files are gone stay as they were read.
    """
    tally = Tally({source.table: Counts() for source in sources})
    workspace.record_format()
    with workspace.lock("lake"):
        for table, counts in tally.tables.items():
            intake = _Intake(workspace, folder, table, timezone, tally, force)
            intake.take([source for source in sources if source.table == table], (ids or {}).get(table, ()))
            if counts.new or counts.updated:
                compact(workspace.lake, table)
        if any(counts.rejected for counts in tally.tables.values()):
            compact(workspace.lake, rejects.TABLE)
        if any(counts.read for counts in tally.tables.values()) or workspace.lake.versions():
            rejects.create_rejects(workspace.lake)
    return tally


@dataclass
class _Feed:
    """One source's part in a run."""

    arrivals: Arrivals
    found: Fetched
    remnants: list[Remnant] = field(default_factory=list)
    taken: list[IngestedFile] = field(default_factory=list)
    stopped: bool = False
    """Whether it stays as it is, since only some of its rows could follow a change of settings."""

    @property
    def is_complete(self) -> bool:
        taken = {one.number for one in self.taken if not one.unfinished}
        return not self.stopped and all(one.number in taken for _, one in self.arrivals.unread)

    def next_files(self) -> dict[int, IngestedFile | None]:
        """By number, what takes the place of a file of the ledger."""
        if self.stopped:
            return {}
        places: dict[int, IngestedFile | None] = dict.fromkeys(one.number for one in gone_files(self.arrivals))
        places |= {one.file.number: one.file for one in self.remnants if one.lines is None}
        replaced = self.arrivals.replaced
        return places | {replaced[one.number].number: one for one in self.taken if one.number in replaced}


@dataclass
class _Intake:
    workspace: Workspace
    folder: Path
    table: str
    timezone: str
    tally: Tally
    force: bool

    def take(self, sources: Sequence[Source], ids: Collection[str]) -> None:
        lake = self.workspace.lake
        before = Ledger.load(lake, self.table)
        ledger, exports = before.model_copy(deep=True), local_exports(sources, self.folder, self.workspace.root)
        follow_config(ledger, sources, exports)
        self.tally.refused += stranded_sources(ledger, sources, self.timezone, self.force)
        ledger.timezone = self.timezone
        with ExitStack() as stack:
            feeds = []
            for source in sources:
                arrivals = Arrivals(source, ledger, self.timezone, self.tally)
                if source.is_local:
                    feeds.append(_Feed(arrivals, Fetched(source, exports[source.label])))
                else:
                    last = Bookmark() if arrivals.starts_over else ledger.bookmarks.get(source.label, Bookmark())
                    feeds.append(_Feed(arrivals, stack.enter_context(fetched(source, last, self.workspace.root))))
                self._sort(feeds[-1])
            date_arrivals([one for feed in feeds for _, one in feed.arrivals.unread if not one.saved_ns])
            for feed in feeds:
                self._check_gone_files(feed)
            unread = any(feed.arrivals.unread or gone_files(feed.arrivals) for feed in feeds if not feed.stopped)
            if unread or not before.merged or _places(before) != _places(ledger):
                db = stack.enter_context(scratch(lake))
                self._merge(Reader(db, lake, self.table, self.timezone, ids, self.tally, stack), feeds, before, ledger)
                return
        self._close(feeds, ledger, Change())
        if ledger != before:
            ledger.save(lake, self.table)

    def _sort(self, feed: _Feed) -> None:
        found = feed.found
        if found.failure:
            self.tally.refused.append(found.failure)
            self.tally.passing |= found.passing
            feed.stopped = True
        elif found.source.is_local and not found.exports:
            feed.arrivals.report_no_files(self.folder)
        feed.arrivals.sort(found.exports, found.source)

    def _check_gone_files(self, feed: _Feed) -> None:
        arrivals = feed.arrivals
        feed.remnants = [] if feed.stopped else find_remnants(arrivals, feed.found, self.workspace)
        if feed.remnants and arrivals.misread and not self.force:
            self.tally.refused.append(explain(arrivals, feed.remnants))
            feed.stopped = True
        elif feed.remnants and arrivals.misread:
            rows = sum(one.rows for one in feed.remnants)
            self.tally.notes.append(f"{arrivals.source.label}: {rows:,} rows stay as earlier settings read them.")

    def _merge(self, reader: Reader, feeds: Sequence[_Feed], before: Ledger, ledger: Ledger) -> None:
        active = [feed for feed in feeds if not feed.stopped]
        leaving = {
            one.number for feed in active for one in [*feed.arrivals.replaced.values(), *gone_files(feed.arrivals)]
        }
        if all(one.number in leaving or one.retracted for one in ledger.files) and not any(f.remnants for f in active):
            reader.numeric.clear()  # The features' types were chosen by readings that are no longer there.
        for feed in active:
            earlier = [one for one in feed.arrivals.known if one.number not in leaving and not one.retracted]
            feed.taken = reader.read(feed.found.source, feed.arrivals.unread, earlier) if feed.arrivals.unread else []
        faults: dict[int, str] = {}
        for rows in reader.typed:
            measure_precision(reader.db, rows)
            faults |= find_clashes(reader.db, shape_of(self.table), rows.view, rows.files[0].columns)
        kept = [rows for feed in active for rows in self._kept_lines(reader, feed)]
        while True:
            for feed in active:
                self._refuse(reader, feed, faults)
            after = _next_ledger(ledger, feeds)
            numbers = {one.number for one in after.files}
            typed = [
                replace(rows, files=[one for one in rows.files if one.number in numbers])
                for rows in reader.typed + kept
            ]
            merge = Merge(reader.db, reader.lake, self.table, before, after, [rows for rows in typed if rows.files])
            new = {one.number for feed in active for one in feed.taken if one.number not in feed.arrivals.replaced}
            if not (faults := merge.resolve(refusable=new)):
                break
        change = merge.compare()
        self._close(feeds, after, change)
        merge.commit()

    def _kept_lines(self, reader: Reader, feed: _Feed) -> Iterator[TypedRows]:
        """What is left of a gone file comes in as its new reading."""
        for remnant in [one for one in feed.remnants if one.lines is not None]:
            file = replace(remnant.file, number=feed.arrivals.ledger.next_number(), rows=remnant.rows)
            feed.arrivals.replaced[file.number] = remnant.file
            feed.taken.append(file)
            lines = reader.db.from_arrow(remnant.lines)
            lines.project(f"*, {file.number} as _delivery, null::varchar as _reason").create(f"kept_{file.number}")
            yield TypedRows(f"kept_{file.number}", [file], 0)

    def _refuse(self, reader: Reader, feed: _Feed, faults: Mapping[int, str]) -> None:
        arrivals = feed.arrivals
        self.tally.refused += [f"{one.name}: {faults[one.number]}" for one in feed.taken if one.number in faults]
        good = {one.number for one in feed.taken if one.number not in faults}
        # Rows under the old settings beside the same rows under the new ones would be there twice.
        due = [one.number for _, one in arrivals.unread if gone_files(arrivals) or arrivals.is_misread(one.number)]
        if not feed.stopped and not good.issuperset(due):
            feed.stopped, good = True, set()
            self.tally.notes.append(
                f"{arrivals.source.label} must be read again as a whole, and stays as it was until its refused files "
                "are mended, or retracted and removed."
            )
        self._uncount(reader, [one for one in feed.taken if one.number not in good])
        feed.taken = [one for one in feed.taken if one.number in good]

    def _uncount(self, reader: Reader, files: Sequence[IngestedFile]) -> None:
        """For files that were read and then refused."""
        counts = self.tally.tables[self.table]
        for rows in reader.typed if files else ():
            [(read, bad, number)] = reader.db.execute(f"""
                select count(*), count(_reason), count(distinct _delivery) from {rows.view}
                where _delivery in {integers(one.number for one in files if one in rows.files)}
            """).fetchall()
            counts.read, counts.rejected, counts.files = (
                counts.read - read,
                counts.rejected - bad,
                counts.files - number,
            )

    def _close(self, feeds: Sequence[_Feed], ledger: Ledger, change: Change) -> None:
        """Bring the rest of the ledger up to date, and count."""
        standing_numbers = {one.number for one in standing(ledger.files)}
        for feed in feeds:
            arrivals, label = feed.arrivals, feed.arrivals.source.label
            new = [one for one in feed.taken if one.number not in arrivals.replaced]
            if not feed.stopped:
                arrivals.settle([one for one in ledger.files if one.source == label])
            if feed.found.bookmark and feed.is_complete:
                ledger.bookmarks[label] = feed.found.bookmark
            elif arrivals.starts_over and not feed.stopped:
                ledger.bookmarks.pop(label, None)
            arrivals.take_pulse(sum(change.written[one.number] for one in new))
            if older := [one.name for one in new if one.columns and one.number not in standing_numbers]:
                more = f" and {len(older) - 1:,} more are" if older[1:] else " is"
                self.tally.notes.append(f"{older[-1]}{more} older than the snapshot in the lake.")
        counts = self.tally.tables[self.table]
        counts.new, counts.updated = change.written.total() - change.updated, change.updated
        counts.removed = change.removed


def _next_ledger(ledger: Ledger, feeds: Sequence[_Feed]) -> Ledger:
    """It shares all but its list of files with `ledger`."""
    places = {number: file for feed in feeds for number, file in feed.next_files().items()}
    files = [file for one in ledger.files if (file := places.get(one.number, one))]
    files += [one for feed in feeds for one in feed.taken if one.number not in feed.arrivals.replaced]
    return ledger.model_copy(update={"files": files})


def _places(ledger: Ledger) -> list[tuple[int, str, str]]:
    return [(one.number, one.mode, one.source) for one in standing(ledger.files)]
