"""Telling that no source has anything new, without reading a row. An idle night needs no more."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nightmill.lib.ingest.arrivals import Arrivals, local_exports
from nightmill.lib.ingest.ledger import Ledger
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tally import Counts, Tally
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.workspace import Workspace


@dataclass(frozen=True)
class Quiet:
    notes: list[str]
    lake: Lake
    changed: dict[str, Ledger]
    """By table."""

    def save(self) -> None:
        """Count it as a run, which the sources' rhythm goes by."""
        for table, ledger in self.changed.items():
            ledger.save(self.lake, table)


def quiet_sources(sources: Sequence[Source], workspace: Workspace, folder: Path, timezone: str) -> Quiet | None:
    """None if taking the sources may do more than to note that nothing came. The caller holds the lake's lock."""
    if not all(source.is_local for source in sources):
        return None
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
    return None if tally.refused else Quiet(tally.notes, workspace.lake, changed)
