"""Removing old runs from the workspace's own MLflow and Prefect databases, which then use the room again.

This is SQL, because MLflow's client only marks a run as deleted, and Prefect's leaves its artifacts and events.
"""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing

from nightmill.lib.core import sql
from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.releases import Manifest, Outcome
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.database import database

SINCE = "runs-since"
"""Holds the time of the first call. The release that made earlier runs kept them for good, so they stay."""

# Each gives every run's id, its parent's, its flow, its start in Unix time, and whether it is still in use.
MLFLOW_RUNS = """
    select
        run_uuid,
        (select value from tags where run_uuid = runs.run_uuid and key = 'mlflow.parentRunId'),
        (select value from tags where run_uuid = runs.run_uuid and key = 'nightmill.flow'),
        start_time / 1000.0,
        status = 'RUNNING'
            or run_uuid in (select source_run_id from logged_models where lifecycle_stage = 'active')
            or run_uuid in (select run_id from model_versions)
    from runs
"""
PREFECT_RUNS = """
    select
        run.id, task_run.flow_run_id, flow.name, (julianday(run.created) - 2440587.5) * 86400,
        coalesce(run.state_type, '') not in ('COMPLETED', 'FAILED', 'CRASHED', 'CANCELLED')
    from flow_run as run join flow on flow.id = run.flow_id left join task_run on task_run.id = run.parent_task_run_id
"""
# A night counts as one run, and goes or stays with all that ran under it.
EXPIRED = """
    create temp table expired as
    with recursive listed (id, parent, flow, started, in_use) as materialized ({runs}),
    ranked as (
        select id, started, row_number() over (partition by flow order by started desc) as place
        from listed where parent is null and flow in {flows} and not in_use
    ),
    family (head, id) as (
        select id, id from ranked where place > :latest and started > :since
        union select head, listed.id from family join listed on listed.parent = family.id
    )
    select head, id from family where head not in (select head from family join listed using (id) where in_use)
"""
OLD = """
    create temp table old as select id from expired where head not in (select head from expired where id in {needed})
"""
FROM_MLFLOW = (
    "delete from metrics where run_uuid in old",
    "delete from latest_metrics where run_uuid in old",
    "delete from params where run_uuid in old",
    "delete from tags where run_uuid in old",
    "delete from runs where run_uuid in old",
    "delete from logged_models where source_run_id in old",
    """create temp table links as
       select input_uuid, source_id from inputs where source_id in old or destination_id in old""",
    "delete from input_tags where input_uuid in (select input_uuid from links)",
    "delete from inputs where input_uuid in (select input_uuid from links)",
    """delete from datasets
       where dataset_uuid in (select source_id from links) and dataset_uuid not in (select source_id from inputs)""",
    # MLflow numbers a new version after the highest, even if that is deleted.
    """create temp table versions as select name, version from model_versions as one
       where current_stage = 'Deleted_Internal'
           and version < (select max(version) from model_versions where name = one.name)""",
    "delete from model_version_tags where (name, version) in versions",
    "delete from model_versions where (name, version) in versions",
)
FROM_PREFECT = (
    """create temp table told as
       select event_id from event_resources where resource_id in (select 'prefect.flow-run.' || id from old)""",
    "delete from events where id in told",
    "delete from event_resources where event_id in told",
    "delete from log where flow_run_id in old",
    "delete from flow_run where id in old",
    "delete from artifact where flow_run_id in old",
    "delete from artifact_collection where flow_run_id in old",
)


def remove_old_runs(workspace: Workspace, flows: list[str], latest: int) -> None:
    """Keeps the `latest` runs of each of `flows`, those behind releases and last outcomes, and other people's runs."""
    if not (record := workspace.root / SINCE).exists():
        with workspace.lock(SINCE):
            write_text(record, str(time.time()))
    limits = {"latest": latest, "since": float(record.read_text())}
    for file, runs, removals in (
        (database(workspace), MLFLOW_RUNS, FROM_MLFLOW),
        (workspace.prefect / "prefect.db", PREFECT_RUNS, FROM_PREFECT),
    ):
        if file.exists():
            with closing(sqlite3.connect(file, timeout=2, isolation_level="IMMEDIATE")) as db, db:
                db.execute("pragma foreign_keys = on")
                db.execute(EXPIRED.format(runs=runs, flows=sql.one_of(flows)), limits)
                if db.execute("select * from expired").fetchall():
                    db.execute(OLD.format(needed=sql.one_of(_needed(workspace))))
                    for (run,) in db.execute("select id from old").fetchall():
                        shutil.rmtree(file.parent / "artifacts" / run, ignore_errors=True)
                    for statement in removals:
                        db.execute(statement)


def _needed(workspace: Workspace) -> Iterator[str]:
    for releases in map(workspace.releases, workspace.flows()):
        kept: list[Manifest | Outcome | None] = [*releases.manifests(), releases.last_outcome()]
        yield from (run for one in kept if one for run in (one.run_id, one.flow_run_id) if run)
