"""exports → lake"""

from contextlib import suppress
from datetime import datetime

from nightmill.flows.existing import project_flow
from nightmill.lib.store.releases import Outcome
from nightmill.tasks.attempts import attempted
from nightmill.tasks.request import Request, Unsuccessful
from nightmill.tasks.tracking import is_nested, is_scheduled


@project_flow
@attempted
def ingest(
    config: str | None = None,
    overrides: list[str] | None = None,
    as_of: datetime | None = None,
    force: bool = False,
    trial: bool = False,
) -> Outcome:
    """Take the new rows of every export into the lake."""
    from nightmill.tasks.turn import opened

    with opened("ingest", Request(config, overrides, as_of, force, trial)) as turn:
        from nightmill.tasks.ingest import take_exports

        return turn.release(take_exports(turn.job))


def ingest_if_scheduled(config: str | None, overrides: list[str] | None) -> None:
    """A flow with a schedule of its own starts from fresh rows. If they cannot be had, it goes on with the lake's."""
    if is_scheduled() and not is_nested():
        with suppress(Unsuccessful):
            ingest(config, overrides)
