"""A workspace with releases that no flow had to make, and a webhook on loopback."""

import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightmill.flows.engine.project import load_project
from nightmill.lib.store.releases import Manifest, Pointer
from nightmill.lib.store.workspace import Workspace


class Shop:
    def __init__(self, folder):
        self.folder, self.workspace = folder, Workspace(folder / "workspace")

    def config(self, *deliver, name="shop"):
        flows = {"sources": [{"table": "events", "path": "in"}], "segment": {}, "detect": {}, "recommend": {}}
        (self.folder / "shop.yaml").write_text(json.dumps({"name": name, "deliver": deliver, **flows}))
        return load_project(self.folder / "shop.yaml")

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
