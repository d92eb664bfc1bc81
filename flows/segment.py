"""lake → customer features → K-means → segments"""

from datetime import datetime

from nightmill.flows.existing import project_flow
from nightmill.flows.ingest import ingest_if_scheduled
from nightmill.lib.store.releases import Outcome
from nightmill.tasks.attempts import attempted
from nightmill.tasks.request import Request


@project_flow
@attempted
def segment(
    config: str | None = None,
    overrides: list[str] | None = None,
    as_of: datetime | None = None,
    force: bool = False,
    trial: bool = False,
) -> Outcome:
    """Group customers into segments with K-means."""
    ingest_if_scheduled(config, overrides)
    from nightmill.tasks.turn import opened

    with opened("segment", Request(config, overrides, as_of, force, trial)) as turn:
        if turn.unchanged:
            return turn.skip()
        from nightmill.tasks.segment import fit_segments

        return turn.release(fit_segments(turn.job))
