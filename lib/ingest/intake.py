"""Taking the new files of each source into the lake: find, read, type, check, merge."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import duckdb

from nightmill.lib.ingest import rejects
from nightmill.lib.ingest.arrivals import Arrivals, others
from nightmill.lib.ingest.fetching import Fetched, fetched
from nightmill.lib.ingest.ledger import Bookmark, IngestedFile, Ledger
from nightmill.lib.ingest.merge import Merge
from nightmill.lib.ingest.reading import Reader, TypedRows
from nightmill.lib.ingest.rejects import create_rejects, keep_rejects
from nightmill.lib.ingest.retraction import finish_retraction
from nightmill.lib.ingest.scratch import scratch
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tally import Counts, Tally
from nightmill.lib.store.compaction import compact
from nightmill.lib.store.workspace import Workspace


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

    def take(self, found: Fetched, folder: Path) -> None:
        source, refused, before = self.source, len(self.tally.refused), self.counts.new + self.counts.updated
        if found.failure:
            self.tally.refused.append(found.failure)
            self.tally.passing |= found.passing
        elif source.is_local and not found.exports:
            self.report_no_files(folder)
        taken: list[IngestedFile] = []
        if fresh := self.fresh(found.exports):
            with scratch(self.lake) as db, ExitStack() as stack:
                reader = Reader(db, self.lake, source.table, self.timezone, self.ids, self.tally, stack)
                earlier = [one for one in self.ledger.deliveries if one.source == source.label]
                taken = reader.read(source, fresh, earlier)
                for empty in [one for one in taken if not one.columns]:
                    empty.taken = True
                    self.ledger.deliveries.append(empty)
                for typed in reader.typed:
                    self._merge(db, typed)
        if found.bookmark and len(self.tally.refused) == refused and not any(one.unfinished for one in taken):
            self.ledger.bookmarks[source.label] = found.bookmark
        self.take_pulse(self.counts.new + self.counts.updated - before)
        self.save()

    def _merge(self, db: duckdb.DuckDBPyConnection, typed: TypedRows) -> None:
        taken = typed.files
        db.execute(f"create or replace view typed as from {typed.view}")
        arriving = taken[-1:] if self.source.mode == "snapshot" else taken
        for one in taken:
            one.snapshot = self.source.mode == "snapshot"
        for passed_over in taken[: -len(arriving)]:
            passed_over.columns = ()
        merge = Merge(
            db, self.lake, self.source, arriving, list(self.ledger.deliveries), self.ledger.apart_from(self.others)
        )
        self.ledger.deliveries += taken
        self.save()
        if typed.rejected:
            keep_rejects(db, self.lake, self.source.table, taken)
        change = merge.run()
        for delivery in taken:
            delivery.taken = not delivery.unfinished
        self.save()
        self.counts.new += change.new
        self.counts.updated += change.updated
        self.counts.removed += change.removed
