import pytest

from nightmill.lib.core import sql
from nightmill.lib.core.events import define_events
from nightmill.lib.detect.run.keys import keyed_rows


@pytest.fixture
def db():
    with sql.connect() as db:
        db.execute(
            """
            create table live as select to_timestamp(range * 43200 + 0.25) as time, range::double as cpu from range(6);
            create table _published as select 'd' as detector, time, cpu::int::varchar as incident_id from live;
            create table _verdicts (incident_id varchar, verdict varchar)
            """
        )
        yield db


@pytest.mark.parametrize(
    ("change", "compared"),
    [
        ("select 1", []),
        ("update live set cpu = 9 where cpu = 2", [3, 9]),
        ("update live set cpu = 1 - cpu where cpu < 2", [0, 1]),
        ("insert into live values (null, 7)", [7]),
        ("insert into _verdicts values ('4', 'real')", [4, 5]),
        ("delete from _published where incident_id = '0'", [0, 1]),
        ("alter table live rename cpu to load; alter table live add cpu double default 1", [1] * 6),
    ],
)
def test_a_day_is_compared_row_by_row_unless_it_is_as_before(db, change, compared):
    _, before = keyed_rows(db, "d", "live", {})
    db.execute(change)
    keyed, _ = keyed_rows(db, "d", "live", before)
    assert db.sql(keyed).filter("not _known").order("cpu").df().cpu.tolist() == compared


def test_a_rows_key_is_the_digest_of_its_values_as_text(db):
    keyed, _ = keyed_rows(db, "d", "live", {})
    digest = "md5_number_lower('cpu' || cpu || chr(31) || 'time' || time) >> 1"
    assert db.sql(keyed).filter(f"_key = ({digest})::bigint").shape[0] == 6


def test_an_events_key_is_that_of_the_row_as_it_is_stored(db):
    db.execute("create table stored as select time, 'refund' as type, cpu as price from live")
    keyed, days = keyed_rows(db, "d", "stored", {})
    keys = db.sql(keyed).order("time").df()["_key"].tolist()
    define_events(db, "from stored")
    keyed, same_days = keyed_rows(db, "d", "events", {})
    assert (db.sql(keyed).order("time").df()["_key"].tolist(), same_days) == (keys, days)
