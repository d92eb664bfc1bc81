"""Ingest from end to end: fetch, read, merge. All of a table's sources change it in one commit."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nightmill.lib.core.masking import masking_errors
from nightmill.lib.ingest import rejects
from nightmill.lib.ingest.changes import Changes, check_removed_sources
from nightmill.lib.ingest.fetching import local_exports
from nightmill.lib.ingest.ledger import Ledger, numbers
from nightmill.lib.ingest.load.keys import find_clashes
from nightmill.lib.ingest.load.merge import Merge, MergeCounts, merge_order
from nightmill.lib.ingest.load.related_files import active_files, set_save_times
from nightmill.lib.ingest.moved_files import follow_config
from nightmill.lib.ingest.normalize.reader import Reader
from nightmill.lib.ingest.scratch import scratch, spool_folder, temporary
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.source_run import SourceRun
from nightmill.lib.ingest.summary import Summary, TableCounts
from nightmill.lib.ingest.tables import schema_of
from nightmill.lib.store.compaction import compact
from nightmill.lib.store.workspace import Workspace


def ingest_sources(
    sources: Sequence[Source],
    workspace: Workspace,
    folder: Path,
    timezone: str = "UTC",
    ids: Mapping[str, Collection[str]] | None = None,
    force: bool = False,
) -> Summary:
    """Relative paths start at `folder`. `ids` are, by table, further columns that hold ids even if they are digits.

    With `force`, rows that should be read again but whose files are gone stay as they were read.
    """
    summary = Summary({source.table: TableCounts() for source in sources})
    workspace.record_format()
    with workspace.lock("lake"), masking_errors(), temporary(spool_folder(workspace.lake)):
        for table, counts in summary.tables.items():
            own = [source for source in sources if source.table == table]
            _TableRun(workspace, folder, table, timezone, summary).ingest(own, (ids or {}).get(table, ()), force)
            if counts.new or counts.updated:
                compact(workspace.lake, table)
        if any(counts.rejected for counts in summary.tables.values()):
            compact(workspace.lake, rejects.TABLE)
        if any(counts.read for counts in summary.tables.values()) or workspace.lake.versions():
            rejects.create_rejects(workspace.lake)
    return summary


@dataclass
class _TableRun:
    workspace: Workspace
    folder: Path
    table: str
    timezone: str
    summary: Summary

    def ingest(self, sources: Sequence[Source], ids: Collection[str], force: bool) -> None:
        lake = self.workspace.lake
        before = Ledger.load(lake, self.table)
        ledger, exports = before.model_copy(deep=True), local_exports(sources, self.folder, self.workspace.root)
        follow_config(ledger, sources, exports)
        if faults := check_removed_sources(ledger, sources, self.timezone, force):
            self.summary.refused += faults
            return
        ledger.timezone = self.timezone
        runs = [SourceRun(Changes(source, ledger, self.timezone, self.summary), lake) for source in sources]
        for run in runs:
            if (local := exports.get(run.changes.source.label)) == []:
                run.changes.report_no_files(self.folder)
            run.fetch(local)
        set_save_times([one for run in runs for one in run.changes.undated])
        for run in runs:
            run.check_missing_files(force)
        work = any(run.changes.unread or run.leaving for run in runs if not run.stopped)
        reordered = merge_order(active_files(before.files)) != merge_order(active_files(ledger.files))
        if work or reordered or not before.merged:
            with scratch(lake) as db:
                self._merge(Reader(db, lake, self.table, self.timezone, ids, self.summary), runs, before, ledger)
            return
        for run in runs:
            run.close(ledger, MergeCounts())
        if ledger != before:
            ledger.save(lake, self.table)

    def _merge(self, reader: Reader, runs: Sequence[SourceRun], before: Ledger, ledger: Ledger) -> None:
        active = [run for run in runs if not run.stopped]
        leaving = {one.number for run in active if not run.orphans for one in run.leaving}
        if all(one.number in leaving or one.retracted for one in ledger.files):
            reader.numeric.clear()  # The features' types were chosen by readings that are no longer there.
        for run in active:
            run.read(reader)
        faults: dict[int, str] = {}
        for rows in reader.typed:
            faults |= find_clashes(reader.db, schema_of(self.table), rows.view, rows.files[0].columns)
        typed = [*reader.typed, *(rows for run in active for rows in run.kept_lines(reader))]
        while True:
            for run in active:
                run.refuse(faults)
            after = _next_ledger(ledger, runs)
            merge = Merge(reader.db, reader.lake, self.table, before, after, typed)
            if not (faults := merge.resolve(refusable={one.number for run in active for one in run.new})):
                break
        merged, counts = merge.compare(), self.summary.tables[self.table]
        for run in runs:
            run.close(after, merged)
        merge.commit()
        counts.new = merged.written.total() - merged.updated
        counts.updated, counts.removed = merged.updated, merged.removed
        taken = numbers(file for run in active for file in run.taken)
        read = [(one, rows.rejected[one.number]) for rows in reader.typed for one in rows.files if one.number in taken]
        counts.files, counts.rejected = len(read), sum(rejected for _, rejected in read)
        counts.read = counts.rejected + sum(file.rows for file, _ in read)


def _next_ledger(ledger: Ledger, runs: Sequence[SourceRun]) -> Ledger:
    """It shares all but its list of files with `ledger`."""
    places = {number: file for run in runs for number, file in run.successors().items()}
    files = [file for other in ledger.files if (file := places.get(other.number, other))]
    return ledger.model_copy(update={"files": files + [other for run in runs for other in run.new]})
