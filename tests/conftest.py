"""A real Prefect server for the whole test run, and projects with real workspaces and MLflow stores."""

import copy
import gc
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest import mock

import httpx
import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml
from pyarrow import fs

from nightmill import flows as built_in
from nightmill.cli import servers
from nightmill.cli.servers import free_port, on_free_ports, prefect_server, use_prefect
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
def shared_kernels():
    """A logged model has a copy of nightmill's code, whose kernels numba would compile anew for each release.

    In this process a copy gets those of the original. Tests that start `nightmill` or serve a model compile the copy.
    """
    import numba

    njit = numba.njit

    def original_or_own(function, **options):
        package, _, module = function.__module__.partition(".")
        if package.startswith("nightmill_") and module.startswith("nightmill."):
            return getattr(import_module(module), function.__name__)
        return njit(**options)(function)

    def sharing(*given, **options):
        return njit(*given, **options) if given else partial(original_or_own, **options)

    with mock.patch.object(numba, "njit", sharing):
        yield


@pytest.fixture(scope="session")
def blank_store(shared_kernels):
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


@pytest.fixture(scope="session")
def postgres():
    """The URL of a real PostgreSQL server on loopback, with a password."""
    initdb = shutil.which("initdb") or next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
    if initdb is None:
        pytest.skip("PostgreSQL is not installed")
    # It refuses to run as root.
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text("hunter2")
        if user:
            shutil.chown(folder, user)
        run = partial(subprocess.run, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        run([initdb, "data", "--no-sync", "-E", "utf8", "-U", "shop", "-A", "password", "--pwfile", "password"])
        control = [Path(initdb).resolve().with_name("pg_ctl"), "-D", "data", "-l", "log"]
        run([*control, "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F", "start"])
        yield f"postgresql://shop:hunter2@127.0.0.1:{port}/postgres"
        run([*control, "-m", "immediate", "stop"])


@contextmanager
def serving(command, folder, is_ready):
    if shutil.which(command[0]) is None:
        pytest.skip(f"{command[0]} is not installed")
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            for _ in range(600):
                try:
                    if server.poll() is not None or is_ready():
                        break
                except (OSError, httpx.TransportError):
                    pass
                time.sleep(0.1)
            assert server.poll() is None, (folder / "log").read_text()
            yield
        finally:
            server.kill()


@pytest.fixture(scope="session")
def mariadb(tmp_path_factory):
    """The URL of a real MariaDB server on loopback, with a password, and with Latin-1 as its default."""
    program = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("MariaDB is not installed")
    pymysql = pytest.importorskip("pymysql")
    folder, port = tmp_path_factory.mktemp("mariadb"), free_port()
    (folder / "data" / "mysql").mkdir(parents=True)
    options = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M"]
    options += ["--innodb-flush-log-at-trx-commit=0", *(["--user=root"] if os.geteuid() == 0 else [])]
    subprocess.run(["mariadb-install-db", *options, "--skip-test-db"], check=True, capture_output=True)
    (folder / "init.sql").write_text(
        "create database shop character set latin1;\ngrant all on *.* to shop@'127.0.0.1' identified by 'hunter2';\n"
    )
    options += ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket", f"--init-file={folder}/init.sql"]

    def lets_in():
        with suppress(pymysql.Error), pymysql.connect(host="127.0.0.1", port=port, user="shop", password="hunter2"):
            return True

    with serving([program, *options, "--skip-name-resolve"], folder, lets_in):
        yield f"mariadb+pymysql://shop:hunter2@127.0.0.1:{port}/shop"


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--requirepass", "hunter2", "--save", ""]

    def listens():
        with socket.create_connection(("127.0.0.1", port)):
            return True

    with serving(command, tmp_path_factory.mktemp("redis"), listens):
        yield f"redis://:hunter2@127.0.0.1:{port}/0"


@pytest.fixture
def aws(monkeypatch):
    """Settings with which the S3 client has no reason to ask any other address."""
    for name in ("AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    """The endpoint of a SeaweedFS with the bucket `shop`. It takes the credentials of `aws`, or none."""
    folder, ports = tmp_path_factory.mktemp("s3"), set()
    names = [f"{part}.port{grpc}" for part in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")]
    while len(ports) < len(names):
        ports.add(free_port())
    ports = dict(zip(names, ports, strict=True))
    identities = [
        {"name": "shop", "credentials": [{"accessKey": "dummy", "secretKey": "dummy-secret"}], "actions": ["Admin"]},
        {"name": "anonymous", "actions": ["Admin"]},
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    command = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3", "-s3.ip.bind=127.0.0.1", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.peers=none"]
    command += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock", "-master.volumeSizeLimitMB=100"]
    command += ["-volume.max=20", *(f"-{name}={port}" for name, port in ports.items())]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with serving(command, folder, lambda: httpx.put(f"{endpoint}/shop", trust_env=False).is_success):
        # A fresh server holds its second upload back for 15 s, which is longer than a delivery waits.
        for _ in range(2):
            with _patient_s3(endpoint).open_output_stream("shop/other") as upload:
                upload.write(b"theirs")
        yield endpoint


def _patient_s3(endpoint):
    login = {"access_key": "dummy", "secret_key": "dummy-secret", "region": "us-east-1"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        return fs.S3FileSystem(**login, endpoint_override=endpoint, request_timeout=60)


@pytest.fixture
def bucket(aws, seaweed, monkeypatch):
    """The URL of the bucket `shop`, to which the AWS variables lead. What a test adds to it is removed."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", seaweed)
    store = _patient_s3(seaweed)

    def files():
        return {entry.path for entry in store.get_file_info(fs.FileSelector("shop", recursive=True)) if entry.is_file}

    before = files()
    yield f"{seaweed}/shop"
    for file in files() - before:
        store.delete_file(file)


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
