"""The commands as real processes, with real servers on loopback."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from nightmill.cli.servers import HOST, address, free_port, listens

PATIENCE = 300


@pytest.fixture
def shell(project):
    """How a user's shell in the project's folder starts a process."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT", "MLFLOW", "NIGHTMILL"))}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    return {"cwd": project.folder, "env": env, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture(autouse=True)
def migrated_prefect(project):
    """A copy of the tests' own Prefect database saves the migrations."""
    project.workspace.prefect.mkdir()
    with (
        closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"]) / "prefect.db")) as shared,
        closing(sqlite3.connect(project.workspace.prefect / "prefect.db")) as own,
    ):
        shared.backup(own)


def test_run_needs_no_server_and_prints_no_library_logs(segmented, shell):
    done = subprocess.run(["nightmill", "run"], **shell, timeout=PATIENCE)
    assert done.stderr.splitlines() == ["Starting a temporary Prefect server", "Running ingest", "Running segment"]
    assert done.returncode == 0
    assert [line.split()[:2] for line in done.stdout.splitlines()[2:4]] == [
        ["ingest", "released"],
        ["segment", "released"],
    ]
    assert {file.name for file in segmented.folder.iterdir()} == {"events.parquet", "nightmill.yaml", "workspace"}


def test_up_names_a_taken_port(project, shell):
    with socket.create_server((HOST, 0)) as taken:
        project.configure(policy={}, servers={"prefect_port": taken.getsockname()[1], "mlflow_port": free_port()})
        done = subprocess.run(["nightmill", "up"], **shell, timeout=PATIENCE)
    assert done.returncode == 1
    assert "servers.prefect_port" in done.stderr


def test_up_serves_schedules_triggers_and_runs_until_it_is_stopped(project, small_shop, shell, nightmill):
    ports = {"prefect_port": free_port(), "mlflow_port": free_port()}
    prefect, mlflow = map(address, ports.values())
    settings = {"servers": ports, "timezone": "Europe/London", "schedules": {"nightly": "0 2 29 2 *"}}
    project.configure(sources=[project.source("events", small_shop.events)], segment={"k": 3}, **settings)

    def status():
        return json.loads(nightmill(project.file, "status", "--json").out)

    with subprocess.Popen(["nightmill", "up"], **shell) as up, httpx.Client(trust_env=False, timeout=PATIENCE) as web:
        try:
            assert prefect in up.stdout.readline()
            assert mlflow in up.stdout.readline()
            for page in (prefect, mlflow):
                assert "<html" in web.get(page, follow_redirects=True).text
            assert status()["tracking_uri"] == mlflow

            deployments = web.post(f"{prefect}/api/deployments/filter").json()
            schedules = {one["entrypoint"].split(".")[-1]: one["schedules"] for one in deployments}
            (cron,) = schedules.pop("nightly")
            assert cron["active"]
            assert (cron["schedule"]["cron"], cron["schedule"]["timezone"]) == ("0 2 29 2 *", "Europe/London")
            assert schedules == {flow: [] for flow in ("ingest", "segment", "detect", "train", "refresh", "policy")}

            done = subprocess.run(["nightmill", "run", "ingest"], **shell, timeout=PATIENCE)
            assert (done.returncode, done.stderr) == (0, "Running ingest\n")
            assert done.stdout.startswith("Flow ")
            tags = project.mlflow.get_run(status()["flows"]["ingest"]["run_id"]).data.tags
            assert web.get(f"{prefect}/api/flow_runs/{tags['prefect.flow_run_id']}").json()["state_type"] == "COMPLETED"

            shell["env"] |= {"PREFECT_API_URL": f"{prefect}/api", "PREFECT_HOME": str(project.folder / "client")}
            trigger = ["prefect", "deployment", "run", "segment/test", "--param", 'overrides=["segment.k=4"]']
            subprocess.run(trigger, **shell, timeout=PATIENCE, check=True)
            deadline = time.monotonic() + PATIENCE
            while not project.workspace.releases("segment").last_outcome() and time.monotonic() < deadline:
                time.sleep(0.2)
            assert status()["flows"]["segment"]["last_outcome"]["status"] == "released"
            assert len(project.output("segments")) == 4
            assert project.model("segment").input_example is not None
        finally:
            up.terminate()
        assert up.communicate(timeout=PATIENCE)[1].splitlines() == ["Starting Prefect and MLflow", "Stopped."]

    assert up.returncode == 0
    assert not any(map(listens, ports.values()))
    assert status()["tracking_uri"].startswith("sqlite:")
