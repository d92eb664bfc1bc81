import json
from datetime import UTC, datetime

import pyarrow as pa
import pytest
import sqlalchemy as sa

from nightmill.tasks.deliver import deliver_tables

BOTH = {"to": "${DATABASE}", "tables": ["user_segments", "segments"]}
only_postgres = pytest.mark.parametrize("engine", ["postgres"], indirect=True)


@pytest.fixture(params=["sqlite", "postgres"])
def engine(request, tmp_path, monkeypatch):
    if request.param == "sqlite":
        monkeypatch.setenv("DATABASE", "sqlite:///shop.db")
        return sa.create_engine(f"sqlite:///{tmp_path}/shop.db", poolclass=sa.NullPool)
    url = request.getfixturevalue("postgres")
    engine = sa.create_engine(url, poolclass=sa.NullPool)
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
        "time": [datetime(2026, 1, 2, 3, tzinfo=UTC)] * 6,
    }
    shop.release("refresh", candidates=columns)
    assert deliver_tables(shop.config({"to": "${DATABASE}", "tables": ["candidates"]}), "refresh") == []
    rows = run(engine, "select *, cast(sources as text) as listed from candidates order by n")
    assert [row.user_id for row in rows] == [*ids[:-1], "nul\ufffd"]
    assert [row.score for row in rows[:3]] == [0.1, None, None]
    assert (rows[1].n, rows[1].flagged, json.loads(rows[1].listed)) == (2**62 + 1, True, ["als", 'a"b'])
    assert rows[0].time in (columns["time"][0], "2026-01-02 03:00:00.000000")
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
