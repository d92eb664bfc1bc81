"""Telling quickly that a run has nothing to ingest."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from filelock import Timeout

from nightmill.lib.ingest.changes import Changes
from nightmill.lib.ingest.fetching import local_exports
from nightmill.lib.ingest.ledger import Ledger
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.summary import Summary, TableCounts
from nightmill.lib.ingest.transform.progress import Progress, waiting_rows
from nightmill.lib.ingest.transform.queries import all_queries, settings_digest, with_inputs
from nightmill.lib.store.workspace import Workspace


def idle_summary(sources: Sequence[Source], workspace: Workspace, folder: Path, timezone: str) -> Summary | None:
    """A run that brought nothing, which counts towards the sources' freshness. None if there is work."""
    if all(one.spec.local for source in sources for one in source.inputs.values() or [source]):
        with suppress(Timeout), workspace.lock("lake").acquire(timeout=0):
            return _record_idle_run(sources, workspace, folder, timezone)
    return None


def _record_idle_run(sources: Sequence[Source], workspace: Workspace, folder: Path, timezone: str) -> Summary | None:
    lake = workspace.lake
    queries, ledger_of = all_queries(lake), cache(partial(Ledger.load, lake))
    for source in [source for source in sources if source.inputs]:
        query = next((one for one in queries if one.settings == settings_digest(source)), None)
        if not query or not Progress.recorded(query, ledger_of(query.table)).has_reached(
            Progress.due(query, lake, timezone)
        ):
            return None
    sources = with_inputs(sources, queries)
    summary, changed = Summary({source.table: TableCounts() for source in sources}), dict[str, Ledger]()
    for table in summary.tables:
        own, ledger = [source for source in sources if source.table == table], ledger_of(table)
        saved, exports = ledger.model_dump_json(), local_exports(own, folder, workspace.root)
        if not ledger.merged or any(one.timezone != timezone for one in ledger.read_settings.values()):
            return None
        for source in own:
            changes = Changes(source, ledger, timezone, summary)
            if not changes.is_up_to_date(exports[source.label]):
                return None
            if not exports[source.label]:
                changes.report_no_files(folder)
            changes.record_freshness(0)
        changed |= {table: ledger} if ledger.model_dump_json() != saved else {}
    if summary.refused:
        return None
    for table, ledger in changed.items():
        ledger.save(lake, table)
    summary.waiting = waiting_rows(queries, ledger_of)
    return summary
