"""Servers that exist already, and that others use too."""

import json
import os
import shutil
import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from prefect import get_client
from prefect.states import Running

from nightmill import flows
from nightmill.cli.servers import HOST, free_port
from nightmill.flows.engine.catch_up import catch_up
from nightmill.flows.engine.project import load_project
from nightmill.flows.engine.release import rollback
from nightmill.flows.engine.schedules import deployments
from nightmill.flows.engine.tracking import SCHEDULED
from nightmill.flows.train import TRAIN
from nightmill.lib.core.errors import ConfigError, UserError
from nightmill.lib.core.plugins import resolved
from nightmill.lib.core.servers import Servers
from nightmill.lib.housekeeping.erase_tracked import Erased, erase_on_server
from nightmill.lib.housekeeping.old_models import remove_models, remove_run_files
from nightmill.lib.housekeeping.person import Person
from nightmill.lib.store.recommender_files import LISTS
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.database import database
from nightmill.lib.tracking.experiment import Experiment, open_experiment
from nightmill.lib.tracking.run import OWNER_TAG

PERSON, ERASERS = Person("ann"), {"train": resolved(TRAIN.erase_from_model)}


@pytest.fixture
def refusing(monkeypatch):
    """The URL of a server that takes no login, and the logins that it was sent."""
    seen = []

    class Refusal(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            self.send_error(401)

        def do_POST(self):
            self.do_GET()

    monkeypatch.setenv("LOGIN", "owner:correct horse")
    for name in ("USERNAME", "PASSWORD"):
        monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", "")
    with HTTPServer((HOST, 0), Refusal) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://{HOST}:{server.server_port}", seen
        server.shutdown()


@pytest.mark.parametrize("given", ["https://host/p", "https://host/p/", "https://host/p/api/", "${SERVER}"])
def test_a_url_may_end_in_api_or_come_from_a_variable(given, monkeypatch):
    monkeypatch.setenv("SERVER", "https://host/p/api")
    servers = Servers(prefect_url=given, prefect_port=5050)
    assert (servers.url("prefect"), servers.own_ports) == ("https://host/p", {"mlflow": 5050})


@pytest.mark.parametrize("given", ["host:5000", "http://me:hunter2@host", "${SECRET}", "${UNSET}"])
def test_a_wrong_url_is_named_and_not_quoted(given, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "http://me:hunter2@host")
    (tmp_path / "c.yaml").write_text(json.dumps({"policy": {}, "servers": {"mlflow_url": given}}))
    with pytest.raises(ConfigError, match=r"servers\.mlflow_url") as caught:
        load_project(tmp_path / "c.yaml").config.servers.url("mlflow")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("setting", ["prefect_url", "mlflow_url"])
def test_a_server_that_is_down_or_refuses_the_login_is_named(project, refusing, setting):
    url, seen = refusing
    for address, cause in ((url, "refuses the login"), (f"http://{HOST}:{free_port()}", "does not answer")):
        project.configure(policy={}, servers={setting: address, "login": "${LOGIN}"})
        with pytest.raises(UserError, match=rf"\(servers\.{setting}\) {cause}") as caught:
            flows.nightly(str(project.file))
        assert "horse" not in str(caught.value)
    assert seen == ["Basic b3duZXI6Y29ycmVjdCBob3JzZQ=="]


def test_the_users_own_login_for_mlflow_goes_first(tmp_path, refusing, monkeypatch):
    url, seen = refusing
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "mine")
    workspace = Workspace(tmp_path, existing=Servers(mlflow_url=url, login="${LOGIN}"))
    erase_on_server(workspace, "test", PERSON, ERASERS, erased := Erased())
    (fault,) = erased.faults
    assert "refuses the login" in fault
    assert (seen, workspace.mlflow.exists()) == (["Bearer mine"], False)


def test_clean_up_and_forget_leave_another_workspaces_runs_and_models_alone(project, tmp_path, monkeypatch):
    store = open_experiment(project.workspace, "test")
    client, made = store.client, {}
    np.savez(tmp_path / LISTS, user_ids=np.array(["ann", "bob"]))
    for name in ("theirs", "ours"):
        workspace = Workspace(tmp_path / name, existing=Servers(mlflow_url="http://unused.invalid"))
        experiment = Experiment(workspace, store.tracking_uri, store.experiment_id)
        with experiment.start_run("train", {"nightmill.flow": "train"}) as run:
            run.log_table("people", pd.DataFrame({"user_id": ["ann", "bob"]}))
        model = client.create_logged_model(store.experiment_id, "train", run.run_id, experiment.mark)
        experiment.files(model.artifact_location).log_artifact(str(tmp_path / LISTS), "data/model")
        client.finalize_logged_model(model.model_id, "READY")
        dead = client.create_run(store.experiment_id, tags={OWNER_TAG: "run-gone", **experiment.mark})
        made[name] = run.run_id, model.model_id, dead.info.run_id

    def state(name):
        run, model, dead = made[name]
        files = project.workspace.mlflow / "artifacts"
        rows = [len(json.loads(file.read_text())["data"]) for file in (files / run).rglob("*.json")]
        ids = [np.load(file)["user_ids"].tolist() for file in (files / "models" / model).rglob(LISTS)]
        return rows, ids, client.get_run(dead).info.status

    monkeypatch.setattr("nightmill.lib.housekeeping.erase_tracked.open_experiment", lambda *_: experiment)
    erase_on_server(workspace, "test", PERSON, ERASERS, erased := Erased())
    assert ((erased.logged_rows, erased.models, erased.faults), state("ours")) == (
        (1, 1, []),
        ([1], [["bob"]], "RUNNING"),
    )
    experiment.close_dead_runs()
    remove_models(experiment, "test", "train", [])
    remove_run_files(experiment, "train", [], datetime.now(UTC) + timedelta(days=1))
    assert state("ours") == ([], [], "KILLED")
    assert state("theirs") == ([2], [["ann", "bob"]], "RUNNING")


def test_catch_up_leaves_another_workspaces_runs_alone(project):
    project.configure(policy={}, servers={"prefect_url": os.environ["PREFECT_API_URL"]})
    runs = {}
    with get_client(sync_client=True) as client:
        for name in ("theirs", "ours"):
            loaded = project.load(f"workspace={name}")
            deployed = {"nightly": deployments(loaded)[0].apply()}
            runs[name] = client.create_flow_run_from_deployment(deployed["nightly"], tags=[SCHEDULED], state=Running())
        assert catch_up(loaded, deployed, None) == ["nightly"]
        states = {name: client.read_flow_run(run.id).state_name for name, run in runs.items()}
        # Other tests start from a copy of this server's database, and their runner would take the run that is due.
        client.delete_deployment(deployed["nightly"])
    assert states == {"theirs": "Running", "ours": "Crashed"}


@pytest.mark.usefixtures("without_plots")
def test_a_rollback_to_a_release_that_mlflow_never_saw_registers_its_model(segmented, blank_store):
    segmented.run()
    with closing(sqlite3.connect(blank_store)) as blank, closing(sqlite3.connect(database(segmented.workspace))) as own:
        blank.backup(own)
    shutil.rmtree(segmented.workspace.mlflow / "artifacts")
    segmented.run("segment", overrides=["segment.k=4"])
    first = rollback(load_project(segmented.file), "segment", 1)
    assert segmented.mlflow.get_model_version_by_alias("test-segment", "champion").run_id == first.run_id
    model = segmented.model("segment")
    assert set(model.predict(model.input_example).segment_id) <= set(segmented.output("segments").segment_id)
