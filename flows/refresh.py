"""lake and the model in service → candidates → ranking → lists"""

from datetime import datetime

from nightmill.flows.existing import project_flow
from nightmill.flows.ingest import ingest_if_scheduled
from nightmill.lib.store.releases import Outcome
from nightmill.tasks.attempts import attempted
from nightmill.tasks.request import Request


@project_flow
@attempted
def refresh(
    config: str | None = None,
    overrides: list[str] | None = None,
    as_of: datetime | None = None,
    force: bool = False,
    trial: bool = False,
) -> Outcome:
    """Refresh candidates, rankings, similar items and popular lists from the model in service."""
    ingest_if_scheduled(config, overrides)
    from nightmill.tasks.turn import opened

    with opened("refresh", Request(config, overrides, as_of, force, trial)) as turn:
        if turn.unchanged:
            return turn.skip()
        from nightmill.tasks.refresh import refresh_lists

        return turn.release(refresh_lists(turn.job))
