import gzip
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydantic import ValidationError

from nightmill.lib.ingest.settings import Source

HEAD, A, B = b"user_id,item_id,time\n", b"ann,tea,2024-03-01\n", b"bob,jam,2024-03-02\n"


class Exports(BaseHTTPRequestHandler):
    def do_GET(self):
        body, tag = self.server.body, f'"{len(self.server.body)}"'
        allowed = self.headers["Authorization"] == "Bearer hunter2" or self.path.endswith("token=hunter2")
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


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "postgresql://shop:hunter2@db.invalid/shop", "query": "select 1"},
        {"path": "https://shop.invalid/a.csv?api_key=hunter2"},
        {"path": "https://shop.invalid/a.csv", "headers": {"Authorization": "Bearer hunter2"}},
    ],
)
def test_a_secret_cannot_be_written_into_the_config(settings):
    with pytest.raises(ValidationError, match="environment variable"):
        Source(table="events", **settings)
