"""Ingest from end to end: for each table, the inputs of its queries, and then the table itself."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nightmill.lib.core.errors import UserError
from nightmill.lib.core.masking import masking_errors
from nightmill.lib.ingest import rejects
from nightmill.lib.ingest.ledger import Ledger
from nightmill.lib.ingest.scratch import spool_folder, temporary
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.summary import Summary, TableCounts
from nightmill.lib.ingest.table_run import TableRun
from nightmill.lib.ingest.transform.progress import Progress, update_waiting
from nightmill.lib.ingest.transform.queries import (
    Query,
    load_queries,
    match_queries,
    plan_query,
    query_name,
    save_queries,
)
from nightmill.lib.store.compaction import compact
from nightmill.lib.store.workspace import Workspace

KEY_ADVICE = ". If a newer row corrects an older one, name the columns that identify it with `key`"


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
    summary, lake = Summary({source.table: TableCounts() for source in sources}), workspace.lake
    workspace.record_format()
    with workspace.lock("lake"), masking_errors(), temporary(spool_folder(lake)):
        for table in summary.tables:
            own = [source for source in sources if source.table == table]
            queries = _Queries(TableRun(workspace, folder, table, timezone, summary), force)
            run = queries.with_inputs_ingested([source for source in own if source.inputs])
            run.ingest([source for source in own if not source.inputs], (ids or {}).get(table, ()), force)
            queries.remove_unused_inputs(run)
        if any(counts.rejected for counts in summary.tables.values()):
            compact(lake, rejects.TABLE)
        if any(counts.read for counts in summary.tables.values()) or lake.versions():
            rejects.create_rejects(lake)
        summary.waiting = update_waiting(lake)
    return summary


@dataclass
class _Queries:
    """Those of one table."""

    run: TableRun
    force: bool

    def with_inputs_ingested(self, sources: Sequence[Source]) -> TableRun:
        run, lake = self.run, self.run.workspace.lake
        known = load_queries(lake, run.table)
        matches, planned = match_queries(sources, known), list[tuple[Source, Query]]()
        for source, before in zip(sources, matches, strict=True):
            number = 1 + max((query.number for query in known), default=0)
            try:
                query = plan_query(source, before, number, run.workspace, run.folder)
            except UserError as error:
                run.summary.refused.append(
                    f"{query_name(run.table, [one.label for one in source.inputs.values()])}: {error}"
                )
                continue
            known = sorted([*(other for other in known if other is not before), query], key=lambda one: one.number)
            planned.append((source, query))
        save_queries(lake, run.table, known)
        for source, query in planned:
            for one in query.inputs(source).values():
                self._ingest_input(one)
        queries = [query for _, query in planned]
        return replace(run, queries=queries, removed=[one for one in known if one not in (*queries, *matches)])

    def _ingest_input(self, source: Source) -> None:
        """Its files and rejected rows count as the table's."""
        run, own = self.run, TableCounts()
        summary = replace(run.summary, tables={source.table: own}, refused=[])
        replace(run, table=source.table, summary=summary).ingest([source], force=self.force)
        counts, run.summary.transient = run.summary.tables[run.table], summary.transient
        for cause in summary.refused:
            cause += KEY_ADVICE if "set `mode" in cause else ""
            run.summary.refused += [] if cause in run.summary.refused else [cause]
        counts.files += own.files
        counts.read += own.rejected
        counts.rejected += own.rejected

    def remove_unused_inputs(self, run: TableRun) -> None:
        """Those that no row of the table comes from any more."""
        lake = run.workspace.lake
        if not (known := load_queries(lake, run.table)):
            return
        ledger, kept = Ledger.load(lake, run.table), []
        for query in known:
            used = Progress.recorded(query, ledger).versions.keys() | query.paths.keys()
            if query in run.removed and all(file.source != query.label for file in ledger.files):
                used = set()
                ledger.bookmarks.pop(query.label, None)
                ledger.save(lake, run.table)
            for name in query.tables.keys() - used:
                rejects.drop_rejects(
                    lake, query.tables[name], {file.name for file in Ledger.load(lake, query.tables[name]).files}
                )
                lake.folder(query.tables.pop(name)).clear()
            kept += [query] if used else []
        save_queries(lake, run.table, kept)
