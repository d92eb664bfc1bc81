"""One table's part in a run. All of its sources change it in one commit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nightmill.lib.ingest.changes import Changes, check_removed_sources
from nightmill.lib.ingest.fetching import local_exports
from nightmill.lib.ingest.ledger import Ledger, numbers
from nightmill.lib.ingest.load.keys import find_clashes
from nightmill.lib.ingest.load.merge import Merge, MergeCounts, merge_order
from nightmill.lib.ingest.load.related_files import active_files, set_save_times
from nightmill.lib.ingest.moved_files import follow_config
from nightmill.lib.ingest.normalize.reader import Reader
from nightmill.lib.ingest.query_run import QueryRun
from nightmill.lib.ingest.scratch import scratch
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.source_run import SourceRun
from nightmill.lib.ingest.summary import Summary
from nightmill.lib.ingest.tables import schema_of
from nightmill.lib.ingest.transform.queries import Query
from nightmill.lib.ingest.transform.successors import taken_over
from nightmill.lib.store.compaction import compact
from nightmill.lib.store.workspace import Workspace

Run = SourceRun | QueryRun


@dataclass
class TableRun:
    workspace: Workspace
    folder: Path
    table: str
    timezone: str
    summary: Summary
    queries: Sequence[Query] = ()
    """Those of the config, whose inputs are up to date."""
    removed: Sequence[Query] = ()
    labels: list[str] = field(default_factory=list)
    """Of the config's sources without a query."""

    def ingest(self, sources: Sequence[Source], ids: Collection[str] = (), force: bool = False) -> None:
        """`sources` are those without a query."""
        lake, self.labels = self.workspace.lake, [source.label for source in sources]
        before = Ledger.load(lake, self.table)
        ledger, exports = before.model_copy(deep=True), local_exports(sources, self.folder, self.workspace.root)
        follow_config(ledger, sources, exports)
        if faults := check_removed_sources(ledger, self.table, sources, self.timezone, force):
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
        self.update(runs, before, ledger, ids)

    def update(self, sources: Sequence[SourceRun], before: Ledger, ledger: Ledger, ids: Collection[str] = ()) -> None:
        lake, counts = self.workspace.lake, self.summary.tables[self.table]
        queries = [QueryRun(query, ledger, lake, self.summary) for query in self.queries]
        for query in queries:
            query.compute(self.timezone)
        runs: list[Run] = [*sources, *queries]
        if not before.merged or any(run.has_work for run in runs) or self._is_reordered(runs, before, ledger):
            with scratch(lake) as db:
                self._merge(Reader(db, lake, self.table, self.timezone, ids, self.summary), runs, before, ledger)
            if counts.new or counts.updated:
                compact(lake, self.table)
            return
        for run in runs:
            run.close(ledger, MergeCounts())
        if ledger != before:
            ledger.save(lake, self.table)

    def _is_reordered(self, runs: Sequence[Run], before: Ledger, ledger: Ledger) -> bool:
        after, _ = self._next_ledger(ledger, runs)
        return merge_order(active_files(before.files)) != merge_order(active_files(after.files))

    def _merge(self, reader: Reader, runs: Sequence[Run], before: Ledger, ledger: Ledger) -> None:
        active = [run for run in runs if not run.stopped]
        leaving = {one.number for run in active for one in run.leaving_whole}
        if all(one.number in leaving or one.retracted for one in ledger.files):
            reader.forget_kinds()  # They were chosen by readings that are no longer there.
        for run in active:
            run.read(reader)
        faults: dict[int, str] = {}
        for rows in reader.typed:
            faults |= find_clashes(reader.db, schema_of(self.table), rows.view, rows.files[0].columns)
        sources = [run for run in active if isinstance(run, SourceRun)]
        typed = [*reader.typed, *(rows for run in sources for rows in run.kept_lines(reader))]
        while True:
            for run in active:
                run.refuse(faults)
            after, warnings = self._next_ledger(ledger, runs)
            merge = Merge(reader.db, reader.lake, self.table, before, after, typed)
            refusable = numbers(one for run in active for one in (run.new if run in sources else run.taken))
            if not (faults := merge.resolve(refusable)):
                break
        merged, counts = merge.compare(), self.summary.tables[self.table]
        for run in runs:
            run.close(after, merged)
        merge.commit()
        self.summary.warnings += warnings
        counts.new = merged.written.total() - merged.updated
        counts.updated, counts.removed = merged.updated, merged.removed
        taken = numbers(file for run in active for file in run.taken)
        read = [(one, rows.rejected[one.number]) for rows in reader.typed for one in rows.files if one.number in taken]
        exports, rejected = numbers(file for run in sources for file in run.taken), sum(bad for _, bad in read)
        counts.files += sum(file.number in exports for file, _ in read)
        counts.rejected += rejected
        counts.read += rejected + sum(file.rows for file, _ in read)

    def _next_ledger(self, ledger: Ledger, runs: Sequence[Run]) -> tuple[Ledger, list[str]]:
        """With its warnings. It shares all but its list of files with `ledger`."""
        places = {number: file for run in runs for number, file in run.successors().items()}
        files = [file for other in ledger.files if (file := places.get(other.number, other))]
        after = ledger.model_copy(update={"files": files + [other for run in runs for other in run.new]})
        working = [run.query for run in runs if isinstance(run, QueryRun) and not run.stopped]
        going, warnings = taken_over(self.workspace.lake, after, self.labels, working, self.removed)
        after.files = [file for file in after.files if file.number not in going]
        return after, warnings
