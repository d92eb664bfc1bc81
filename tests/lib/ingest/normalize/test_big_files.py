"""Big and plain files take shorter ways through ingest, which must end at the same rows."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest

from nightmill.lib.ingest.normalize import staging, typed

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

    monkeypatch.setattr(staging, "plain_numbers", lambda text: pa.nulls(len(text), pa.float64()))
    monkeypatch.setattr(staging, "plain_times", lambda text, zone: pa.nulls(len(text), pa.timestamp("us", zone)))
    other = type(inbox)(inbox.folder / "other")
    assert (other.take(files, timezone=zone).refused, other.rows(query)) == quick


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
