"""A night with nothing new, passed without MLflow's client, a model library or a subflow.

Every question is put to the code that a whole night asks. On any other answer than "nothing to do", and on any error,
the whole night runs, and does the work or reports the fault.
"""

from contextlib import ExitStack
from datetime import datetime

from prefect import get_run_logger

from nightmill.lib.config.model import Config, Flow
from nightmill.lib.config.plan import chosen_flows
from nightmill.lib.errors import one_line
from nightmill.lib.ingest.quiet import quiet_sources
from nightmill.lib.ingest.tally import NO_NEW_ROWS
from nightmill.lib.report.page import write_report
from nightmill.lib.store.outputs import follow_outputs
from nightmill.lib.store.releases import Outcome
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.champion import champion_runs
from nightmill.lib.tracking.ownership import run_locks
from nightmill.tasks.basis import pin_basis
from nightmill.tasks.deliver import deliver_tables, send_alerts
from nightmill.tasks.detect_watch import silence_to_report
from nightmill.tasks.liveness import alive
from nightmill.tasks.request import Request
from nightmill.tasks.tracking import describe_in_prefect, is_scheduled, night_name, outcome_lines


def pass_idle_night(request: Request, names: list[Flow]) -> list[Outcome] | None:
    """The outcomes, all `unchanged` and recorded, or None if the night may have work."""
    if request.force or request.trial:
        return None
    config = request.load()
    flows = chosen_flows(config, names)
    try:
        workspace = Workspace.of(config)
        with alive(workspace), ExitStack() as held:
            for name in (*(f"flow-{flow}" for flow in flows), *(["lake"] if "ingest" in flows else [])):
                held.enter_context(workspace.lock(name).acquire(timeout=0))
            outcomes = _record_if_idle(config, workspace, flows, request.cutoff(config))
        if outcomes is None:
            return None
        write_report(config, idle=True)
    except Exception as error:
        get_run_logger().debug("The night runs whole: %s", one_line(error))
        return None
    outcomes = [one.model_copy(update={"notes": (*one.notes, *send_alerts(config, one))}) for one in outcomes]
    describe_in_prefect(f"{night_name(config)}: nothing new", outcome_lines(outcomes))
    return outcomes


def _record_if_idle(
    config: Config, workspace: Workspace, flows: list[Flow], as_of: datetime | None
) -> list[Outcome] | None:
    """The caller holds the flows' locks."""
    sources = config.sources if "ingest" in flows else ()
    quiet = quiet_sources(sources, workspace, config.folder, config.timezone)
    if quiet is None or run_locks(workspace):  # An MLflow run is open, and its process may have died.
        return None
    versions, outcomes, models = workspace.lake.versions(), [], {}
    for flow in flows:
        releases, basis = workspace.releases(flow), pin_basis(flow, config, workspace, versions, as_of)
        served, last = releases.in_service(), releases.last_outcome()
        if not (served and last and last.succeeded and basis.is_settled(flow, releases)):
            return None
        if flow == "detect" and silence_to_report(served, is_scheduled(), as_of):
            return None
        release = served.manifest()
        if release.model_id:
            models[flow] = release.run_id
        headline, notes = (NO_NEW_ROWS, tuple(quiet.notes)) if flow == "ingest" else (release.headline, ())
        outcomes.append(
            Outcome(
                flow=flow,
                status="unchanged",
                headline=headline,
                notes=notes,
                release=release.number,
                fingerprint=basis.digest(),
            )
        )
    if champion_runs(workspace, config.name, models) != models:
        return None
    workspace.record_format()
    for flow in flows:
        workspace.releases(flow).discard_draft()
        follow_outputs(workspace, flow)
        if deliver_tables(config, flow):
            return None
    quiet.save()
    for outcome in outcomes:
        workspace.releases(outcome.flow).record(outcome)
    return outcomes
