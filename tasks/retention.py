"""Removing old releases, and what only they needed."""

from contextlib import ExitStack, suppress

from filelock import Timeout

from nightmill.lib.config.model import Config
from nightmill.lib.config.plan import FLOWS, NEEDS
from nightmill.lib.housekeeping.old_models import remove_models, remove_run_files
from nightmill.lib.housekeeping.old_releases import manifests, needed_releases, remove_releases
from nightmill.lib.housekeeping.old_versions import remove_versions
from nightmill.lib.store.compaction import compact
from nightmill.lib.store.outputs import HISTORIES
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.experiment import Experiment

HISTORY = HISTORIES["anomaly_scores"]


def tidy(experiment: Experiment, config: Config, flow: str) -> None:
    """The caller holds the flow's lock, and has just put a release in service.

    It waits for nobody. What another run may be reading, and what a kill leaves, goes on a later call.
    """
    workspace, latest = experiment.workspace, config.retention.releases
    releases = workspace.releases(flow)
    remove_releases(releases, needed_releases(workspace, flow, latest))
    kept = manifests(releases)
    remove_models(experiment, config.name, flow, kept)
    if len(kept) >= latest:
        remove_run_files(experiment, flow, kept, before=kept[-latest].created)
    if flow == "detect":
        compact(workspace.lake, HISTORY)
    # A running flow has no manifest yet to name the versions that it pinned.
    with suppress(Timeout), ExitStack() as held:
        for name in ("lake", *(f"flow-{other}" for other in ("ingest", *NEEDS) if other != flow)):
            held.enter_context(workspace.lock(name).acquire(timeout=0))
        _tidy_lake(workspace)


def _tidy_lake(workspace: Workspace) -> None:
    named = [release.inputs for flow in FLOWS for release in manifests(workspace.releases(flow))]
    for table, newest in workspace.lake.versions().items():
        # The version before the newest stays for a query that is under way.
        keep = {newest - 1, *(inputs[table] for inputs in named if table in inputs)}
        remove_versions(workspace.lake, table, keep)
