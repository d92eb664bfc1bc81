"""ingest → segment, detect, train → refresh, and policy"""

from dataclasses import asdict
from datetime import datetime

from nightmill.flows.detect import detect
from nightmill.flows.existing import project_flow
from nightmill.flows.ingest import ingest
from nightmill.flows.policy import policy
from nightmill.flows.refresh import refresh
from nightmill.flows.segment import segment
from nightmill.flows.train import train
from nightmill.lib.config.model import Flow
from nightmill.lib.store.releases import Outcome
from nightmill.tasks.idle import pass_idle_night
from nightmill.tasks.request import Request, Unsuccessful

BY_NAME = {one.name: one for one in (ingest, segment, detect, train, refresh, policy)}


@project_flow
def nightly(
    config: str | None = None,
    flows: list[Flow] | None = None,
    overrides: list[str] | None = None,
    as_of: datetime | None = None,
    force: bool = False,
    trial: bool = False,
) -> list[Outcome]:
    """Run every configured flow, or the named ones, in dependency order. A failure stops only what needs that flow."""
    request = Request(config, overrides, as_of, force, trial)
    if outcomes := pass_idle_night(request, flows or []):
        return outcomes
    from nightmill.tasks.night import night

    with night(request, flows or []) as tonight:
        for name in tonight.runnable():
            tonight.outcomes += run_flow(name, request)
    return tonight.outcomes


def run_flow(name: Flow, request: Request) -> list[Outcome]:
    """Run one flow, and return its outcome whether or not it succeeded."""
    try:
        return [BY_NAME[name](**asdict(request))]
    except Unsuccessful as failure:
        return failure.outcomes


def run_flows(names: list[Flow], request: Request) -> list[Outcome]:
    """What `nightmill run` does: one flow runs by itself, and several run as a night."""
    if len(names) == 1:
        return run_flow(names[0], request)
    try:
        return list(nightly(flows=names, **asdict(request)))
    except Unsuccessful as failure:
        return failure.outcomes
