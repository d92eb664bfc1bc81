import sqlite3
import time
from contextlib import closing

from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings

from nightmill.lib.housekeeping.old_runs import SINCE, remove_old_runs
from nightmill.lib.tracking.database import database

PLUG_IN = """
import pandas as pd
from nightmill.plugin import FlowSpec, Output, Result, Section, holds_no_users

class Settings(Section):
    pass

def tally(context):
    pd.DataFrame({"n": [context.number]}).to_parquet(context.draft.table("tally"))
    (context.draft.model / "n").write_text("1")
    with context.mlflow.child("trial") as run:
        run.log_metrics({"n": 1})
    return Result("counted", {"n": 1})

TALLY = FlowSpec(
    body=tally, settings=Settings, outputs={"tally": Output()}, tables=("events",),
    model="same", erase_from_model=holds_no_users,
)
"""
MODEL = """
import numpy as np
from mlflow.models import infer_signature

class _load_pyfunc:
    def __init__(self, path):
        pass

    def predict(self, model_input, params=None):
        return model_input

def describe(path):
    return infer_signature(np.ones(1), np.ones(1)), np.ones(1)
"""


def rows(file):
    with closing(sqlite3.connect(file)) as db:
        tables = db.execute("select name from sqlite_master where type = 'table'").fetchall()
        return {table: db.execute(f'select count(*) from "{table}"').fetchone()[0] for (table,) in tables}


def test_the_databases_stop_growing_and_keep_what_is_needed(project, small_shop):
    workspace, mlflow, nights = project.workspace, project.mlflow, []
    (project.folder / "tallying.py").write_text(PLUG_IN)
    (project.folder / "same.py").write_text(MODEL)

    def run_night():
        source = project.source("events", small_shop.events[: 100 + len(nights)])
        project.configure(sources=[source], plugins=["tallying"], tally={}, retention={"releases": 2, "runs": 1})
        nights.append(project.run()["tally"])

    for _ in range(3):
        run_night()
    mlflow.set_terminated(theirs := mlflow.create_run(nights[0].experiment_id).info.run_id)
    before = rows(database(workspace))
    (workspace.root / SINCE).write_text(str(time.time()))
    remove_old_runs(workspace, ["nightly"], 1)
    assert rows(database(workspace)) == before, "they are from before the upgrade"

    (workspace.root / SINCE).write_text("0")
    run_night()
    grown = {table for table, count in rows(database(workspace)).items() if count != before[table]}
    assert grown <= {"metrics", "latest_metrics"}, "the first ingest had a metric less"
    left = {run.info.run_id for run in mlflow.search_runs([nights[0].experiment_id])}
    assert [night.run_id in left for night in nights] == [False, True, True, True]
    assert theirs in left
    assert {folder.name for folder in (workspace.mlflow / "artifacts").iterdir()} <= {*left, "models"}
    assert mlflow.get_model_version_by_alias("test-tally", "champion").run_id == nights[-1].run_id

    # The tests share a Prefect server, so this workspace gets a copy of its database.
    EventsWorker.drain_all(), APILogWorker.drain_all()
    workspace.prefect.mkdir()
    shared, own = get_current_settings().home / "prefect.db", workspace.prefect / "prefect.db"
    with closing(sqlite3.connect(shared)) as source, closing(sqlite3.connect(own)) as db:
        source.backup(db)
        remove_old_runs(workspace, ["nightly"], 1)
        for query in ("id from flow_run", *(f"flow_run_id from {table}" for table in ("task_run", "log", "artifact"))):
            left = {run for (run,) in db.execute(f"select {query}")}
            assert [night.flow_run_id in left for night in nights[:3]] == [False, False, True]
