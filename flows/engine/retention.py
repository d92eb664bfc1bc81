"""Removing old releases, and what only they needed."""

from contextlib import ExitStack, suppress
from typing import Any

from filelock import Timeout

from nightmill.flows.engine.project import Project
from nightmill.flows.engine.spec import FlowSpec
from nightmill.lib.core import sql
from nightmill.lib.housekeeping.old_models import remove_models, remove_run_files
from nightmill.lib.housekeeping.old_releases import needed_releases, remove_releases
from nightmill.lib.housekeeping.old_versions import remove_versions
from nightmill.lib.store.compaction import compact
from nightmill.lib.tracking.experiment import Experiment


def apply_retention(project: Project, spec: FlowSpec[Any], experiment: Experiment) -> None:
    """The caller holds the flow's lock, and has just put a release in service.

    It waits for nobody. What another run may be reading, and what a kill leaves, goes on a later call.
    """
    workspace, flow, latest = project.workspace, spec.name, project.config.retention.releases
    releases, downstream = workspace.releases(flow), [later.name for later in project.downstream(flow)]
    remove_releases(releases, needed_releases(workspace, flow, latest, spec.upstream, downstream))
    kept = releases.manifests()
    remove_models(experiment, project.config.name, flow, kept)
    if len(kept) >= latest:
        remove_run_files(experiment, flow, kept, before=kept[-latest].created)
    for history in filter(None, (output.history for output in spec.outputs.values())):
        compact(workspace.lake, history)
    # A running flow has no manifest yet to name the versions that it pinned.
    users = [f"flow-{name}" for name, one in project.specs.items() if name != flow and (one.tables or one.writes_lake)]
    with suppress(Timeout), ExitStack() as held:
        for name in ("lake", *users):
            held.enter_context(workspace.lock(name).acquire(timeout=0))
        sql.remove_spills(workspace.root)
        named = [release.inputs for name in workspace.flows() for release in workspace.releases(name).manifests()]
        for table, newest in workspace.lake.versions(inputs=True).items():
            # The version before the newest stays for a query that is under way.
            keep = {newest - 1, *(inputs[table] for inputs in named if table in inputs)}
            remove_versions(workspace.lake, table, keep)
