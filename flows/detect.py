"""lake → Gaussian densities → scores → incidents"""

from datetime import datetime

from nightmill.flows.existing import project_flow
from nightmill.flows.ingest import ingest_if_scheduled
from nightmill.lib.store.releases import Outcome
from nightmill.tasks.attempts import attempted
from nightmill.tasks.detect_watch import silence_to_report
from nightmill.tasks.request import Request


@project_flow
@attempted
def detect(
    config: str | None = None,
    overrides: list[str] | None = None,
    as_of: datetime | None = None,
    force: bool = False,
    trial: bool = False,
) -> Outcome:
    """Flag anomalous machines and transactions, and group them into incidents."""
    ingest_if_scheduled(config, overrides)
    from nightmill.tasks.turn import opened

    with opened("detect", Request(config, overrides, as_of, force, trial)) as turn:
        if turn.unchanged and not silence_to_report(turn.job.previous, turn.job.scheduled, turn.job.as_of):
            return turn.skip()
        from nightmill.tasks.detect import score_rows

        return turn.release(score_rows(turn.job))
