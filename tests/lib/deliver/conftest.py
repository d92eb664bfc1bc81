"""A workspace with releases that no flow had to make, and real servers on loopback."""

import json
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from nightmill.cli.servers import free_port
from nightmill.lib.config.model import Config
from nightmill.lib.store.releases import Manifest, Pointer
from nightmill.lib.store.workspace import Workspace


class Shop:
    def __init__(self, folder):
        self.folder, self.workspace = folder, Workspace(folder / "workspace")

    def config(self, *deliver, name="shop"):
        return Config.model_validate({"name": name, "deliver": deliver}, context={"file": self.folder / "shop.yaml"})

    def release(self, flow, **tables):
        releases = self.workspace.releases(flow)
        draft = releases.start_draft()
        for name, columns in tables.items():
            pq.write_table(pa.table(columns), draft.table(name))
        facts = dict.fromkeys(["fingerprint", "code_version", "headline", "run_id"], "")
        facts |= dict.fromkeys(["replaces", "upstream", "as_of", "model_id"])
        facts |= {"flow": flow, "number": releases.next_number(), "inputs": {}, "settings": {}, "metrics": {}}
        releases.publish(draft, Manifest(created=datetime.now(UTC), **facts))

    def segments(self, *users):
        sizes = {"segment_id": [1], "size": [len(users)]}
        self.release("segment", user_segments={"user_id": users, "segment_id": [1] * len(users)}, segments=sizes)

    def roll_back(self, flow, number):
        self.workspace.releases(flow).point(Pointer(release=number, pinned=True))

    def written(self):
        return b"".join(file.read_bytes() for file in self.workspace.root.rglob("*") if file.is_file())


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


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


@pytest.fixture
def bucket(aws, monkeypatch, tmp_path_factory):
    """The URL of the bucket `shop` on SeaweedFS, which a test can read without signing."""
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
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    with serving(command, folder, lambda: httpx.put(f"{endpoint}/shop", trust_env=False).is_success):
        # A fresh server holds its second upload back for 15 s, which is longer than a delivery waits.
        patient = fs.S3FileSystem(region="us-east-1", endpoint_override=endpoint, request_timeout=60)
        for _ in range(2):
            with patient.open_output_stream("shop/other") as upload:
                upload.write(b"theirs")
        yield f"{endpoint}/shop"


@pytest.fixture
def receiver(monkeypatch):
    """A webhook at `${HOOK}`. It gives the statuses in `answers`, then 200, and notes what it `saw` and `took`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.saw.append(message := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if (status := server.answers.pop(0) if server.answers else 200) == 200:
                server.took.append(message)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers, server.saw, server.took = [], [], []
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}/services/hunter2")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
