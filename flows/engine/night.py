"""The night: each flow in turn. A flow with nothing new is skipped, and starts neither a subflow nor an MLflow run."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from prefect.utilities.timeout import timeout

from nightmill.flows.engine.context import RunOptions, Unsuccessful
from nightmill.flows.engine.health import assess
from nightmill.flows.engine.liveness import alive
from nightmill.flows.engine.prefect_flow import (
    PARAMETERS,
    ProjectFlow,
    alert_on_crash,
    begin,
    failure_recorded,
    load_for_run,
    record_from_outside,
    run_flow,
    trim_history,
    with_alerts,
)
from nightmill.flows.engine.project import BUILT_IN, NIGHT, Project, load_project
from nightmill.flows.engine.report import write_report
from nightmill.flows.engine.retries import deadline, run_with_retries
from nightmill.flows.engine.spec import FlowSpec
from nightmill.flows.engine.staleness import skip_if_unchanged
from nightmill.flows.engine.tracking import describe, describe_in_prefect, name_flow_run, night_name, tracked
from nightmill.lib.core.errors import UserError
from nightmill.lib.store.fingerprint import code_version
from nightmill.lib.store.releases import Outcome
from nightmill.lib.tracking.database import store_uri

if TYPE_CHECKING:
    from nightmill.lib.tracking.run import TrackedRun


DESCRIPTION = "Run every configured flow, or the named ones, in order. A failure stops only what needs that flow."


def _nightly(
    config: str | None = None,
    flows: list[str] | None = None,
    overrides: list[str] | None = None,
    as_of: datetime | None = None,
    force: bool = False,
    trial: bool = False,
) -> list[Outcome]:
    project, specs = load_for_run(NIGHT, config, overrides, flows or ())
    recorded = failure_recorded(project, NIGHT, specs, trial=trial)
    with recorded, project.active(), deadline(project), alive(project.workspace), ExitStack() as stack:
        trim_history(project)
        return _run_night(project, specs, RunOptions(config, overrides, as_of, force, trial), stack)


_nightly.__module__, _nightly.__name__ = BUILT_IN, NIGHT  # A deployment's entrypoint.
_nightly.__doc__ = PARAMETERS
nightly = ProjectFlow(_nightly, name=NIGHT, description=DESCRIPTION, on_crashed=[alert_on_crash])


def run_flows(names: Sequence[str], options: RunOptions) -> list[Outcome]:
    """What `nightmill run` does: one flow runs by itself, and several run as a night."""
    project = load_project(options.config, options.overrides)
    specs = project.chosen(names)
    chosen = [spec.name for spec in specs]
    name = chosen[0] if len(chosen) == 1 else NIGHT
    try:
        with failure_recorded(project, name, specs, trial=options.trial, but=UserError), project.active():
            return nightly(flows=chosen, **asdict(options)) if name == NIGHT else [run_flow(name, options)]
    except Unsuccessful as error:
        return error.outcomes


def _run_night(project: Project, specs: list[FlowSpec[Any]], options: RunOptions, stack: ExitStack) -> list[Outcome]:
    outcomes, mlflow, name = dict[str, Outcome](), None, night_name(project.config)
    for spec in specs:
        if not (outcome := _blocked(project, spec, options, outcomes) or _skipped(project, spec, options)):
            if mlflow is None:
                name_flow_run(name)
                begin(project, options, NIGHT, specs[len(outcomes) :])
                mlflow = _start_parent_run(project, specs, options, stack)
            outcome = run_flow(spec.name, options)
        outcomes[spec.name] = outcome
    lines = [f"{flow} ({outcome.status}): {outcome.headline}" for flow, outcome in outcomes.items()]
    lines += [note for one in outcomes.values() for note in (one.warnings if one.succeeded else one.notes)]
    well = all(outcome.succeeded or outcome.status == "not run" for outcome in outcomes.values())
    report = None if options.trial else write_report(project, keep_sections=mlflow is None)
    if mlflow:
        mlflow.log_metrics({f"{flow}_seconds": outcome.seconds for flow, outcome in outcomes.items()})
        describe(mlflow, name, "done" if well and not assess(project).alarms else "needs attention", lines)
        if report:
            mlflow.client.log_artifact(mlflow.run_id, str(report))
    else:
        describe_in_prefect(f"{name}: nothing new", lines)
    if not well:
        raise Unsuccessful(list(outcomes.values()))
    return list(outcomes.values())


def _blocked(project: Project, spec: FlowSpec[Any], options: RunOptions, earlier: dict[str, Outcome]) -> Outcome | None:
    """After a refused file or a held model, what is in service is sound, and the later flows go on from that."""
    for flow in (*project.lake_writers(spec), spec.upstream):
        if flow in earlier and (earlier[flow].status == "failed" or earlier[flow].release is None):
            reason = f"{flow} failed" if earlier[flow].status == "failed" else f"{flow} has released nothing yet"
            return record_from_outside(project, options, Outcome(flow=spec.name, status="not run", headline=reason))
    return None


def _skipped(project: Project, spec: FlowSpec[Any], options: RunOptions) -> Outcome | None:
    """On any error the flow runs, and then waits for the lock or reports the fault."""
    outcome = None
    lock = project.workspace.lock(f"flow-{spec.name}")
    with suppress(Exception), lock.acquire(timeout=0), deadline(project) as seconds, timeout(max(seconds, 1)):
        outcome = skip_if_unchanged(project, spec, options)
    return outcome and with_alerts(project, outcome)


def _start_parent_run(
    project: Project, specs: list[FlowSpec[Any]], options: RunOptions, stack: ExitStack
) -> "TrackedRun":
    from nightmill.lib.tracking.experiment import open_experiment  # MLflow takes longer to load than an idle night.

    config, workspace = project.config, project.workspace
    experiment = run_with_retries(project, NIGHT, "Reach MLflow", lambda: open_experiment(workspace, config.name))
    if not config.servers.mlflow_url:  # The night outlasts any restart of the workspace's own server.
        experiment = replace(experiment, tracking_uri=store_uri(workspace))
    mlflow = stack.enter_context(tracked(experiment, config, NIGHT))
    flows = ", ".join(spec.name for spec in specs)
    mlflow.log_params({"flows": flows, "as_of": options.cutoff(config), "code_version": code_version()})
    return mlflow
