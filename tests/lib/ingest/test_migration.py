"""A lake that the code of format 1 wrote. The repository's history has that code."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nightmill.lib.ingest.forgotten import forgotten

HEAD = "user_id,item_id,time,price,order_id\n"
A, B, C, D = (f"{user},tea,2024-03-0{n} 10:00,{n},o{n}\n" for n, user in enumerate(("ann", "bob", "cy", "dee"), 1))
NOBODY = "NULL,jam,2024-03-03 12:00,1,o8\n"
NIGHTS = [
    {"events/gone.csv": HEAD + A + B, "events/all.csv": HEAD + B + NOBODY, "items/1.csv": "item_id\ntea\njam\n"},
    {
        "events/all.csv": HEAD + B + C + NOBODY + "zed,tea,2024-03-03 11:00,1,o9\n",
        "events/mended.csv": HEAD + A.replace(",1,", ",9,"),
        "events/wrong.csv": HEAD + D,
        "items/2.csv": "item_id\ntea\nrye\n",
    },
]
RELEASED = """
import json, os, sqlite3, sys, time
from pathlib import Path
from nightmill.lib.ingest.forgotten import keep_out
from nightmill.lib.ingest.intake import take_sources
from nightmill.lib.ingest.retraction import retract
from nightmill.lib.ingest.settings import Source
from nightmill.lib.store.workspace import Workspace

nights, sources = json.load(sys.stdin)
workspace, shop = Workspace(Path("workspace").absolute()), sqlite3.connect("shop.db", isolation_level=None)
workspace.record_format()
keep_out(workspace.lake, "zed")
shop.execute("create table load (id integer primary key, cpu)")
for night, files in enumerate(nights):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
        os.utime(name, (1e9 + 86400 * night,) * 2)
    shop.execute("insert into load (cpu) values (5), (5)")
    assert not take_sources([Source(**source) for source in sources], workspace, Path.cwd()).refused
retract(workspace, Path.cwd(), "events/wrong.csv")
os.remove("events/gone.csv")
os.remove("items/1.csv")
"""
SOURCES = [
    {"table": "events", "path": "events"},
    {"table": "items", "path": "items", "mode": "snapshot"},
    {"table": "load", "url": "sqlite:///shop.db", "query": "select id, cpu from load", "cursor": "id"},
]
EVENTS = "select user_id, price from events order by all"
MIGRATED = [("ann", 9), ("bob", 2), ("cy", 3), (None, 1)]


@pytest.fixture(scope="module")
def written(tmp_path_factory, released_code):
    folder = tmp_path_factory.mktemp("format-1")
    environment = os.environ | {"PYTHONPATH": str(released_code)}
    given = json.dumps([NIGHTS, SOURCES])
    subprocess.run([sys.executable, "-c", RELEASED], input=given, text=True, cwd=folder, env=environment, check=True)
    return folder


@pytest.fixture
def old(inbox, written, monkeypatch):
    shutil.copytree(written, inbox.folder)
    monkeypatch.chdir(inbox.folder)
    return inbox


def test_it_opens_as_it_was_and_the_first_run_mends_it(old):
    assert old.rows(EVENTS) == [("NULL", 1), ("ann", 1), ("ann", 9), ("bob", 2), ("cy", 3)]
    assert old.ingest_sources(None, SOURCES).refused == []
    assert old.rows(EVENTS) == MIGRATED
    assert old.rows("select item_id from items order by 1") == [("rye",), ("tea",)]
    assert old.rows("select count(*) from load") == [(4,)]
    assert len(forgotten(old.workspace.lake)) == 1
    assert json.loads(Path("workspace/format.json").read_text())["version"] == 2

    versions = old.workspace.lake.versions()
    assert old.ingest_sources(None, SOURCES).tables["events"].read == 0
    assert old.workspace.lake.versions() == versions


def test_files_that_are_gone_can_still_be_retracted_and_fallen_back_on(old):
    old.ingest_sources(None, SOURCES)
    for name, rows in (("mended.csv", [("ann", 1), *MIGRATED[1:]]), ("all.csv", [("ann", 1), ("bob", 2)])):
        old.retract(name)
        assert old.rows(EVENTS) == rows
    old.retract("gone.csv")
    assert old.rows(EVENTS) == [("bob", 2)]
    old.retract("items/2.csv")
    assert old.rows("select item_id from items order by 1") == [("jam",), ("tea",)]


def test_a_retraction_may_come_before_the_first_run(old):
    old.sources = []
    old.retract("gone.csv")
    assert old.rows(EVENTS) == [("NULL", 1), *MIGRATED[:3]]


@pytest.mark.parametrize("writes", range(1, 7, 2))
def test_a_migration_that_dies_is_finished_by_the_next_run(old, dying, writes):
    with dying(writes), pytest.raises(KeyboardInterrupt):
        old.ingest_sources(None, SOURCES)
    assert old.ingest_sources(None, SOURCES).refused == []
    assert old.rows(EVENTS) == MIGRATED
    old.retract("mended.csv")
    assert old.rows(EVENTS) == [("ann", 1), *MIGRATED[1:]]
