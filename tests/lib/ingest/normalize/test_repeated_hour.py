"""When clocks go back, the order of a file's rows tells the two passes of the repeated hour apart."""

import os

import numpy as np
import pandas as pd
import pytest

ZONE = "Europe/Berlin"
CHANGE = pd.Timestamp("2024-10-27 01:00Z")


def readings(minutes, hours=(-5, 5), hosts="ab"):
    """`truth` is each row's instant."""
    start, end = (CHANGE + pd.Timedelta(hours=edge) for edge in hours)
    instants = pd.date_range(start, end, freq=f"{minutes}min", inclusive="left")
    rows = pd.DataFrame([(at, host) for at in instants for host in hosts], columns=["at", "host"])
    state = np.random.default_rng(0).choice(["ok", "busy"], len(rows))
    local = rows["at"].dt.tz_convert(ZONE).dt.tz_localize(None)
    return pd.DataFrame(
        {"time": local, "state": state, "host": rows.host, "truth": rows["at"].map(pd.Timestamp.timestamp)}
    )


def by_host(rows):
    return rows.sort_values("host", kind="stable")


FILES = {
    "by time": readings(15),
    "by machine": by_host(readings(15)),
    "newest first": readings(15)[::-1],
    "by machine, newest first": by_host(readings(15))[::-1],
    "hourly": readings(60),
    "hourly, newest first": by_host(readings(60))[::-1],
    "only that hour": by_host(readings(15, (-1, 1), "abc")),
    "by the wall clock": readings(15).sort_values(["time", "host"], kind="stable"),
    "numbered machines": by_host(readings(20, hosts=[1, 2, 3])),
    "numbered machines, hourly": readings(60, hosts=[1, 2, 3]),
    "ends in the first pass": by_host(readings(10, (-2, -0.5))),
    "ends in the first pass, hourly": readings(60, (-4, 0)),
    "ends in the second pass": readings(10, (-2, 0.3)),
    "starts in the first pass": readings(10, (-0.5, 2)),
    "starts in the second pass": readings(10, (0.5, 2)),
}


@pytest.mark.parametrize("order", FILES)
def test_each_reading_gets_its_own_instant(inbox, order):
    inbox.take({"a.csv": FILES[order].to_csv(index=False)}, table="fleet", timezone=ZONE)
    assert inbox.rows("select count(*), count(*) filter (epoch(time) <> truth) from fleet") == [(len(FILES[order]), 0)]


def test_overlapping_exports_agree_in_any_format(inbox):
    files = {
        "a.csv": readings(15, (-3, -0.4)).to_csv(index=False, date_format="%d.%m.%Y %H:%M"),
        "b.parquet": readings(15, (-3, 3)),
    }
    inbox.take(files, table="fleet", timezone=ZONE)
    assert inbox.rows("select distinct epoch(time) - truth from fleet") == [(0,)]


def test_a_file_that_was_saved_in_the_first_pass_is_of_it(inbox):
    inbox.put({"a.csv": readings(1, (-0.6, -0.5)).to_csv(index=False)})
    os.utime(inbox.folder / "in/a.csv", (CHANGE.timestamp() - 1700,) * 2)
    inbox.take(table="fleet", timezone=ZONE)
    assert inbox.rows("select distinct epoch(time) - truth from fleet") == [(0,)]


@pytest.mark.parametrize(
    ("clocks", "hours"),
    [
        ("01:10 02:40 02:40 02:20 03:30", [23, 0, 0, 1, 2]),
        ("01:10 02:20 02:40 03:30", [23, 1, 1, 2]),
        ("01:10 02:40:00+01:00 02:20 03:30", [23, 1, 1, 2]),
        ("05:00 01:00 04:00 02:40 02:20 03:30 01:10 06:00 00:10", [4, 23, 3, 1, 1, 2, 23, 5, 22]),
    ],
)
def test_events_move_only_where_time_goes_back_in_a_sorted_file(inbox, clocks, hours):
    lines = "".join(f"a,{n},2024-10-27 {clock}\n" for n, clock in enumerate(clocks.split()))
    inbox.take({"a.csv": "user_id,item_id,time\n" + lines}, timezone=ZONE)
    assert inbox.rows("select hour(time) from events order by item_id") == [(hour,) for hour in hours]
