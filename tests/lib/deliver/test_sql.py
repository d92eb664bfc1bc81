import json
import subprocess
import sys
import threading
from datetime import UTC, datetime

import pyarrow as pa
import pytest
import sqlalchemy as sa

from nightmill.flows.engine.delivery import deliver_tables
from nightmill.lib.core.errors import TransientError
from nightmill.lib.deliver.destinations import database
from nightmill.lib.store.databases import with_database

BOTH = {"to": "${DATABASE}", "tables": ["user_segments", "segments"]}
only_postgres = pytest.mark.parametrize("engine", ["postgres"], indirect=True)
only_mariadb = pytest.mark.parametrize("engine", ["mariadb"], indirect=True)


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def engine(request, tmp_path, monkeypatch):
    if request.param == "sqlite":
        monkeypatch.setenv("DATABASE", "sqlite:///shop.db")
        return sa.create_engine(f"sqlite:///{tmp_path}/shop.db", poolclass=sa.NullPool)
    url = request.getfixturevalue(request.param)
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    if request.param == "mariadb":
        run(engine, "create or replace database shop character set latin1")
        monkeypatch.setenv("DATABASE", url.replace("+pymysql", ""))
        quotes = {"init_command": "set sql_mode = concat(@@sql_mode, ',ANSI_QUOTES')"}
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args=quotes)
    run(engine, "drop schema if exists delivered cascade; create schema delivered")
    monkeypatch.setenv("DATABASE", url := f"{url}?options=-csearch_path%3Ddelivered")
    return sa.create_engine(url, poolclass=sa.NullPool)


def run(engine, statement):
    with engine.begin() as db:
        result = db.execute(sa.text(statement))
        return result.all() if result.returns_rows else None


def test_values_arrive_as_they_are(shop, engine):
    ids = ["007", "", None, 'a,"b"\nç\\', "\\.", "nul\0"]
    columns = {
        "user_id": ids,
        "n": [2**62 + n for n in range(6)],
        "score": pa.array([0.1, float("nan"), None, 1, 2, 3], pa.float32()),
        "sources": [["als", 'a"b']] * 6,
        "flagged": [True] * 6,
        "time": [datetime(2026, 1, 2, 3, 0, 0, 5, tzinfo=UTC)] * 6,
    }
    shop.release("refresh", candidates=columns)
    assert deliver_tables(shop.config({"to": "${DATABASE}", "tables": ["candidates"]}), "refresh") == []
    rows = run(engine, "select *, cast(sources as varchar(99)) as listed from candidates order by n")
    assert [row.user_id for row in rows] == [*ids[:-1], "nul\ufffd"]
    assert [row.score for row in rows[:3]] == [0.1, None, None]
    assert (rows[1].n, rows[1].flagged, json.loads(rows[1].listed)) == (2**62 + 1, True, ["als", 'a"b'])
    assert str(rows[0].time).removesuffix("+00:00") == "2026-01-02 03:00:00.000005"
    assert b"hunter2" not in shop.written()


def test_views_survive_while_rows_and_columns_change(shop, engine):
    config, odd = shop.config(BOTH), '% "of" :a ' + "é" * 40
    shop.segments("ann", "bob")
    deliver_tables(config, "segment")
    run(engine, "create view people as select user_id from user_segments")
    for user in ("cy", "di"):
        shop.release("segment", user_segments={"user_id": [user], odd: [1]}, segments={"size": [0.5]})
        assert deliver_tables(config, "segment") == []
        assert run(engine, "select * from people") == [(user,)]
    assert run(engine, "select * from user_segments") == [("di", None, 1)]
    assert run(engine, "select size from segments") == [(0.5,)]


def test_a_table_of_the_users_own_is_refused_and_the_whole_swap_is_undone(shop, engine):
    shop.segments("ann")
    deliver_tables(shop.config(BOTH), "segment")
    run(engine, "drop table user_segments")
    run(engine, "create table user_segments as select 'mine' as user_id")
    shop.segments("bob", "cy")
    [problem] = deliver_tables(shop.config(BOTH), "segment")
    assert "'user_segments' that nightmill did not create" in problem
    assert run(engine, "select * from user_segments") == [("mine",)]
    assert run(engine, "select size from segments") == [(1,)]
    assert deliver_tables(shop.config(BOTH | {"prefix": "Mill_"}), "segment") == []
    assert run(engine, 'select size from "Mill_segments"') == [(2,)]
    assert "did not create" in deliver_tables(shop.config(BOTH | {"prefix": "Mill_"}, name="other"), "segment")[0]


@only_postgres
def test_grants_survive_and_an_open_reader_keeps_its_release(shop, engine):
    shop.segments("ann")
    deliver_tables(shop.config(BOTH), "segment")
    run(engine, "grant select on user_segments to public")
    shop.segments("bob", "cy")
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as reader:
        assert reader.scalar(sa.text("select size from segments")) == 1
        assert deliver_tables(shop.config(BOTH), "segment") == []
        assert reader.scalars(sa.text("select user_id from user_segments")).all() == ["ann"]
    assert run(engine, "select count(*) from user_segments") == [(2,)]
    assert run(engine, "select has_table_privilege('public', 'user_segments', 'select')") == [(True,)]


def test_ids_stay_apart_and_long_texts_stay_whole(shop, engine):
    ids = ["ann", "Ann", "ann ", "änn", "顧客🙂", "顧客🙃", "x" * 1000 + "a", "x" * 1000 + "b"]
    shop.release("segment", user_segments={"user_id": ids, "note": ["é🙂" * 20_000] * 8}, segments={"size": [1]})
    assert deliver_tables(shop.config(BOTH), "segment") == []
    for user in ids:
        assert run(engine, f"select * from user_segments where user_id = '{user}'") == [(user, "é🙂" * 20_000)]


def test_every_column_gets_a_name_that_the_database_takes(shop, engine):
    names = ["xmin", "xmin_", "ctid", "db_row_id", "cpu ", "🙂", "é", "É", "n" * 70 + "a", "n" * 70 + "b"]
    for _ in range(2):
        shop.release("detect", anomaly_scores={name: [n] for n, name in enumerate(names)})
        assert deliver_tables(shop.config({"to": "${DATABASE}", "tables": ["anomaly_scores"]}), "detect") == []
    [row] = run(engine, "select * from anomaly_scores")
    assert row == tuple(range(10))
    renamed = engine.name == "postgresql"
    assert row._fields[:3] == (("xmin__", "xmin_", "ctid_") if renamed else ("xmin", "xmin_", "ctid"))


@pytest.mark.parametrize("engine", ["postgres", "mariadb"], indirect=True)
def test_a_refused_row_undoes_all_tables_and_is_not_quoted(shop, engine):
    shop.segments("ann")
    deliver_tables(shop.config(BOTH), "segment")
    run(engine, "create unique index once on user_segments (user_id)")
    shop.release("segment", user_segments={"user_id": ["bob"] * 2, "new": [1, 2]}, segments={"size": [2.5], "n": [1]})
    [problem] = deliver_tables(shop.config(BOTH), "segment")
    assert "refused a value" in problem
    assert "bob" not in problem
    assert run(engine, "select user_id, size from user_segments, segments") == [("ann", 1)]


@only_mariadb
def test_a_reader_sees_the_old_release_until_the_new_one_is_whole(shop, engine, monkeypatch):
    shop.segments("ann")
    deliver_tables(shop.config(BOTH), "segment")
    shop.release("segment", user_segments={"user_id": ["bob"], "new": [1]}, segments={"size": ["big"]})
    seen, plain_rows, both = set(), database.plain_rows, "select user_id, concat(size) from user_segments, segments"
    monkeypatch.setattr(database, "plain_rows", lambda file: seen.add(tuple(run(engine, both))) or plain_rows(file))
    assert deliver_tables(shop.config(BOTH), "segment") == []
    assert (seen, run(engine, both)) == ({(("ann", "1"),)}, [("bob", "big")])


def deliver_as_released(shop, released_code, address):
    script = f"""
from pathlib import Path
from nightmill.lib.deliver.parcel import Parcel
file = Path({str(shop.workspace.releases("segment").in_service().table("user_segments"))!r})
Parcel({address!r}, "shop", "", Path(), 1, dict(user_segments=file)).send()
"""
    subprocess.run([sys.executable, "-c", script], env={"PYTHONPATH": released_code}, check=True)


@only_postgres
def test_published_tables_take_release_after_release(shop, engine, released_code):
    run(engine, "create publication everything for all tables")
    try:
        shop.segments("ann")
        deliver_as_released(shop, released_code, engine.url.render_as_string(hide_password=False))
        for user in ("bob", "cy"):
            shop.segments(user)
            assert deliver_tables(shop.config(BOTH), "segment") == []
            assert run(engine, "select user_id from user_segments, segments") == [(user,)]
    finally:
        run(engine, "drop publication everything")


@only_mariadb
def test_a_latin_1_table_of_the_released_code_is_widened(shop, engine, mariadb, released_code):
    shop.segments("ann")
    deliver_as_released(shop, released_code, mariadb.replace("mariadb+", "mysql+"))
    shop.segments("顧客", "ann", "Ann")
    assert deliver_tables(shop.config(BOTH), "segment") == []
    assert run(engine, "select count(distinct user_id), max(user_id) from user_segments") == [(3, "顧客")]


def test_a_locked_table_is_given_up_and_served_later(shop, engine, monkeypatch):
    monkeypatch.setattr(database, "LOCK_SECONDS", 1)
    shop.segments("ann")
    deliver_tables(shop.config(BOTH), "segment")
    shop.segments("bob")
    with engine.connect() as other:
        other.exec_driver_sql("delete from user_segments")
        assert "held a lock" in deliver_tables(shop.config(BOTH), "segment")[0]
    assert deliver_tables(shop.config(BOTH), "segment") == []


@pytest.mark.parametrize("engine", ["sqlite"], indirect=True)
def test_work_that_was_given_up_never_commits(engine):
    run(engine, "create table late (n int)")
    answer, workers = threading.Event(), []

    def work(db):
        workers.append(threading.current_thread())
        db.exec_driver_sql("insert into late values (1)")
        answer.wait()
        db.commit()

    with pytest.raises(TransientError, match="no answer"):
        with_database(str(engine.url), work, lock_seconds=0.5, answer_seconds=0.1)
    answer.set()
    workers[0].join()
    assert run(engine, "select * from late") == []
