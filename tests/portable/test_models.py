"""Registered models outside the code that made them. This needs a package index, so `make test` leaves it out."""

import json
import os
import platform
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import mlflow
import numpy as np
import pandas as pd
import psutil
import pytest
import yaml
from mlflow.pyfunc.scoring_server import invocations
from uv import find_uv_bin

from nightmill.cli.servers import free_port
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.location import tracking_uri

FLOWS = ["segment", "detect", "train", "policy"]


def configure(folder, shop, **sections):
    times = pd.date_range("2024-01-01", periods=2000, freq="10min", tz="UTC")
    telemetry = pd.DataFrame({"time": times, "host": "web", "load": np.random.default_rng(0).normal(50, 2, 2000)})
    telemetry.to_parquet(folder / "telemetry.parquet")
    shop.events.to_parquet(folder / "events.parquet")
    config = {
        "name": "test",
        "timezone": "Europe/Berlin",
        "sources": [{"table": table, "path": f"{table}.parquet"} for table in ("events", "telemetry")],
        "segment": {"k": 3},
        # The first detector gives the example, and that of orders uses the most libraries.
        "detect": {"orders": {"table": "events"}, "servers": {"table": "telemetry", "entity": "host"}},
        "recommend": {"n": 5, "models": ["als"]},
        "policy": {"env": "MarsRover-v0", "steps": 4000, "compare_textbook": False},
    }
    (folder / "nightmill.yaml").write_text(yaml.safe_dump(config | sections))


def champion(folder, flow, copy):
    """Copies the model to `copy`, and returns a request and the answer that this process gives."""
    uri = tracking_uri(Workspace(folder / "workspace"))
    mlflow.set_tracking_uri(uri)
    mlflow.set_registry_uri(uri)
    model = mlflow.pyfunc.load_model(f"models:/test-{flow}@champion", dst_path=str(copy))
    request = (copy / "serving_input_example.json").read_text()
    if flow == "refresh":  # Its example gets a saved list, which runs no retrieval.
        request = json.dumps({"dataframe_records": [{"recent_items": ["P0001", "P0002"], "n": 3}]})
    answer = invocations(request, "application/json", model, model.metadata.get_input_schema())
    assert answer.status == 200, answer.response
    return request, json.loads(answer.response)


@pytest.fixture(scope="module")
def night(module_project, small_shop):
    configure(module_project.folder, small_shop, value={"horizon_days": 20})
    module_project.run("ingest", *FLOWS, "refresh", "value", force=True)
    return module_project.folder


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """The models share it for its bytecode. Each install removes whatever that model does not require."""
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", folder := tmp_path_factory.mktemp("venv")], check=True
    )
    return folder


@pytest.fixture(scope="module")
def released_night(tmp_path_factory, released_code, small_shop):
    configure(folder := tmp_path_factory.mktemp("released-night"), small_shop)
    command = [sys.executable, "-c", "from nightmill.cli.app import main; main()", "run", "--force", "ingest", *FLOWS]
    ours = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "MLFLOW_"))}
    subprocess.run(command, cwd=folder, env=ours | {"PYTHONPATH": str(released_code)}, check=True)
    return folder


@pytest.mark.parametrize("flow", [*FLOWS, "refresh", "value"])
def test_mlflow_serves_a_model_with_only_its_requirements_installed(night, venv, flow, tmp_path):
    model, port = tmp_path, str(free_port())
    request, answer = champion(night, flow, model)
    assert yaml.safe_load((model / "python_env.yaml").read_text())["python"] == platform.python_version()
    # As in a small image, the system has no time zones.
    clean = os.environ | {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": "", "PYTHONTZPATH": "", "VIRTUAL_ENV": str(venv)}
    clean["PATH"] = f"{venv}/bin:{os.defpath}"
    pins = Path(__file__).parents[2] / "constraints.txt"
    install = [find_uv_bin(), "pip", "install", "--quiet", "--exact", "-r", "requirements.txt", "-c", pins]
    subprocess.run(install, cwd=model, env=clean, check=True)
    installed = {path.name for path in venv.glob("lib/*/site-packages/*")}
    assert installed & {"mlflow", "nightmill", "torch", "prefect", "deltalake", "gymnasium"} == {"mlflow"}

    serve = ["mlflow", "models", "serve", "-m", model, "--env-manager", "local", "--host", "127.0.0.1", "--port", port]
    with psutil.Popen(serve, cwd=venv, env=clean) as server:
        try:
            reply, deadline = None, time.monotonic() + 180
            while reply is None:
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.2)
                with suppress(httpx.ConnectError):
                    url = f"http://127.0.0.1:{port}/invocations"
                    reply = httpx.post(url, json=json.loads(request), timeout=60, trust_env=False)
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in (*server.children(recursive=True), server):
                    process.kill()
    assert reply.json() == answer


@pytest.mark.parametrize("flow", FLOWS)
def test_a_model_without_code_loads_with_todays(released_night, flow, tmp_path):
    _, answer = champion(released_night, flow, tmp_path)
    assert f"loader_module: nightmill.lib.serving.{flow}\n" in (tmp_path / "MLmodel").read_text()
    assert len(answer["predictions"]) == 1
