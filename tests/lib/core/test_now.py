import numpy as np
import pandas as pd
import pytest

from nightmill.lib.core import sql
from nightmill.lib.core.now import find_now

END, DAY, HOUR = pd.Timestamp("2024-03-31 12:00", tz="UTC"), pd.Timedelta(days=1), pd.Timedelta(hours=1)
LIVE, LATER = END + 2 * HOUR, END + 900 * DAY


def now(rows, clock=LATER):
    with sql.connect() as db:
        db.from_df(rows if isinstance(rows, pd.DataFrame) else pd.DataFrame({"time": rows})).create("log")
        return find_now(db, ["log"], "host" if "host" in db.table("log").columns else None, clock)


def log(rows, days, end=END, seed=0):
    return [end, *(end - DAY * days * np.random.default_rng(seed).random(rows - 1))]


@pytest.mark.parametrize("clock", [LIVE, END + 26 * DAY, LATER])
@pytest.mark.parametrize("ahead", [[25], [25] * 12, [10, 25, 25.1, 400, 27_000]])
@pytest.mark.parametrize(("rows", "days"), [(60, 9), (400, 20), (5000, 300)])
def test_strays_do_not_move_now(rows, days, ahead, clock):
    assert now([pd.Timestamp(0, tz="UTC"), *log(rows, days), *(END + DAY * one for one in ahead)], clock) == END


def test_an_earlier_holiday_does_not_excuse_a_stray():
    assert now([*log(200, 10, END - 40 * DAY), *log(200, 10), END + 25 * DAY]) == END


def test_a_big_log_has_room_for_more_strays():
    assert now([*log(20_000, 20), *log(300, 1, END + 25 * DAY)]) == END


def test_the_clock_catches_what_the_logs_own_pauses_would_allow():
    assert now([*log(10, 900), END + 25 * DAY], LIVE) == END


def test_a_log_that_lies_ahead_of_the_clock_has_its_own_now():
    assert now(log(400, 20), END - 15 * DAY) == END


@pytest.mark.parametrize("rows", [1, 3, 12, 30, 100])
def test_a_sparse_logs_newest_rows_count(rows):
    assert {now(log(rows, 700, seed=seed)) for seed in range(5)} == {END}


def test_rows_count_after_a_weekend_and_when_a_shop_reopens():
    weekdays = [time for time in log(2000, 60, END + 20 * HOUR) if time.weekday() < 5]
    assert now(weekdays) == END + 20 * HOUR
    assert now([*log(2000, 40, END - 30 * DAY), *log(45, 1)]) == END


def fleet(machines=4, days=10):
    times = pd.date_range(end=END, periods=days * 48, freq="30min")
    return pd.DataFrame({"time": times.repeat(machines), "host": np.tile(range(machines), len(times))})


@pytest.mark.parametrize("clock", [LIVE, LATER])
@pytest.mark.parametrize("shift", [5 * HOUR, 3 * DAY, 25 * DAY])
@pytest.mark.parametrize("since", [0 * DAY, 2 * DAY, 99 * DAY])
@pytest.mark.parametrize("machines", [2, 5])
def test_one_machines_wrong_clock_does_not_move_now(machines, since, shift, clock):
    rows = fleet(machines)
    rows.loc[(rows.host == 0) & (rows.time >= END - since), "time"] += shift
    assert now(rows, clock) == END


@pytest.mark.parametrize("joined", [DAY, 99 * DAY])
@pytest.mark.parametrize("dead_for", [5 * HOUR, 4 * DAY])
def test_the_last_machine_alive_keeps_the_time(dead_for, joined):
    rows = fleet()
    alive = (rows.host == 0) & (rows.time > END - dead_for - joined)
    assert now(rows[alive | ((rows.host > 0) & (rows.time <= END - dead_for))]) == END


def test_without_times_there_is_no_now():
    assert now(pd.DataFrame({"cpu": [1.0]})) is None
    assert now(fleet()[:0]) is None
