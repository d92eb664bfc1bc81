"""The commands as real processes, with real servers on loopback."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import httpx
import psutil
import pytest

from nightmill.cli.servers import HOST, free_port
from nightmill.lib.tracking.server_errors import listens

PATIENCE = 240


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


@pytest.fixture(autouse=True)
def foreign_settings(project, shell, tmp_path_factory):
    """The user has a Prefect and an MLflow of their own, named in every place where the two look for settings."""
    theirs = tmp_path_factory.mktemp("theirs")
    prefect, mlflow = f"sqlite+aiosqlite:///{theirs}/prefect.db", f"sqlite:///{theirs}/mlflow.db"
    shell["env"] |= dict.fromkeys(["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_REGISTRY_STORE_URI"], mlflow)
    shell["env"] |= {"PREFECT_API_DATABASE_CONNECTION_URL": prefect, "MLFLOW_STATIC_PREFIX": "/theirs"}
    shell["env"] |= {"PREFECT_RESULTS_PERSIST_BY_DEFAULT": "true", "PREFECT_LOCAL_STORAGE_PATH": str(theirs)}
    (project.folder / ".env").write_text(f"PREFECT_SERVER_DATABASE_CONNECTION_URL={prefect}\n")
    (project.folder / "prefect.toml").write_text('[server.api]\nbase_path = "/theirs"\n')
    yield
    assert list(theirs.iterdir()) == []


def test_run_needs_no_server_and_prints_no_library_logs(segmented, shell):
    before = set(segmented.folder.iterdir())
    done = subprocess.run(["nightmill", "run"], **shell, timeout=PATIENCE)
    assert done.stderr.splitlines() == ["Starting a temporary Prefect server", "Running ingest", "Running segment"]
    assert done.returncode == 0
    assert [line.split()[:2] for line in done.stdout.splitlines()[2:4]] == [
        ["ingest", "released"],
        ["segment", "released"],
    ]
    assert set(segmented.folder.iterdir()) == before


def test_up_names_a_taken_port(project, shell):
    with socket.create_server((HOST, 0)) as taken:
        project.configure(policy={}, servers={"prefect_port": taken.getsockname()[1], "mlflow_port": free_port()})
        done = subprocess.run(["nightmill", "up"], **shell, timeout=PATIENCE)
    assert done.returncode == 1
    assert "servers.prefect_port" in done.stderr


def test_up_serves_schedules_triggers_and_runs_until_it_is_stopped(project, small_shop, shell, nightmill):
    ports = {"prefect_port": free_port(), "mlflow_port": free_port()}
    prefect, mlflow = (f"http://{HOST}:{port}" for port in ports.values())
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
            assert schedules == {
                flow: [] for flow in ("ingest", "value", "segment", "detect", "train", "refresh", "policy")
            }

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


def until(holds):
    deadline = time.monotonic() + PATIENCE
    while not (found := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="127.0.0.2 is a loopback address on Linux alone")
def test_a_guarded_up_catches_up_once_and_outlives_its_children(project, small_shop, shell):
    ports = {"prefect_port": free_port(), "mlflow_port": free_port()}
    prefect, mlflow = (f"http://127.0.0.2:{port}" for port in ports.values())
    servers = {"host": "127.0.0.2", "login": "${LOGIN}", **ports}
    sources = [project.source("events", small_shop.events)]
    project.configure(sources=sources, segment={"k": 3}, servers=servers, schedules={"segment": "0 2 1 1 *"})
    shell["env"]["LOGIN"] = "owner:correct horse"
    project.workspace.locks.mkdir()
    (project.workspace.locks / "heartbeat").touch()
    os.utime(project.workspace.locks / "heartbeat", (time.time() - 5 * 366 * 86_400,) * 2)
    web = httpx.Client(trust_env=False, timeout=PATIENCE, auth=("owner", "correct horse"))

    def kill(word):
        (child,) = (child for child in psutil.Process(up.pid).children() if word in child.cmdline())
        child.kill()
        until(lambda: not child.is_running())

    def states():
        runs = web.post(f"{prefect}/api/flow_runs/filter", json={"flow_runs": {"tags": {"all_": ["catch-up"]}}}).json()
        return sorted(run["state_type"] for run in runs if run["deployment_id"])

    def second_run_waits():
        return "Waiting" in "".join(
            (project.workspace.root / "logs/runner.log").read_text().split("Running ingest")[2:]
        )

    with subprocess.Popen(["nightmill", "up"], **shell) as up, web:
        try:
            # The flow waits for this lock, so that it is surely under way when the others die.
            with project.workspace.lock("flow-segment"):
                assert prefect in up.stdout.readline()
                for url in (f"{prefect}/api/admin/version", f"{mlflow}/version"):
                    assert web.get(url).status_code == 200
                    assert web.get(url, auth=("owner", "wrong")).status_code == 401
                search = f"{mlflow}/ajax-api/2.0/mlflow/experiments/search"
                for page, status in ((mlflow, 200), ("http://elsewhere.invalid", 403)):
                    assert web.post(search, json={"max_results": 1}, headers={"Origin": page}).status_code == status
                until(project.workspace.releases("ingest").pointer)
                assert states() == ["RUNNING"]
                kill("nightmill.cli.runner")
                until(lambda: states() == ["CRASHED", "RUNNING"])
                until(second_run_waits)
                kill("mlflow")
                kill("uvicorn")
            assert until(project.workspace.releases("segment").last_outcome).status == "released"
            until(lambda: all(listens(port, "127.0.0.2") for port in ports.values()))
            until(lambda: states() == ["COMPLETED", "CRASHED"])
        finally:
            up.send_signal(signal.SIGINT)
        assert up.communicate(timeout=PATIENCE)[1].count("Starting it again") == 3
    assert up.returncode == 0
    assert not any(listens(port, "127.0.0.2") for port in ports.values())
