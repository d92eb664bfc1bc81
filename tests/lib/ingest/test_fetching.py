"""A plug-in's source of rows, from the config to the lake."""

import gzip
import json
import subprocess
import sys

import pytest

from nightmill.flows.engine.project import load_project
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.ingest.pipeline import ingest_sources

HEAD, ANN, BOB = b"user_id,item_id,time\n", b"ann,tea,2024-03-01\n", b"bob,jam,2024-03-02\n"
PLUGIN = """
import shutil
from pathlib import Path
from nightmill.plugin import RowSourceSpec, TransientError

HERE = Path(__file__).parent

def fetch(source, bookmark, folder):
    with (HERE / "bookmarks.txt").open("a") as log:
        print(bookmark, file=log)
    for file in sorted((HERE / "in").iterdir()):
        if file.name > (bookmark or ""):
            shutil.copy(file, folder)
            bookmark = file.name
    ENDING

SHOP = RowSourceSpec(("shop",), fetch)
"""


@pytest.fixture
def ingest(inbox, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    monkeypatch.setenv("SHOP", "shop://hunter2@orders")
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(files, ending="return bookmark", **settings):
        inbox.put(files)
        (inbox.folder / "shop_source.py").write_text(PLUGIN.replace("ENDING", ending))
        source = {"table": "events", "path": "shop://orders?token=${TOKEN}", **settings}
        (inbox.folder / "nightmill.yaml").write_text(json.dumps({"plugins": ["shop_source"], "sources": [source]}))
        inbox.sources = load_project(inbox.folder / "nightmill.yaml").config.sources
        return ingest_sources(inbox.sources, inbox.workspace, inbox.folder)

    return run


def bookmarks(inbox):
    return (inbox.folder / "bookmarks.txt").read_text().split()


def users(inbox):
    return [user for (user,) in inbox.rows("select user_id from events order by 1")]


@pytest.mark.parametrize("path", ["shop://orders?token=${TOKEN}", "${SHOP}"])
def test_its_files_are_ingested_once_from_the_last_bookmark(inbox, ingest, path):
    ingest({"1.csv": HEAD + ANN}, path=path)
    second = ingest({"2.csv.gz": gzip.compress(HEAD + ANN + BOB + b"cy,tea,soon\n")}, path=path)
    assert (second.tables["events"].new, second.tables["events"].repeated) == (1, 1)
    assert ingest({}, path=path).tables["events"].read == 0
    assert (bookmarks(inbox), users(inbox)) == (["None", "1.csv", "2.csv.gz"], ["ann", "bob"])
    assert inbox.rows("select file, line from rejects") == [(f"{inbox.sources[0].label}/2.csv.gz", 4)]
    inbox.retract("2.csv.gz")
    assert users(inbox) == ["ann"]
    assert inbox.holding("hunter2") == []


def test_the_bookmark_waits_for_a_refused_file_and_no_row_is_doubled(inbox, ingest):
    [refusal] = ingest({"1.csv": HEAD + ANN, "2.csv": "who,what\nbob,jam\n"}, mode="append").refused
    assert "2.csv" in refusal
    assert ingest({"2.csv": HEAD + BOB}, mode="append").refused == []
    assert (bookmarks(inbox), users(inbox)) == (["None", "None"], ["ann", "bob"])


def test_new_settings_fetch_it_again_from_the_start(inbox, ingest):
    ingest({"1.csv": "user_id,item_id,time,buyer\nann,tea,2024-03-01,bob\n"})
    assert ingest({}, columns={"user_id": "buyer"}).refused == []
    assert (bookmarks(inbox), users(inbox)) == (["None", "None"], ["bob"])


@pytest.mark.parametrize(
    ("ending", "cause", "transient"),
    [
        ("raise TransientError(f'{source.address()} is busy')", "is busy", True),
        ("raise ConnectionError(source.header_values()['X-Key'])", "ConnectionError", True),
        ("int('ann@example.org')", "ValueError", False),
        ("return 7", "bookmark as text", False),
    ],
)
def test_an_error_refuses_the_source_and_shows_no_secret_or_value(inbox, ingest, ending, cause, transient):
    summary = ingest({"1.csv": HEAD + ANN}, ending, headers={"X-Key": "hunter3"})
    [refusal] = summary.refused
    assert (cause in refusal, summary.transient) == (True, transient)
    assert "hunter" not in refusal
    assert "ann@" not in refusal
    assert not inbox.workspace.lake.versions()


@pytest.mark.parametrize("path", ["sftp://hunter2@host/orders?code=hunter2", "${OTHER}"])
def test_an_unknown_scheme_is_a_config_error(ingest, monkeypatch, path):
    monkeypatch.setenv("OTHER", "sftp://hunter2@host/orders")
    with pytest.raises(ConfigError, match=r"sources.0: no source reads sftp://.*https://, shop://") as raised:
        ingest({"1.csv": HEAD}, path=path)
    assert "hunter2" not in str(raised.value)


def test_listing_local_files_loads_no_slow_library(tmp_path):
    script = """
import sys
from pathlib import Path
from nightmill.lib.ingest import idle
from nightmill.plugin import Source

idle.local_exports([Source(table="events", path="in")], Path(), Path("workspace"))
print(*sorted({"httpx", "pandas", "sqlalchemy"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == ""
