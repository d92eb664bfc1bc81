"""A spec as a Prefect flow: on the server that its config names, with retries, the report and the alerts."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import datetime
from functools import cache
from inspect import signature
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast
from zoneinfo import ZoneInfo

import httpx
from prefect import Flow, State, get_client
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext, TaskRunContext
from prefect.runtime import flow_run
from prefect.settings import get_current_settings, temporary_settings

from nightmill.flows.engine import retries
from nightmill.flows.engine.context import RunOptions, Unsuccessful
from nightmill.flows.engine.delivery import send_alerts
from nightmill.flows.engine.liveness import alive
from nightmill.flows.engine.project import BUILT_IN, NIGHT, WORKSPACE_VARIABLE, Project, load_project
from nightmill.flows.engine.report import report_failure, write_report
from nightmill.flows.engine.retries import deadline, failure, run_with_retries
from nightmill.flows.engine.spec import FlowSpec
from nightmill.flows.engine.staleness import record, skip_if_unchanged
from nightmill.flows.engine.tracking import SCHEDULED, is_nested, is_scheduled, name_flow_run
from nightmill.lib.config.load import recorded_override
from nightmill.lib.core.errors import ConfigError, UserError
from nightmill.lib.core.progress import console
from nightmill.lib.core.servers import Servers, prefect_api
from nightmill.lib.housekeeping.old_runs import remove_old_runs
from nightmill.lib.report import REPORT
from nightmill.lib.store.attempts import Attempt, read_attempts
from nightmill.lib.store.releases import Outcome
from nightmill.lib.tracking.server_errors import TIMEOUT_SECONDS, server_fault

P = ParamSpec("P")
R = TypeVar("R")

PARAMETERS = """Prefect's form shows these lines.

Args:
    config: The path of the config file.
    flows: The flows to run. Empty means all that the config turns on.
    overrides: Settings to change for this run, as a list such as ["segment.k=6"].
    as_of: Hide the rows after this time from the models.
    force: Release even if nothing has changed, the result is no better or a check fails.
    trial: Fit, evaluate and log to MLflow, but release nothing.
"""


class ProjectFlow(Flow[P, R]):
    """A flow that takes `config` and `overrides`. Prefect creates a run before the function starts, so the call itself
    must choose the server."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if FlowRunContext.get() or TaskRunContext.get():  # A subflow belongs on its parent's server.
            return super().__call__(*args, **kwargs)
        own = {name: value for name, value in kwargs.items() if name not in ("return_state", "wait_for")}
        given = signature(self.fn).bind(*args, **own).arguments
        project = load_project(given.get("config"), given.get("overrides"))
        with project.active(), on_existing_prefect(project.config.servers):
            return super().__call__(*args, **kwargs)

    def serialize_parameters(self, parameters: dict[str, Any] | Any) -> dict[str, Any]:
        """What Prefect records. The run itself gets the parameters as they were given."""
        shown = super().serialize_parameters(parameters)
        if overrides := shown.get("overrides"):
            shown["overrides"] = list(map(recorded_override, overrides))
        return shown


@cache
def prefect_flow(name: str) -> Flow[..., Outcome]:
    def flow(
        config: str | None = None,
        overrides: list[str] | None = None,
        as_of: datetime | None = None,
        force: bool = False,
        trial: bool = False,
    ) -> Outcome:
        project, [spec] = load_for_run(name, config, overrides, [name])
        recorded = failure_recorded(project, name, [spec], trial=trial)
        with recorded, project.active(), deadline(project), alive(project.workspace):
            trim_history(project)
            # A flow with a schedule of its own starts from fresh rows, or else from those that the lake has.
            for writer in project.lake_writers(spec) if is_scheduled() and not is_nested() else ():
                run_flow(writer, RunOptions(config, overrides))
            return _run(project, spec, RunOptions(config, overrides, as_of, force, trial))

    flow.__module__, flow.__name__, flow.__qualname__ = BUILT_IN, name, name  # A deployment's entrypoint.
    flow.__doc__ = PARAMETERS
    return ProjectFlow(flow, name=name, description=f"nightmill's flow {name}.", on_crashed=[alert_on_crash])


def load_for_run(
    name: str, config: str | None, overrides: list[str] | None, flows: Sequence[str]
) -> tuple[Project, list[FlowSpec[Any]]]:
    """A run that Prefect starts has nobody to read its error, so a wrong config is recorded in the workspace."""
    if not is_nested():
        name_flow_run(name)
    try:
        project = load_project(config, overrides)
        return project, project.chosen(flows)
    except ConfigError as error:
        if root := os.environ.get(WORKSPACE_VARIABLE):
            report_failure(Path(root), Attempt(name=name, flow_run_id=flow_run.id, error=str(error)))
        raise


def trim_history(project: Project) -> None:
    """Idle runs fill Prefect's database too. If a database is busy or S3 is away, the next run catches up."""
    if not is_nested():
        with suppress(sqlite3.OperationalError, OSError, UserError):
            remove_old_runs(project.workspace, [NIGHT, *project.specs], project.config.retention.runs)


def begin(project: Project, options: RunOptions, name: str, specs: Sequence[FlowSpec[Any]]) -> None:
    """Record the start of a run, and say so on the page, which is all that a killed run leaves."""
    if not options.trial and not is_nested():
        Attempt(name=name, flows=tuple(spec.name for spec in specs), flow_run_id=flow_run.id).save(
            project.workspace.root
        )
        write_report(project, keep_sections=True)


def end_in_failure(project: Project, outcome: Outcome, specs: Sequence[FlowSpec[Any]]) -> None:
    """For a failure that the flows could not record, as when S3 is away."""
    flows, config = tuple(spec.name for spec in specs), project.config
    attempt = Attempt(name=outcome.flow, flows=flows, flow_run_id=flow_run.id, error=outcome.headline)
    with suppress(OSError, UserError):
        report_failure(config.workspace_root, attempt, ZoneInfo(config.timezone))


@contextmanager
def failure_recorded(
    project: Project, name: str, specs: Sequence[FlowSpec[Any]], *, trial: bool, but: type[Exception] = Unsuccessful
) -> Iterator[None]:
    """Each flow reports its own failure. This is for those around it, such as a full disk or a server that died."""
    try:
        yield
    except but:
        raise
    except Exception as error:
        send_alerts(project, outcome := failure(name, error))
        if not trial:
            end_in_failure(project, outcome, specs)
        raise Unsuccessful([outcome]) from error


def run_flow(name: str, options: RunOptions) -> Outcome:
    """Run one flow, and return its outcome whether or not it succeeded."""
    delays = list(retries.RETRY_DELAYS) if FlowRunContext.get() else []
    while True:
        try:
            return cast(Outcome, prefect_flow(name)(**asdict(options)))
        except Unsuccessful as error:
            return error.outcomes[0]
        except Exception as error:  # Prefect does not try again to create a subflow, although its server may restart.
            if not (delays and retries.is_transient(error)):
                raise
        time.sleep(delays.pop(0))


def with_alerts(project: Project, outcome: Outcome) -> Outcome:
    """Send the alerts that are due, and add to the notes what could not be sent."""
    told = outcome.model_copy(update={"status": "failed"}) if outcome.status == "undelivered" else outcome
    return outcome.model_copy(update={"notes": (*outcome.notes, *send_alerts(project, told))})


def record_from_outside(project: Project, options: RunOptions, outcome: Outcome) -> Outcome:
    """For a run that could not record its own outcome. A run of the flow that is under way will record a newer one."""
    with suppress(OSError, UserError), project.workspace.lock(f"flow-{outcome.flow}").acquire(timeout=1):
        return record(project, options, outcome.model_copy(update={"flow_run_id": flow_run.id}))
    return outcome


def alert_on_crash(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """Prefect's runner calls this when a run's process was killed, as it is when memory runs out."""
    if SCHEDULED in flow_run.tags:
        project = load_project(flow_run.parameters.get("config"))
        outcome = Outcome(flow=flow.name, status="failed", headline=f"It never finished: {state.message}")
        send_alerts(project, outcome)
        if str(flow_run.id) not in (attempt.flow_run_id for attempt in read_attempts(project.workspace.root)):
            end_in_failure(project, outcome, project.chosen(flow_run.parameters.get("flows") or [flow.name]))
        write_report(project, keep_sections=True)


def _run(project: Project, spec: FlowSpec[Any], options: RunOptions) -> Outcome:
    run_ids: list[str] = []

    def attempt() -> Outcome:
        with project.workspace.sole_writer(spec.name):
            if skipped := skip_if_unchanged(project, spec, options):
                return skipped
            begin(project, options, spec.name, [spec])
            from nightmill.flows.engine import flow_run  # MLflow takes longer to load than an idle night.

            return flow_run.FlowRun(project, spec, options).execute(run_ids)

    console.print(f"Running {spec.name}", style="dim")
    cause = None
    try:
        outcome = run_with_retries(project, spec.name, f"Run {spec.name}", attempt)
    except Unsuccessful as error:
        outcome, cause = error.outcomes[0], error.__cause__
    except Exception as error:
        outcome, cause = record_from_outside(project, options, failure(spec.name, error)), error
    # A trial starts no page, but the rows that it ingests outdate one that is there.
    outdated = spec.writes_lake and outcome.status != "unchanged" and (project.workspace.out / REPORT).exists()
    if outdated if options.trial else not is_nested():
        try:
            write_report(project)
        except (OSError, UserError) as error:  # A full disk must not keep the alert from going out.
            end_in_failure(project, failure(spec.name, error) if outcome.succeeded else outcome, [spec])
    if not options.trial:
        outcome = with_alerts(project, outcome)
    if not outcome.succeeded:
        raise Unsuccessful([outcome]) from cause
    return outcome


@contextmanager
def on_existing_prefect(servers: Servers) -> Iterator[None]:
    if servers.prefect_url is None:
        yield
        return
    api = get_current_settings().api
    login = api.auth_string if api.key or api.auth_string else servers.credentials()
    with temporary_settings({"api.url": prefect_api(servers.url("prefect")), "api.auth_string": login}):
        reach_prefect(servers)
        yield


def reach_prefect(servers: Servers) -> None:
    """Its health check asks for no login, so this reads something."""
    once = temporary_settings({"client.max_retries": 0, "client.server_version_check_enabled": False})
    try:
        with once, get_client({"timeout": TIMEOUT_SECONDS}, sync_client=True) as client:
            client.read_flows(limit=1)
    except httpx.HTTPStatusError as error:
        raise server_fault(servers, "prefect", error.response.status_code) from None
    except httpx.HTTPError:
        raise server_fault(servers, "prefect", None) from None
    except ValueError:
        raise server_fault(servers, "prefect", httpx.codes.OK.value) from None
