"""exports → lake"""

from datetime import datetime

from prefect import flow

from nightmill.lib.store.releases import Outcome
from nightmill.tasks.request import Request
from nightmill.tasks.turn import opened


@flow(name="ingest")
def ingest(
    config: str | None = None,
    overrides: list[str] | None = None,
    as_of: datetime | None = None,
    force: bool = False,
    trial: bool = False,
) -> Outcome:
    """Take the new rows of every export into the lake."""
    with opened("ingest", Request(config, overrides, as_of, force, trial)) as turn:
        from nightmill.tasks.ingest import take_exports

        return turn.release(take_exports(turn.job))
