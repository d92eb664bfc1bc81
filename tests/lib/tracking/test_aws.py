"""An MLflow that keeps its artifacts on S3, or asks for SigV4."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

from nightmill.flows.train import TRAIN
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.plugins import resolved
from nightmill.lib.core.servers import Servers
from nightmill.lib.housekeeping.erase_tracked import Erased, erase_on_server
from nightmill.lib.housekeeping.old_models import remove_models
from nightmill.lib.housekeeping.person import Person
from nightmill.lib.store.arrays import save_arrays
from nightmill.lib.store.recommender_files import LISTS
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.existing import reach_mlflow
from nightmill.lib.tracking.experiment import Experiment, open_experiment
from nightmill.lib.tracking.registry import log_model


def test_a_model_on_s3_answers_forgets_and_is_removed(project, bucket, tmp_path, monkeypatch):
    store = open_experiment(project.workspace, "test")
    workspace = Workspace(tmp_path / "ours", existing=Servers(mlflow_url="http://127.0.0.1:1"))
    experiment = Experiment(workspace, store.tracking_uri, store.client.create_experiment("s3", "s3://shop/mlflow"))
    monkeypatch.setattr("nightmill.lib.housekeeping.erase_tracked.open_experiment", lambda *_: experiment)
    lists = {"user_ids": np.array(["ann"]), "item_ids": np.array(["tea", "jam"]), "lists": np.array([[0], [1]])}
    save_arrays(tmp_path / "model" / LISTS, lists)
    with experiment.start_run("train", {}) as run:
        model_id = log_model(experiment, run.run_id, "train", TRAIN.model, tmp_path / "model")
    location = store.client.get_logged_model(model_id).artifact_location

    def anns_list():
        return mlflow.pyfunc.load_model(location).predict(pd.DataFrame({"user_id": ["ann"]})).item_ids[0]

    assert (location.startswith("s3://shop/"), anns_list()) == (True, ["tea"])
    erase_on_server(workspace, "s3", Person("ann"), {"train": resolved(TRAIN.erase_from_model)}, erased := Erased())
    assert (erased.models, erased.faults, anns_list()) == (1, [], ["jam"])
    remove_models(experiment, "s3", "train", [])
    assert not experiment.files(location).list_artifacts("data/model")


def test_requests_are_signed_once_there_is_a_region(aws, monkeypatch):
    seen = []

    class Answer(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()

    monkeypatch.setenv("MLFLOW_TRACKING_AWS_SIGV4", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.delenv("AWS_DEFAULT_REGION", raising=False)
    with HTTPServer(("127.0.0.1", 0), Answer) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        servers = Servers(mlflow_url=f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(ConfigError, match="AWS_DEFAULT_REGION"):
            reach_mlflow(servers)
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        reach_mlflow(servers)
    assert seen[0].startswith("AWS4-HMAC-SHA256 Credential=dummy/")
