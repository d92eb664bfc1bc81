"""A real Prefect server for the whole test run, and projects with real workspaces and MLflow stores."""

import copy
import gc
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml

from nightmill import flows as built_in
from nightmill.cli import servers
from nightmill.cli.servers import on_free_ports, prefect_server, use_prefect
from nightmill.flows.engine.context import RunOptions
from nightmill.flows.engine.project import load_project
from nightmill.lib.simulate.shop import simulate_shop
from nightmill.lib.store.arrays import load_arrays
from nightmill.lib.store.outputs import follow_outputs
from nightmill.lib.store.query import connect_read_only
from nightmill.lib.store.releases import Manifest
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.database import database, prepare_database
from nightmill.lib.tracking.location import tracking_uri

pytest_plugins = ["tests.real_servers"]

# Prefect reads its settings when it is imported, which test modules do as they are collected.
SHARED = Workspace(Path(tempfile.mkdtemp(prefix="nightmill-tests-")))
PORTS = on_free_ports()
use_prefect(SHARED, PORTS.url("prefect"))
SERVER = ExitStack()
# No test on the shared server reads events or has an automation. Tests that start `nightmill` get a whole server.
LEAN_SERVER = {
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
}


def pytest_collectstart():
    """What the libraries build as they load is there to stay, so the collector need never search it."""
    gc.disable()


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


def pytest_unconfigure():
    SERVER.close()
    shutil.rmtree(SHARED.root)


@pytest.fixture(scope="session")
def blank_store():
    """Starts Prefect, and returns an empty MLflow database that projects copy to save its migrations."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    with pytest.MonkeyPatch.context() as patch:
        start = servers.child
        patch.setattr(
            servers, "child", lambda name, at, words, env, cwd: start(name, at, words, env | LEAN_SERVER, cwd)
        )
        SERVER.enter_context(prefect_server(SHARED, PORTS, temporary=True, meanwhile=lambda: prepare_database(SHARED)))
    yield database(SHARED)
    EventsWorker.drain_all()
    APILogWorker.drain_all()


class Project:
    def __init__(self, folder, blank_store):
        self.folder = folder
        self.file = folder / "nightmill.yaml"
        self.workspace = Workspace(folder / "workspace")
        self.workspace.root.mkdir(mode=0o700)
        self.workspace.mlflow.mkdir()
        shutil.copy(blank_store, database(self.workspace))

    def configure(self, **config):
        self.file.write_text(yaml.safe_dump({"name": "test", **config}))

    def source(self, table, rows):
        rows.to_parquet(self.folder / f"{table}.parquet", index=False)
        return {"table": table, "path": f"{table}.parquet"}

    def run(self, *flows, overrides=(), as_of=None, force=False, trial=False):
        """The outcome of each flow, whether or not it succeeded."""
        from nightmill.flows.engine.night import run_flows

        as_of = datetime.fromisoformat(as_of) if isinstance(as_of, str) else as_of
        outcomes = run_flows(flows, RunOptions(str(self.file), list(overrides), as_of, force, trial))
        return {outcome.flow: outcome for outcome in outcomes}

    def copy_to(self, folder):
        project = copy.copy(self)
        project.folder = shutil.copytree(self.folder, folder)
        project.file, project.workspace = folder / "nightmill.yaml", Workspace(folder / "workspace")
        return project

    def load(self, *overrides):
        return load_project(self.file, overrides)

    def output(self, table):
        return pd.read_parquet(self.workspace.out / f"{table}.parquet")

    def query(self, sql):
        with connect_read_only(self.workspace) as db:
            return db.sql(sql).df()

    @property
    def mlflow(self):
        from mlflow import MlflowClient

        return MlflowClient(tracking_uri(self.workspace), tracking_uri(self.workspace))

    def model(self, flow):
        import mlflow

        mlflow.set_tracking_uri(tracking_uri(self.workspace))
        mlflow.set_registry_uri(tracking_uri(self.workspace))
        return mlflow.pyfunc.load_model(f"models:/test-{flow}@champion")


@pytest.fixture
def project(tmp_path, blank_store):
    return Project(tmp_path, blank_store)


@pytest.fixture(scope="module")
def module_project(tmp_path_factory, blank_store):
    """One project for all the tests of a module, for a night that is run once and examined from several sides."""
    return Project(tmp_path_factory.mktemp("project"), blank_store)


@pytest.fixture(scope="session")
def released_code(tmp_path_factory):
    """A PYTHONPATH under which `nightmill` is the release that wrote format 1."""
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", "6311b9b"], cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip("this copy lacks the repository's history")
    subprocess.run(["tar", "x", "-C", folder], input=archive.stdout, check=True)
    return folder / "src"


@pytest.fixture(scope="session")
def small_shop():
    return simulate_shop(users=80, items=40, days=60, seed=1)


@pytest.fixture
def segmented(project, small_shop):
    """A project that is set up for `ingest` and a quick `segment`, and has not run yet."""
    project.configure(sources=[project.source("events", small_shop.events)], segment={"k": 3})
    return project


@pytest.fixture
def without_plots(monkeypatch):
    """Drawing is much of a small `segment` run, and so is trying other values of K for the plots."""
    monkeypatch.setattr("nightmill.lib.segment.choice.MOST", 2)
    monkeypatch.setattr("nightmill.tasks.segment.plot_segments", lambda *_: None)


@pytest.fixture
def publish():
    """Makes a release without running a flow. Its tables have a row for each release so far."""

    def publish(workspace, flow, *tables, upstream=None):
        releases = workspace.releases(flow)
        draft, number = releases.start_draft(), releases.next_number()
        for table in tables:
            pd.DataFrame({"release": range(1, number + 1)}).to_parquet(draft.table(table))
        facts = {"flow": flow, "number": number, "replaces": number - 1 or None, "upstream": upstream}
        facts |= dict.fromkeys(["fingerprint", "code_version", "headline", "run_id"], "")
        facts |= {"inputs": {}, "settings": {}, "metrics": {}, "as_of": None, "model_id": None}
        releases.publish(draft, Manifest(created=datetime.now(UTC), **facts))
        follow_outputs(workspace, flow, getattr(built_in, flow.upper()).outputs)

    return publish


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    """A flow that meets a transient fault starts again at once."""
    monkeypatch.setattr("nightmill.flows.engine.retries.RETRY_DELAYS", [0, 0])


def _content(file):
    if file.suffix == ".parquet":
        return repr((pq.read_table(file).to_pydict(), pq.read_metadata(file).to_dict())).encode()
    if file.suffix == ".npz":
        return repr([array.tolist() for array in load_arrays(file).values() if array.dtype.kind == "U"]).encode()
    return file.read_bytes()


@pytest.fixture(scope="session")
def traces():
    """The files under a folder, or under those named in it, that hold a person's id."""

    def found(person, root, *folders):
        files = (file for folder in folders or ["."] for file in (root / folder).rglob("*") if file.is_file())
        return [str(file.relative_to(root)) for file in files if person.encode() in _content(file)]

    return found
