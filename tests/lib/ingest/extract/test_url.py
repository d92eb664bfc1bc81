import gzip
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydantic import ValidationError

from nightmill.lib.housekeeping.old_versions import remove_versions
from nightmill.lib.ingest.settings import Source

HEAD, A, B = b"user_id,item_id,time\n", b"ann,tea,2024-03-01\n", b"bob,jam,2024-03-02\n"


class Exports(BaseHTTPRequestHandler):
    def do_GET(self):
        body, tag = self.server.body, f'"{len(self.server.body)}"'
        allowed = self.headers["Authorization"] == "Bearer hunter2" or "=hunter" in self.path
        status = 403 if not allowed else 304 if self.headers["If-None-Match"] == tag else 200
        self.server.answers.append(status)
        self.send_response(status)
        self.send_header("ETag", tag)
        self.send_header("Content-Length", str(len(body) + self.server.missing))
        self.end_headers()
        self.wfile.write(body * (status != 304))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    with HTTPServer(("127.0.0.1", 0), Exports) as server:
        server.body, server.missing, server.answers = HEAD + A, 0, []
        server.url = f"http://127.0.0.1:{server.server_port}/orders"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_url_is_fetched_again_only_when_it_has_changed(inbox, server):
    source = {"path": server.url, "headers": {"Authorization": "Bearer ${TOKEN}"}}
    inbox.take(**source)
    inbox.take(**source)
    server.body = gzip.compress(HEAD + A + B)
    inbox.take(**source)
    assert server.answers == [200, 304, 200]
    assert inbox.rows("select user_id from events order by 1") == [("ann",), ("bob",)]


def test_a_refusal_or_a_broken_transfer_takes_nothing_and_shows_no_secret(inbox, server):
    assert "403" in inbox.take(path=server.url).refused[0]
    server.missing = 10
    [refusal] = inbox.take(path=server.url + "?token=${TOKEN}").refused
    assert "cannot be fetched" in refusal
    assert "hunter2" not in refusal
    assert not inbox.workspace.lake.versions()
    server.missing = 0
    assert inbox.take(path=server.url + "?token=${TOKEN}").tables["events"].new == 1


@pytest.mark.parametrize("url", ["postgresql://shop:hunter2@db/shop", "mssql:///?odbc_connect=UID%3Da%3BPWD%3Dhunter2"])
def test_a_password_cannot_be_written_into_the_config(url):
    with pytest.raises(ValidationError, match="environment variable"):
        Source(table="events", url=url, query="select 1")


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("http://hunter2@HOST/orders", "hunter2"),
        ("http://HOST/orders?code=hunter2", "a"),
        ("http://HOST/orders?hunter2==#hunter2", "a"),
        ("http://HOST/orders;session=hunter2", "a"),
        ("http://HOST/orders", "hunter2\n"),
        ("http://HOST:x/orders?code=hunter2", "a"),
    ],
)
def test_no_login_query_or_header_is_recorded(inbox, server, path, header):
    server.body += B + b"cy,tea,soon\n"
    summary = inbox.take(path=path.replace("HOST", f"127.0.0.1:{server.server_port}"), headers={"X-Pass": header})
    assert summary.refused or summary.tables["events"].rejected
    assert "hunter2" not in f"{summary} {inbox.sources[0].recorded}"
    assert inbox.holding("hunter2") == []


@pytest.mark.parametrize("mode", ["auto", "append", "snapshot"])
def test_a_rotated_token_doubles_no_row(inbox, server, mode):
    for token, body in (("hunter2", A), ("hunter3", A), ("hunter4", A + B)):
        server.body = HEAD + body
        assert inbox.take(path=f"{server.url}?code={token}", mode=mode).refused == []
    assert inbox.rows("select user_id from events order by 1") == [("ann",), ("bob",)]
    inbox.retract(f"{server.url}?code=hunter4")
    assert inbox.rows("select user_id from events") == [("ann",)]


def test_urls_that_differ_in_a_query_value_are_different_sources(inbox, server):
    sources = [{"table": "events", "path": f"{server.url}?shop=hunter{n}", "mode": "append"} for n in (1, 2)]
    assert inbox.ingest_sources(None, sources).tables["events"].new == 2
    assert inbox.sources[0].recorded != inbox.sources[1].recorded


RELEASED = """
import json, sys
from pathlib import Path
from nightmill.lib.ingest.intake import take_sources
from nightmill.lib.ingest.settings import Source
from nightmill.lib.store.workspace import Workspace

take_sources([Source(**source) for source in json.load(sys.stdin)], Workspace(Path("workspace").absolute()), Path.cwd())
"""


def test_the_urls_and_whole_lines_that_format_1_recorded_go(inbox, server, released_code):
    server.body += B + b"cy,tea,soon\n"
    inbox.put({"gone.csv": "user_id,item_id,time,card\ndee,tea,2024-04-01,1\ned,tea,2024-04-01,1\nfay,tea,soon,40\n"})
    sources = [{"table": "events", "path": path, "mode": "append"} for path in (f"{server.url}?code=hunter2", "in")]
    given = {"input": json.dumps(sources), "cwd": inbox.folder, "env": os.environ | {"PYTHONPATH": str(released_code)}}
    subprocess.run([sys.executable, "-c", RELEASED], text=True, check=True, **given)
    (inbox.folder / "in/gone.csv").unlink()
    assert inbox.ingest_sources(None, sources).refused == []
    assert inbox.rows("select count(*) from events") == [(4,)]
    assert inbox.rows("select file, line, reason, raw from rejects order by 1") == [
        (inbox.sources[0].label, 4, "time 'soon' is not a time", "cy,tea,soon"),
        ("in/gone.csv", 4, "time 'xxxx' is not a time", ""),
    ]
    remove_versions(inbox.workspace.lake, "rejects", ())
    assert inbox.holding("hunter2") == []
