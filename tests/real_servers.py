"""Fixtures for real PostgreSQL, MariaDB, Redis and S3 servers on loopback."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import pytest
from pyarrow import fs

from nightmill.cli.servers import free_port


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
