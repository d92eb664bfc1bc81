"""Taking the sources' files into the lake: find, read, merge. All of a table's sources change it in one commit."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from nightmill.lib.core.masking import masking_errors
from nightmill.lib.ingest import rejects
from nightmill.lib.ingest.changes import Arrivals, local_exports, stranded_sources
from nightmill.lib.ingest.extract.database.cursors import Bookmark
from nightmill.lib.ingest.extract.files import Export
from nightmill.lib.ingest.fetching import Fetched, fetched
from nightmill.lib.ingest.ledger import Ledger
from nightmill.lib.ingest.load.keys import find_clashes
from nightmill.lib.ingest.load.merge import Change, Merge, merge_order
from nightmill.lib.ingest.load.related_files import date_arrivals, standing
from nightmill.lib.ingest.moved_files import follow_config
from nightmill.lib.ingest.normalize.reader import Reader
from nightmill.lib.ingest.normalize.times import measure_precision
from nightmill.lib.ingest.scratch import scratch
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.source_run import Feed
from nightmill.lib.ingest.summary import Counts, Tally
from nightmill.lib.ingest.tables import shape_of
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
    with workspace.lock("lake"), masking_errors():
        for table, counts in tally.tables.items():
            intake = _Intake(workspace, folder, table, timezone, tally)
            intake.take([source for source in sources if source.table == table], (ids or {}).get(table, ()), force)
            if counts.new or counts.updated:
                compact(workspace.lake, table)
        if any(counts.rejected for counts in tally.tables.values()):
            compact(workspace.lake, rejects.TABLE)
        if any(counts.read for counts in tally.tables.values()) or workspace.lake.versions():
            rejects.create_rejects(workspace.lake)
    return tally


@dataclass
class _Intake:
    workspace: Workspace
    folder: Path
    table: str
    timezone: str
    tally: Tally

    def take(self, sources: Sequence[Source], ids: Collection[str], force: bool) -> None:
        lake = self.workspace.lake
        before = Ledger.load(lake, self.table)
        ledger, exports = before.model_copy(deep=True), local_exports(sources, self.folder, self.workspace.root)
        follow_config(ledger, sources, exports)
        if stranded := stranded_sources(ledger, sources, self.timezone, force):
            self.tally.refused += stranded
            return
        ledger.timezone = self.timezone
        with ExitStack() as stack:
            feeds = [self._find(source, ledger, exports.get(source.label), stack) for source in sources]
            date_arrivals([one for feed in feeds for one in feed.arrivals.undated])
            for feed in feeds:
                feed.check_gone_files(self.workspace, force)
            work = any(feed.arrivals.unread or feed.leaving for feed in feeds if not feed.stopped)
            if work or not before.merged or merge_order(standing(before.files)) != merge_order(standing(ledger.files)):
                db = stack.enter_context(scratch(lake))
                self._merge(Reader(db, lake, self.table, self.timezone, ids, self.tally, stack), feeds, before, ledger)
                return
        for feed in feeds:
            feed.close(ledger, Change())
        if ledger != before:
            ledger.save(lake, self.table)

    def _find(self, source: Source, ledger: Ledger, local: list[Export] | None, stack: ExitStack) -> Feed:
        arrivals = Arrivals(source, ledger, self.timezone, self.tally)
        if local is None:
            last = Bookmark() if arrivals.starts_over else ledger.bookmarks.get(source.label, Bookmark())
            return Feed(arrivals, stack.enter_context(fetched(source, last, self.workspace.root)))
        if not local:
            arrivals.report_no_files(self.folder)
        return Feed(arrivals, Fetched(source, local))

    def _merge(self, reader: Reader, feeds: Sequence[Feed], before: Ledger, ledger: Ledger) -> None:
        active = [feed for feed in feeds if not feed.stopped]
        leaving = {one.number for feed in active if not feed.remnants for one in feed.leaving}
        if all(one.number in leaving or one.retracted for one in ledger.files):
            reader.numeric.clear()  # The features' types were chosen by readings that are no longer there.
        for feed in active:
            feed.read(reader)
        faults: dict[int, str] = {}
        for rows in reader.typed:
            measure_precision(reader.db, rows.good, rows.files)
            faults |= find_clashes(reader.db, shape_of(self.table), rows.view, rows.files[0].columns)
        typed = [*reader.typed, *(rows for feed in active for rows in feed.kept_lines(reader))]
        while True:
            self._uncount(reader, {one.number for feed in active for one in feed.refuse(faults)})
            after = _next_ledger(ledger, feeds)
            merge = Merge(reader.db, reader.lake, self.table, before, after, typed)
            if not (faults := merge.resolve(refusable={one.number for feed in active for one in feed.new})):
                break
        change, counts = merge.compare(), self.tally.tables[self.table]
        for feed in feeds:
            feed.close(after, change)
        merge.commit()
        counts.new = change.written.total() - change.updated
        counts.updated, counts.removed = change.updated, change.removed

    def _uncount(self, reader: Reader, refused: Collection[int]) -> None:
        counts = self.tally.tables[self.table]
        for rows in reader.typed:
            if numbers := [one.number for one in rows.files if one.number in refused]:
                own = f"select count(*), count(_reason) from {rows.view} where _delivery in {integers(numbers)}"
                [(read, bad)] = reader.db.execute(own).fetchall()
                counts.files -= len(numbers)
                counts.read, counts.rejected = counts.read - read, counts.rejected - bad


def _next_ledger(ledger: Ledger, feeds: Sequence[Feed]) -> Ledger:
    """It shares all but its list of files with `ledger`."""
    places = {number: file for feed in feeds for number, file in feed.successors().items()}
    files = [file for one in ledger.files if (file := places.get(one.number, one))]
    return ledger.model_copy(update={"files": files + [one for feed in feeds for one in feed.new]})
