"""Pinning a run's inputs, and ending the run at once if they have not changed. Skipping loads no MLflow client."""

import time
from typing import Any

from prefect.runtime import flow_run

from nightmill.flows.engine.context import Result, RunInputs, RunOptions
from nightmill.flows.engine.delivery import deliver_tables
from nightmill.flows.engine.project import Project
from nightmill.flows.engine.spec import FlowSpec
from nightmill.flows.engine.tracking import is_scheduled
from nightmill.lib.core.errors import UserError
from nightmill.lib.store.fingerprint import code_version, fingerprint
from nightmill.lib.store.outputs import follow_outputs
from nightmill.lib.store.releases import Outcome
from nightmill.lib.tracking.champion import champion_run
from nightmill.lib.tracking.ownership import dead_run_locks


def pin_inputs(project: Project, spec: FlowSpec[Any], options: RunOptions) -> RunInputs[Any]:
    """For the flow that writes the lake, `inputs` are the versions that it has written."""
    config, workspace, tables = project.config, project.workspace, spec.tables_read(project.config)
    if spec.writes_lake:
        histories = {output.history for output in project.outputs.values()}
        inputs = {table: version for table, version in workspace.lake.versions().items() if table not in histories}
    else:
        inputs = {table: version for table in tables if (version := workspace.lake.version(table)) is not None}
    if missing := [table for table in tables if table not in inputs]:
        raise UserError(f"The lake has no table '{missing[0]}' yet. `nightmill run ingest` reads its exports.")
    upstream = workspace.releases(spec.upstream).in_service() if spec.upstream else None
    if spec.upstream and upstream is None:
        raise UserError(f"{spec.upstream} has no release in service yet. Run `nightmill run {spec.upstream}` first.")
    settings, extra, as_of = config.section(spec.key), spec.extra_inputs(workspace), options.cutoff(config)
    params, previous = spec.params(settings, config), workspace.releases(spec.name).in_service()
    digest = fingerprint(
        inputs=[inputs, extra, upstream and upstream.manifest().number, as_of if tables else None],
        settings=[params, config.seed, config.timezone],
        code=[code_version(), project.plugin_code],
    )
    return RunInputs(
        spec.name, config, workspace, settings, params, inputs, extra, as_of, previous, upstream, is_scheduled(), digest
    )


def is_unchanged(spec: FlowSpec[Any], run: RunInputs[Any]) -> bool:
    """Whether the same inputs made the release in service, or have already been found no better than it."""
    served = run.previous and run.previous.manifest()
    if spec.writes_lake:
        return run.inputs == (served.inputs if served else {})
    if not served:
        return False
    last = run.workspace.releases(spec.name).last_outcome()
    tried = last and last.status in ("no better", "unchanged") and last.release == served.number and last.fingerprint
    return run.fingerprint in (served.fingerprint, tried)


def record(project: Project, options: RunOptions, outcome: Outcome) -> Outcome:
    """An experiment leaves the flow's last outcome as it was, so it hides no alarm. A pinned flow has only trials."""
    releases = project.workspace.releases(outcome.flow)
    pointer = releases.pointer()
    experiment = options.trial or (outcome.status == "trial" and not (pointer and pointer.pinned))
    if experiment and not project.specs[outcome.flow].writes_lake:
        return outcome.model_copy(update={"release": pointer and pointer.release})
    return releases.record(outcome)


def skip_if_unchanged(project: Project, spec: FlowSpec[Any], options: RunOptions) -> Outcome | None:
    """Finish what a crash left undone, and record the outcome. None if there is work. The caller holds the lock."""
    workspace, started = project.workspace, time.monotonic()
    releases = workspace.releases(spec.name)
    if options.force or options.trial or not (served := releases.in_service()):
        return None
    run = pin_inputs(project, spec, options)
    result: Result | None = spec.skip(run) if is_unchanged(spec, run) else None
    if result is None:
        return None
    workspace.record_format()
    releases.discard_draft()
    follow_outputs(workspace, spec.name, spec.outputs)
    manifest = served.manifest()
    stale_alias = manifest.model_id and champion_run(workspace, project.config.name, spec.name) != manifest.run_id
    if stale_alias or dead_run_locks(workspace):
        from nightmill.flows.engine.release import mend_mlflow  # MLflow takes longer to load than an idle night.

        mend_mlflow(project, spec)
    faults = deliver_tables(project, spec.name)
    return releases.record(
        Outcome(
            flow=spec.name,
            status="undelivered" if faults else "unchanged",
            headline=result.headline,
            notes=(*faults, *result.warnings, *result.notes),
            warnings=result.warnings,
            flow_run_id=str(flow_run.id),
            fingerprint=run.fingerprint,
            seconds=time.monotonic() - started,
        )
    )
