import pytest
import sqlalchemy as sa

from nightmill.lib.ingest import ledger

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
    return inbox.take_sources(None, [{"table": "events", "url": "${SHOP_URL}", "query": QUERY, **settings}])


def users(inbox):
    return [user for (user,) in inbox.rows("select user_id from events order by 1")]


@pytest.mark.parametrize(
    "settings", [{"cursor": "time"}, {"cursor": "time", "mode": "append"}, {"cursor": "id"}, {}], ids=str
)
def test_rows_that_share_the_cursors_last_value_are_neither_lost_nor_doubled(inbox, orders, settings):
    orders(("007", 1), ("bob", 2))
    take(inbox, **settings)
    orders(("bob", 2), ('c,"y"\nz', 2))
    counts = take(inbox, **settings).tables["events"]
    assert counts.new == 2
    assert counts.read < 4 or not settings
    orders(("dee", 3))
    take(inbox, **settings)
    assert take(inbox, **settings).tables["events"].read == 0
    assert users(inbox) == ["007", "bob", "bob", 'c,"y"\nz', "dee"]
    assert inbox.rows("select distinct item_id, price from events") == [("tea:green", 1.2)]


@pytest.mark.parametrize("saves", [0, 1, 2])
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
