import json
import random
import socket
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from nightmill.lib.core.errors import TransientError, UserError
from nightmill.lib.ingest import ledger
from nightmill.lib.ingest.extract import database
from nightmill.lib.ingest.extract.database import query
from nightmill.lib.ingest.extract.database.cursors import is_id
from nightmill.lib.ingest.fetching import fetch_exports
from nightmill.lib.ingest.settings import Source

QUERY = "select id, buyer as user_id, 'tea:green' as item_id, at as time, price::numeric(9, 3) from orders; "


@pytest.fixture
def orders(postgres, monkeypatch):
    monkeypatch.setenv("SHOP_URL", postgres)
    with sa.create_engine(postgres, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as db:
        db.exec_driver_sql("drop table if exists orders")
        db.exec_driver_sql("create table orders (id serial, buyer text, at timestamptz, price float default 1.2)")

        def add(*rows):
            for buyer, day in rows:
                db.execute(
                    sa.text(f"insert into orders (buyer, at) values (:buyer, '2024-03-{day}')"), {"buyer": buyer}
                )

        add.db = db
        yield add


def take(inbox, **settings):
    return inbox.ingest_sources(None, [{"table": "events", "url": "${SHOP_URL}", "query": QUERY, **settings}])


def users(inbox):
    return [user for (user,) in inbox.rows("select user_id from events order by 1")]


@pytest.mark.parametrize(
    "settings", [{"cursor": "time"}, {"cursor": "time", "mode": "append"}, {"cursor": "id"}, {}], ids=str
)
def test_rows_that_share_the_cursors_last_value_are_neither_lost_nor_doubled(inbox, orders, settings):
    orders(("007", 1), ("bob", 2))
    take(inbox, **settings)
    orders(("bob", 2), ('c,"y"\nz', 2))
    assert take(inbox, **settings).tables["events"].new == 2
    orders(("dee", 3))
    take(inbox, **settings)
    assert take(inbox, **settings).tables["events"].read == 0
    assert users(inbox) == ["007", "bob", "bob", 'c,"y"\nz', "dee"]
    assert inbox.rows("select distinct item_id, price from events") == [("tea:green", 1.2)]


@pytest.mark.parametrize("saves", [0, 1])
def test_a_run_that_dies_before_its_cursor_is_saved_doubles_nothing(inbox, orders, monkeypatch, saves):
    orders(("ann", 1))
    take(inbox, cursor="id")
    orders(("bob", 2))
    writes = [ledger.Ledger.save] * saves
    with monkeypatch.context() as patch:
        patch.setattr(ledger.Ledger, "save", lambda *given: writes.pop()(*given))
        with pytest.raises(IndexError):
            take(inbox, cursor="id")
    orders(("cy", 3))
    take(inbox, cursor="id")
    assert users(inbox) == ["ann", "bob", "cy"]


def test_a_failure_names_its_cause_and_no_secret(inbox, orders, postgres, monkeypatch):
    assert 'relation "nothing" does not exist' in take(inbox, query="select * from nothing").refused[0]
    assert "changed" in take(inbox, cursor="changed").refused[0]
    for url, cause in ((postgres.replace("hunter2", "hunter3"), "password"), ("hunter3", "parse"), ("", "SHOP_URL")):
        monkeypatch.setenv("SHOP_URL", url)
        [refusal] = take(inbox).refused
        assert cause in refusal
        assert "hunter" not in refusal


def test_no_file_in_the_workspace_holds_the_secret(project, orders):
    orders(("ann", 1))
    source = {"table": "events", "url": "${SHOP_URL}", "query": QUERY, "cursor": "id"}
    project.configure(sources=[source, {**source, "query": "select wrong"}])
    assert project.run()["ingest"].status == "refused"
    assert len(project.query("from events")) == 1
    assert not [file for file in project.folder.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]


class Shop:
    """A table `sales` whose column `mark` is the cursor, and the source that reads it."""

    def __init__(self, db, inbox):
        self.db, self.inbox = db, inbox
        self.source = {"table": "events", "url": "${SHOP_URL}", "query": "select * from sales", "cursor": "mark"}
        self.bookmark = None

    def create(self, kind):
        self.run("drop table if exists sales")
        self.run(f"create table sales (n int, mark {kind}, user_id text, item_id text, time text)")

    def run(self, statement, **values):
        self.db.execute(sa.text(statement), values)

    def add(self, mark, user, n=0, time="2024-03-01"):
        mark = "null" if mark is None else f"'{mark}'"
        self.db.exec_driver_sql(f"insert into sales values ({n}, {mark}, '{user}', 'tea', '{time}')")

    def take(self):
        return self.inbox.ingest_sources(None, [self.source])

    def failure(self, **settings):
        with pytest.raises(UserError) as raised:
            fetch_exports(Source(**self.source | settings), None, self.inbox.folder.parent)
        return str(raised.value), raised.type is TransientError

    def intervals(self):
        return database.BOOKMARK.validate_json(self.bookmark).intervals

    def fetch(self):
        """The number of rows that leave the database."""
        found = fetch_exports(Source(**self.source), self.bookmark, self.inbox.folder.parent)
        self.bookmark = found.bookmark
        return sum(len(export.path.read_text().splitlines()) - 1 for export in found.exports)


@pytest.fixture(params=["sqlite", "postgres"])
def shop(request, inbox, tmp_path, monkeypatch):
    url = f"sqlite:///{tmp_path}/shop.db" if request.param == "sqlite" else request.getfixturevalue(request.param)
    monkeypatch.setenv("SHOP_URL", url)
    with sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as db:
        yield Shop(db, inbox)


every_database = pytest.mark.parametrize("shop", ["sqlite", "postgres", "mariadb"], indirect=True)


@pytest.fixture
def wait(monkeypatch):
    """Moves on the clock by which intervals settle."""

    class Clock:
        now = time.time()

        def time(self):
            return self.now

        def __call__(self, hours):
            self.now += hours * 3600

    monkeypatch.setattr(database, "time", Clock())
    return database.time


def moment(step):
    return datetime(2024, 1, 1, tzinfo=UTC) + timedelta(hours=step)


WILD = 75 * 8766
CURSORS = {
    "id": ("bigint", lambda step: 10**12 if step == WILD else step * 50),
    "timestamp": ("timestamptz", moment),
    "date": ("date", lambda step: moment(step).date()),
    "iso": ("text", lambda step: moment(step).isoformat()),
    "epoch": ("bigint", lambda step: 1_704_067_200_000 + step * 3_600_000),
}
postgres_only = pytest.mark.parametrize("shop", ["postgres"], indirect=True)
sqlite_only = pytest.mark.parametrize("shop", ["sqlite"], indirect=True)


@pytest.mark.parametrize("kind", CURSORS)
def test_the_lake_follows_a_table_through_random_changes(shop, inbox, wait, monkeypatch, kind):
    monkeypatch.setattr(query, "BATCH_ROWS", 3)
    monkeypatch.setattr(query, "COUNTED_AT_ONCE", 5)
    (column, mark), rng = CURSORS[kind], random.Random(f"{kind} {shop.db.dialect.name}")
    shop.create(column)
    shop.source["query"] = "select mark, user_id, item_id, time from sales"
    rows, step = [], 1

    def add(at, user=None):
        rows.append((at, user or f"u{len(rows)}"))
        shop.add(at and mark(at), rows[-1][1], len(rows) - 1)

    def move(n, at):
        rows[n] = at, rows[n][1]
        shop.run(f"update sales set mark = '{mark(at)}' where n = {n}")

    def has_twin(n):
        return [user for _, user in rows].count(rows[n][1]) > 1

    add(step)
    for _ in range(6):
        # A row that moves out of a settled interval would hide a late one from its count, so they take turns.
        touching = kind != "id" and rng.random() < 0.5
        for change in rng.choices(["insert", "late", "twin", "null", "fill", "wild"], [3, 3, 2, 2, 2, 1], k=7):
            step += rng.randint(24, 200)
            _, user = rng.choice(rows)
            if change == "late" and touching:
                # Without a key, twins that have different times of change look like one row that was touched.
                for twin in [twin for twin, (_, name) in enumerate(rows) if name == user]:
                    move(twin, step)
            elif change == "late":
                add(rng.randint(1, step))
            elif change == "twin" and kind == "id":
                add(rng.choice([step, None]), user)
            elif change == "twin":
                add(step)
                add(step, rows[-1][1])
            elif change == "fill":
                for n in [n for n, (at, _) in enumerate(rows) if at is None][:2]:
                    move(n, rng.choice([step, step if touching or has_twin(n) else rng.randint(1, step)]))
            else:
                add({"insert": step, "null": None, "wild": WILD}[change])
        assert not shop.take().refused
        assert users(inbox) == sorted(user for _, user in rows)
        wait(rng.choice([0, 24]))


@pytest.mark.parametrize("kind", CURSORS)
def test_after_a_wild_value_each_night_still_fetches_only_recent_rows(shop, wait, kind):
    column, mark = CURSORS[kind]
    shop.create(column)
    shop.add(mark(WILD), "zed")
    counts = []
    for night in range(1, 6):
        shop.add(mark(24 * night), "ann")
        counts.append(shop.fetch())
        wait(24)
    assert max(counts) == 3
    assert [shop.fetch(), shop.fetch()] == ([1, 0] if kind == "id" else [2, 1])


@sqlite_only
def test_only_the_end_of_a_big_fetch_is_fetched_again(shop, monkeypatch):
    monkeypatch.setattr(database, "UNSETTLED_ROWS", 2)
    shop.create("int")
    for n in range(10):
        shop.add(n * 50_000, "ann")
    assert [shop.fetch(), shop.fetch()] == [10, 2]


@postgres_only
@pytest.mark.parametrize("column", ["serial", "timestamptz default now()"])
def test_a_transaction_that_stays_open_across_runs_loses_no_row(shop, inbox, wait, column):
    shop.create(column)
    insert = "insert into sales (user_id, item_id, time) values ('{}', 'tea', '2024-03-01')".format
    shop.run(insert("ann"))
    with shop.db.engine.connect().execution_options(isolation_level="READ COMMITTED") as slow:
        slow.exec_driver_sql(insert("bob"))
        shop.run(insert("cy"))
        for _ in range(2):
            shop.take()
            wait(24)
        assert users(inbox) == ["ann", "cy"]
        slow.commit()
    shop.take()
    assert users(inbox) == ["ann", "bob", "cy"]


@sqlite_only
def test_a_late_row_is_found_though_a_touched_one_keeps_the_count_equal(shop, inbox, wait):
    shop.create("text")
    shop.add(moment(1), "ann", 1)
    shop.add(moment(3), "cy")
    shop.take()
    shop.add(moment(2), "bob")
    shop.run(f"update sales set mark = '{moment(4)}' where n = 1")
    wait(24)
    shop.take()
    assert users(inbox) == ["ann", "bob", "cy"]


@sqlite_only
def test_a_fetch_that_is_repeated_with_more_rows_doubles_none(shop, inbox):
    shop.create("int")
    for mark in (5, 100_007, 10**12):
        shop.add(mark, "ann")
    shop.add(200_000, "bad", time="never")
    shop.take()
    shop.run("update sales set time = '2024-03-01'")
    for mark in (1, 100_001, 100_009):
        shop.add(mark, "ann")
    assert not shop.take().refused
    assert users(inbox) == ["ann"] * 6 + ["bad"]


@sqlite_only
def test_a_future_row_whose_time_comes_is_not_doubled_in_append_mode(shop, inbox, wait):
    shop.create("text")
    shop.source["mode"] = "append"
    for days, user in ((2, "ann"), (1, "bob"), (3, "cy")):
        shop.add(datetime.now(UTC) + timedelta(days=days), user)
        shop.take()
        wait(48)
    assert users(inbox) == ["ann", "bob", "cy"]


@sqlite_only
def test_a_sale_dated_2099_is_rejected_and_fails_no_run(shop, inbox):
    shop.create("text")
    shop.source["cursor"] = "time"
    for user, day in (("ann", "2024-03-01"), ("bob", "2024-03-02"), ("zed", "2099-03-01")):
        shop.add(None, user, time=day)
    assert not shop.take().refused
    assert not shop.take().refused
    assert users(inbox) == ["ann", "bob"]


@postgres_only
@pytest.mark.parametrize(
    ("column", "marks"),
    [
        ("timestamptz", ["infinity", "-infinity", "2024-03-01", "9999-12-31", "0001-01-01", "2024-03-02"]),
        ("real", [1.1, 1.2, "NaN", 1.3]),
        ("smallint", [-5, 1, 2]),
        ("numeric", ["1e3", "1e30", "1001"]),
        ("uuid", [f"0000000{n}-0000-7000-8000-000000000000" for n in (2, 1, 3)]),
    ],
)
def test_each_value_of_a_cursor_is_in_exactly_one_interval(shop, wait, column, marks):
    shop.create(column)
    for mark in marks:
        shop.add(mark, "ann")
        assert shop.fetch()
        wait(24)
    shop.fetch()
    assert shop.fetch() == (2 if column == "timestamptz" else 0)
    assert sum(interval.rows or 0 for interval in shop.intervals()) == len(marks)


@pytest.mark.parametrize(
    ("cursor", "values", "expected"),
    [
        ("n", [10**12, 7, 6], True),
        ("OrderID", [1_709_251_200], True),
        ("n", [1_709_251_200, 0], False),
        ("n", [1_709_251_200 * 10**9], False),
        ("n", [20240301], False),
        ("n", [1.5], False),
        ("row_version", [7], False),
        ("createdAt", [7], False),
    ],
)
def test_an_id_is_told_from_a_time_or_a_version(cursor, values, expected):
    assert is_id(Source(table="events", url="sqlite://", query="select 1", cursor=cursor), values) is expected


@postgres_only
@pytest.mark.parametrize("decimal", [".", ","])
def test_postgres_types_arrive_as_an_export_would_write_them(shop, inbox, decimal):
    values = {
        "item_id": ("'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        "categories": (r"""array['Té, "hot"', null, E'a\tb\\', 'it''s']""", ['Té, "hot"', "a\tb\\", "it's"]),
        "available": ("false", False),
        "facts": ("""'{"a": [true, null, "é"]}'::jsonb""", '{"a": [true, null, "é"]}'),
        "sizes": ("array[1.5, 2, 'NaN']::numeric[]", json.dumps([1.5, 2, None])),
        "days": ("array[date '2024-03-01']", '["2024-03-01"]'),
        "picture": (r"'\x00ff'::bytea", "00ff"),
        "keeps": ("interval '1 day 1.125 seconds'", 86401.125),
        "batch_id": ("0.00000001::numeric", f"0{decimal}00000001"),
        "weight": ("1.234::float", 1.234),
        "opens": ("time '09:30'", "09:30:00"),
        "ages": ("int4range(3, 9)", "[3, 9)"),
        "title": ("'NaN'::float", None),
    }
    select = "select " + ", ".join(f"{given} as {name}" for name, (given, _) in values.items())
    source = {"table": "items", "url": "${SHOP_URL}", "query": select, "decimal": decimal}
    assert not inbox.ingest_sources(None, [source]).refused
    assert inbox.rows(f"select {', '.join(values)} from items") == [tuple(value for _, value in values.values())]


@sqlite_only
def test_fetches_keep_their_own_files_and_those_of_a_killed_run_go(shop, inbox):
    spool = inbox.workspace.root / ".ingest-spool"
    (spool / "killed").mkdir(parents=True)
    inbox.ingest_sources(
        None, [{"table": "items", "url": "${SHOP_URL}", "query": f"select {n} as item_id"} for n in (1, 2)]
    )
    assert inbox.rows("select item_id from items order by 1") == [("1",), ("2",)]
    assert not spool.exists()


@pytest.mark.parametrize(
    ("shop", "kind"), [("sqlite", "id"), ("postgres", "date"), ("mariadb", "date")], indirect=["shop"]
)
def test_a_late_row_that_hides_behind_a_deleted_one_arrives_within_two_weeks(shop, inbox, wait, kind):
    column, mark = CURSORS[kind]
    shop.create(column)
    for step, user in ((1, "ann"), (3, "cy"), (4, "di")):
        shop.add(mark(step), user)
    for _ in range(2):
        shop.take()
        wait(24)
    # The same rows in another order are no news.
    shop.run("delete from sales where user_id = 'ann'")
    shop.add(mark(1), "ann")
    wait(14 * 24)
    assert shop.take().tables["events"].read == 0
    shop.run("delete from sales where user_id = 'ann'")
    shop.add(mark(2), "bob")
    wait(14 * 24)
    shop.take()
    assert users(inbox) == ["ann", "bob", "cy", "di"]


@sqlite_only
def test_settled_intervals_are_checked_on_different_nights(shop, wait, monkeypatch):
    monkeypatch.setattr(database, "UNSETTLED_ROWS", 0)
    shop.create("int")
    for n in range(28):
        shop.add(n * 100_000, "ann")
    shop.fetch()
    nights = []
    for _ in range(14):
        wait(24)
        assert shop.fetch() == 0
        nights.append(sum(interval.fetched_at == wait.now for interval in shop.intervals()))
    assert sum(nights) == 28
    assert max(nights) < 10


@every_database
def test_a_locked_table_is_a_transient_error_and_timeout_fetches_nothing_anew(shop, inbox):
    shop.create("int")
    shop.add(1, "ann")
    shop.take()
    shop.source["timeout"] = 1
    lock, unlock = {
        "sqlite": (["begin exclusive"], "rollback"),
        "postgresql": (["begin", "lock table sales"], "rollback"),
        "mariadb": (["lock table sales write"], "unlock tables"),
    }[shop.db.dialect.name]
    for statement in lock:
        shop.run(statement)
    summary = shop.take()
    shop.run(unlock)
    assert summary.transient
    assert "held a lock" in summary.refused[0]
    assert shop.take().tables["events"].read == 0


@pytest.mark.parametrize(
    ("shop", "endless"),
    [
        ("sqlite", "with recursive n(i) as (select 1 union all select i from n) select count(*) from n"),
        ("postgres", "select pg_sleep(60)"),
        ("mariadb", "select sleep(5)"),
    ],
    indirect=["shop"],
)
def test_a_query_that_gives_no_answer_is_a_transient_error(shop, endless):
    failure, transient = shop.failure(query=endless, cursor=None, timeout=0.3)
    assert transient
    assert "no answer" in failure or "timeout" in failure


@pytest.mark.parametrize("scheme", ["postgres", "mysql"])
@sqlite_only
def test_a_silent_server_is_a_transient_error(shop, scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        failure, transient = shop.failure(url=f"{scheme}://127.0.0.1:{silent.getsockname()[1]}/shop", timeout=0.1)
    assert transient
    assert "no answer" in failure


@postgres_only
def test_a_fetch_may_outlast_its_timeout_while_rows_keep_coming(shop, postgres, monkeypatch):
    monkeypatch.setattr(query, "BATCH_ROWS", 1)
    monkeypatch.setenv("SHOP_URL", postgres.replace("postgresql:", "postgres:"))
    shop.source |= {"query": "select n, pg_sleep(0.05) from generate_series(1, 45) n", "cursor": None, "timeout": 1}
    assert shop.fetch() == 45


@sqlite_only
def test_a_missing_driver_is_named(shop, monkeypatch):
    for module in ("MySQLdb", "pymysql", "mysql", "mariadb", "pyodbc"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "the package pymysql" in shop.failure(url="mariadb://127.0.0.1:1/shop")[0]
    assert "the package pyodbc" in shop.failure(url="mssql://127.0.0.1:1/shop")[0]


@pytest.mark.parametrize(
    ("shop", "faulty"),
    [
        ("sqlite", "cast(user_id || x'ff' as text)"),
        ("postgres", "user_id::int"),
        ("mariadb", "extractvalue('<a/>', concat('~', user_id))"),
    ],
    indirect=["shop"],
)
def test_no_message_quotes_a_row(shop, faulty):
    shop.create("text")
    for user in ("ann@shop", "bob@shop"):
        shop.add(user, user)
        shop.fetch()
    assert "@shop" not in str([interval.name for interval in shop.intervals()])
    failure, transient = shop.failure(query=f"select {faulty} as user_id from sales", cursor=None)
    assert "query failed" in failure
    assert ("@shop" in failure, transient) == (False, False)
    assert "nothing" in shop.failure(query="select * from nothing")[0]
