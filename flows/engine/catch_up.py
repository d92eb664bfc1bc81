"""After downtime, one run of each scheduled flow stands for all the slots that it missed."""

from collections.abc import Mapping
from datetime import UTC, datetime
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Crashed

from nightmill.flows.engine.project import Project
from nightmill.flows.engine.schedules import own_tag
from nightmill.flows.engine.tracking import SCHEDULED
from nightmill.lib.config.cron import last_slots


def catch_up(project: Project, deployed: Mapping[str, UUID], stopped: datetime | None) -> list[str]:
    """Call it while no runner is at work. `stopped` is when the last one was."""
    now = datetime.now(UTC)
    with get_client(sync_client=True) as client:
        for run in _scheduled_runs(project, now, "PENDING", "RUNNING"):
            client.set_flow_run_state(run.id, Crashed(message="The runner died."), force=True)
        ended = _scheduled_runs(project, now, "CRASHED", "COMPLETED", "FAILED", "CANCELLED")
        latest = {run.deployment_id: run for run in reversed(ended)}
        lost = {deployment for deployment, run in latest.items() if run.state and run.state.is_crashed()}
        for run in _scheduled_runs(project, now, "SCHEDULED"):
            lost.add(run.deployment_id)
            client.delete_flow_run(run.id)
        slots = last_slots(project.config.schedules, project.config.timezone, now)
        behind = [flow for flow, slot in slots.items() if (stopped and slot > stopped) or deployed[flow] in lost]
        for flow in behind:
            client.create_flow_run_from_deployment(deployed[flow], tags=[SCHEDULED, "catch-up"])
    return behind


def drop_overdue(project: Project) -> None:
    """Keep only the latest of a deployment's runs that are due."""
    waiting = set()
    with get_client(sync_client=True) as client:
        for run in _scheduled_runs(project, datetime.now(UTC), "SCHEDULED"):
            if run.deployment_id in waiting:
                client.delete_flow_run(run.id)
            waiting.add(run.deployment_id)


def _scheduled_runs(project: Project, due: datetime, *states: str) -> list[FlowRun]:
    """This workspace's own, the latest first."""
    wanted = {
        "tags": {"all_": [SCHEDULED, own_tag(project)]},
        "state": {"type": {"any_": states}},
        "expected_start_time": {"before_": due},
    }
    with get_client(sync_client=True) as client:
        return client.read_flow_runs(
            flow_run_filter=FlowRunFilter.model_validate(wanted), sort=FlowRunSort.EXPECTED_START_TIME_DESC
        )
