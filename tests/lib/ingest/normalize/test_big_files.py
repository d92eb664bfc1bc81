"""Big and plain files take shorter ways through ingest, which must end at the same rows."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

from nightmill.lib.ingest.normalize import shapes, staging, typed

HEADER = "user_id,item_id,time,price\n"
TIMES = [
    "2024-03-31 02:30:00",
    "2024-10-27T02:30",
    "2024-03-13 15:00:00.25",
    "2024-03-13 15:00:00.123456789",
    "2024-03-13T15:00:00Z",
    "2024-03-13 15:00:00.5+05:30",
    "2024-03-13T15:00:00-0800",
    "2024-03-13T15:00+01:00",
    "2024-03-13T15+01:00",
    "2024-03-13 15",
    "2024-02-30 15:00:00",
    "1066-10-14 09:00:00",
]
PRICES = ["1.5", "-0.1", "+2", "1e3", ".5", "5.", "007", "0x10", "1_000", "nan", "inf", "1e999", "true", "1.1e-320"]


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
def test_plain_values_are_read_as_sql_reads_them(inbox, monkeypatch, zone):
    monkeypatch.setattr(staging, "BUFFER_BYTES", 0)
    lines = [f"{time},1" for time in TIMES] + [f"2024-01-01 10:00:00,{price}" for price in PRICES]
    files = {f"{n}.csv": f"{HEADER}u,{n},{line}\n" for n, line in enumerate(lines)}
    query = "select item_id, epoch_us(time), price from events order by all"
    quick = inbox.take(files, timezone=zone).refused, inbox.rows(query)

    monkeypatch.setattr(shapes, "plain_numbers", lambda text: None)
    monkeypatch.setattr(shapes, "plain_times", lambda text, zone: None)
    other = type(inbox)(inbox.folder / "other")
    assert (other.take(files, timezone=zone).refused, other.rows(query)) == quick


@pytest.mark.parametrize(
    ("zone", "day", "layout"),
    [
        ("Europe/Berlin", "2024-03-31", "%d.%m.%Y %H:%M:%S"),
        ("America/St_Johns", "2010-03-14", "%m/%d/%Y %-I:%M:%S.%f %p"),  # Its clocks went forward at 0:01,
        ("Australia/Lord_Howe", "2024-10-06", "%Y-%m-%d %H:%M:%S"),  # and these by half an hour.
        ("America/Sao_Paulo", "2017-10-15", None),
    ],
)
def test_times_of_one_shape_follow_the_clocks_of_their_zone(inbox, monkeypatch, zone, day, layout):
    monkeypatch.setattr(typed, "STREAMED_FROM", 1)
    start = datetime.fromisoformat(day) - timedelta(days=1)
    walls = [start + timedelta(seconds=n * 7919 % 400 * 647) for n in range(400)]
    rows = pd.DataFrame({"user_id": "u", "item_id": range(400), "time": pd.Series(walls, dtype="datetime64[ns]")})
    files = {"a.csv": rows.to_csv(index=False, date_format=layout)} if layout else {"a.parquet": rows}
    assert inbox.take(files, timezone=zone).refused == []
    expected = [(wall.replace(tzinfo=ZoneInfo(zone)).timestamp(),) for wall in walls]
    assert inbox.rows("select epoch(time) from events order by item_id::int") == expected


def test_a_bad_clock_does_not_pass_for_one_of_its_shape(inbox):
    good = ["10:15:00", "10:59:59.5", "10:00:00.1234567", "24:00:00", "10.15 +05:30", "10.15 +05:45"]
    bad = ["10:60:00", "10:15:61", "24:30:00", "25:00:00", "10:15:1"]
    lines = [f"u,{n},13.03.2024 {clock},1\n" for n, clock in enumerate(good + bad)]
    inbox.take({"a.csv": HEADER + "".join(lines)})
    clocks = ["10:15:00", "10:59:59.5", "10:00:00.123456", "00:00:00", "04:45:00", "04:30:00"]
    assert inbox.rows("select time::timestamp::time::varchar from events order by item_id") == [
        (one,) for one in clocks
    ]
    assert inbox.rows("select count(*) from rejects") == [(len(bad),)]


def test_numbers_of_one_shape_are_read_exactly(inbox):
    prices = {
        "0,00": 0, "0,07": 0.07, "1.234,56 €": 1234.56, "9.000,01 €": 9000.01, "(3,10)": -3.1, "(7,30)": -7.3,
        "12,-": 12, "70,-": 70, "1.200": 1200, "0.125": 0.125, "1,5e2": 150, "2,5e3": 2500,
        "0,1234567890123456789": 0.12345678901234568,
    }  # fmt: skip
    lines = "".join(f"u;{n};2024-03-13;{price}\n" for n, price in enumerate(prices))
    inbox.take({"a.csv": HEADER.replace(",", ";") + lines}, decimal=",")
    assert inbox.rows("select price from events order by item_id::int") == [(price,) for price in prices.values()]


def test_streamed_rows_keep_their_zone_rejects_and_refusals(inbox, monkeypatch):
    monkeypatch.setattr(typed, "_worth_streaming", lambda *_: True)
    good = "".join(f"u,{item},2024-07-01 12:00:00,1.5\n" for item in "abc")
    files = {"1.csv": f"{HEADER}{good}u,d,soon,2\n", "2.csv": f"{HEADER}u,e,never,2\n", "3.csv": HEADER + good}
    summary = inbox.take(files, timezone="Europe/Berlin")
    assert [refusal.partition(":")[0] for refusal in summary.refused] == ["in/2.csv"]
    noon = datetime(2024, 7, 1, 10, tzinfo=UTC).timestamp()
    assert inbox.rows("select item_id, epoch(time) from events order by all") == [(item, noon) for item in "abc"]
    assert inbox.rows("select line, raw from rejects") == [(5, "u,d,soon,2")]
    assert inbox.workspace.lake.schema("events", 0).field("time").type.tz == "UTC"
    assert not (inbox.workspace.root / ".ingest-stage").exists()


def test_files_that_share_only_their_last_moment_are_compared_there(inbox, monkeypatch):
    monkeypatch.setattr(typed, "STREAMED_FROM", 5)
    rows = [f"u,{n},2024-07-01 12:{n:02}:00,1.5\n" for n in range(60)]
    inbox.take({"1.csv": HEADER + "".join(rows[:21]), "2.csv": HEADER + "".join(rows[20:41])})
    inbox.take({"3.csv": HEADER + "".join(rows[40:])})
    assert inbox.rows("select item_id::int from events order by 1") == [(n,) for n in range(60)]
