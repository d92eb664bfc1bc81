"""Telling that no source has anything new, without reading a row. An idle night needs no more."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from nightmill.lib.ingest.arrivals import Arrivals, local_exports
from nightmill.lib.ingest.ledger import Ledger
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tally import Counts, Tally
from nightmill.lib.store.workspace import Workspace


def quiet_sources(sources: Sequence[Source], workspace: Workspace, folder: Path, timezone: str) -> list[str] | None:
    """The notes of a run that brought nothing, which counts towards the sources' freshness. None if there is work."""
    if not all(source.is_local for source in sources):
        return None
    with suppress(Timeout), workspace.lock("lake").acquire(timeout=0):
        return _record_quiet_run(sources, workspace, folder, timezone)
    return None


def _record_quiet_run(sources: Sequence[Source], workspace: Workspace, folder: Path, timezone: str) -> list[str] | None:
    tally, changed = Tally({source.table: Counts() for source in sources}), dict[str, Ledger]()
    for table in tally.tables:
        own, ledger = [source for source in sources if source.table == table], Ledger.load(workspace.lake, table)
        saved, exports = ledger.model_dump_json(), local_exports(own, folder, workspace.root)
        if not ledger.merged or any(one.timezone != timezone for one in ledger.readings.values()):
            return None
        for source in own:
            arrivals = Arrivals(source, ledger, timezone, tally)
            if not arrivals.is_up_to_date(exports[source.label]):
                return None
            if not exports[source.label]:
                arrivals.report_no_files(folder)
            arrivals.take_pulse(0)
        changed |= {table: ledger} if ledger.model_dump_json() != saved else {}
    if tally.refused:
        return None
    for table, ledger in changed.items():
        ledger.save(workspace.lake, table)
    return tally.notes
