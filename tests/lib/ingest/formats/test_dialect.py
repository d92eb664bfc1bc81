"""What the ledger keeps of how a file was written."""

import json

import pandas as pd
import pytest

from nightmill.lib.ingest.formats.dialect import reads_the_same
from nightmill.lib.ingest.ledger import Dialect, Ledger
from nightmill.lib.ingest.settings import Source

HEAD = "user_id,item_id,time,quantity,Cost\n"
PLAIN = HEAD + "a,x,2024-03-01T10:00:00Z,1,2.5\n"


def dialects(inbox, files, **settings):
    assert inbox.take(files, **settings).refused == []
    return [one.dialect for one in Ledger.load(inbox.workspace.lake, "events").files]


def holds(dialect, timezone="UTC", **settings):
    return reads_the_same(dialect, Source(table="events", path="in", **settings), timezone)


def test_settings_that_a_file_does_not_depend_on_may_change(inbox):
    [dialect] = dialects(inbox, {"a.csv": PLAIN}, columns={"price": "Cost"})
    columns = {"price": ["total", "cost"], "quantity": ["quantity", "qty"], "event_id": None, "type": ["kind", None]}
    changed = {"decimal": ",", "date_order": "ymd", "encoding": "cp1251", "delimiter": ",", "sheet": "March"}
    assert holds(dialect, "Asia/Tokyo", columns=columns, **changed)
    for settings in ({"delimiter": ";"}, {"encoding": "utf-16"}, {"header": list("abcde")}):
        assert not holds(dialect, columns=columns, **settings)
    for other in ({}, {"price": "total"}, {"price": "Cost", "quantity": None}):
        assert not holds(dialect, columns=other)


@pytest.mark.parametrize(
    ("line", "read", "same", "different"),
    [
        ("a,x,2024-03-01 10:00,1,", {}, {}, {"timezone": "Europe/Berlin"}),
        ("a,x,45352.5,1,", {}, {}, {"timezone": "Europe/Berlin"}),
        ("a,x,13/03/2024,1,", {}, {"date_order": "dmy"}, {"timezone": "Europe/Berlin"}),
        ("a,x,13/03/2024 10:00 UTC,1,", {"date_order": "dmy"}, {"timezone": "Asia/Tokyo"}, {"date_order": "mdy"}),
        ("a,x,01/03/2024,1,", {"date_order": "dmy"}, {"date_order": "dmy", "decimal": ","}, {}),
        ("a,x,1709287200,1.200,", {}, {"decimal": ".", "timezone": "Asia/Tokyo"}, {"decimal": ","}),
        ("a,x,1709287200,1.200,", {"decimal": ","}, {"decimal": ","}, {}),
        ("a,x,1709287200,1,\n" * 50 + "é,x,1709287200,1,", {}, {"encoding": "UTF8"}, {"encoding": "cp1251"}),
    ],
)
def test_settings_that_it_depends_on_may_not(inbox, line, read, same, different):
    [dialect] = dialects(inbox, {"a.csv": f"{HEAD}{line}\n"}, **read)
    assert (holds(dialect, **read), holds(dialect, **same), holds(dialect, **different)) == (True, True, False)


def test_an_unknown_dialect_never_holds_and_that_of_an_empty_file_does(inbox):
    assert not holds(Dialect())
    assert not holds(Dialect(date_order="dmy", decimal=","), date_order="dmy", decimal=",")
    assert all(holds(one, "Asia/Tokyo", decimal=",") for one in dialects(inbox, {"a.csv": "", "b.csv": HEAD}))


def test_constants_are_alike_in_every_format_and_are_no_times(inbox):
    times = ["2024-03-11", "11.03.24", "Mar 11", "11 März 2024", 1710115200, 1710115200000, 45362.5, 20240311, "02:00"]
    rows = pd.DataFrame({"user_id": "a", "item_id": ["x", "y"], "time": "2024-03-01", "note": ["gift", None]})
    rows = rows.assign(Store=45012, region="North", till=[1, 2], **{f"t{n}": time for n, time in enumerate(times)})
    files = {
        "a.csv": rows.to_csv(),
        "b.parquet": rows.assign(t0=pd.Timestamp("2024-03-11"), Store=45012.0),
        "c.json": json.dumps(rows.drop(columns="note").to_dict("records")),
        "d.csv": rows.assign(region="South").to_csv(),
    }
    *alike, other = (one.constants for one in dialects(inbox, files))
    assert alike == [{"store": other["store"], "region": alike[0]["region"]}] * 3
    assert other["region"] != alike[0]["region"]
    assert b"north" not in inbox.workspace.lake.folder("events").read("_ledger.json").lower()
