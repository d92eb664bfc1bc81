import numpy as np
import pandas as pd
import pytest

from nightmill.lib.core import sql
from nightmill.lib.detect.freshness import Freshness
from nightmill.lib.detect.run.inputs import DetectorRun
from nightmill.lib.detect.run.outages import find_outages
from nightmill.lib.detect.run.pace import Pace
from nightmill.lib.detect.settings import DetectorSettings

ROWS, START = 2000, 1500


def host(step=300, **columns):
    rng = np.random.default_rng(0)
    time = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(np.arange(ROWS) * step, "s")
    return pd.DataFrame({"time": time, "cpu": rng.normal(50, 5, ROWS), "load": rng.normal(9, 1, ROWS), **columns})


def outages(rows, step=300, before=None, entity=None):
    with sql.connect() as db:
        db.from_df(rows).create("live")
        settings = DetectorSettings(table="live", entity=entity)
        run = DetectorRun(db, "d", settings, "UTC", 0, 1, None, rows.time.max(), map, None)
        metrics = list(rows.select_dtypes(float))
        return find_outages(run, metrics, Pace(step, pd.Timedelta(0), 1), before, False)[0]


@pytest.mark.parametrize(("step", "lasting"), [(1, 400), (300, 12), (86_400, 8)])
@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"cpu": 41.0, "load": 3.0}, "frozen: no value has changed since"),
        ({"load": np.nan}, "missing: no load since"),
        ({"cpu": np.nan, "load": np.nan}, "missing: no cpu, load since"),
    ],
)
def test_frozen_or_missing_values_are_one_incident_while_they_last(step, lasting, values, reason):
    rows = host(step)
    rows.loc[START : START + lasting + 4, list(values)] = list(values.values())
    [early], [over] = (outages(rows[: START + lasting + more], step).itertuples() for more in (0, 9))
    assert early.reason.startswith(reason)
    assert (early.end, early.hindsight) == (rows.time[START + lasting - 1], False)
    assert (over.incident_id, over.end) == (early.incident_id, rows.time[START + lasting + 5])


@pytest.mark.parametrize("seed", range(3))
def test_values_that_often_repeat_or_lack_are_no_outage(seed):
    rng, rows = np.random.default_rng(seed), host()
    gappy = rows.assign(load=rows.load.where(rng.random(ROWS) < 0.1), hourly=rows.cpu[::12])
    coarse = rows[["time"]].assign(disk=(50 + rng.normal(0, 0.1, ROWS).cumsum()).round(), errors=1.0)
    idle = rows[["time"]].assign(jobs=rows.cpu.where(rows.index < START, 0))
    assert [len(outages(one)) for one in (gappy, coarse, idle, rows[rng.random(ROWS) < 0.3])] == [0, 0, 0, 0]


def test_values_freeze_although_the_metrics_come_at_different_moments():
    rows = host()
    rows.loc[START:, ["cpu", "load"]] = 5.0
    [found] = outages(rows.assign(cpu=rows.cpu[::2], load=rows.load[1::2])).itertuples()
    assert found.reason.startswith("frozen")


def test_frozen_values_that_began_before_the_window_are_no_new_incident():
    rows = host(1800)
    rows.loc[500:900, ["cpu", "load"]] = 5.0
    assert [len(outages(rows[:end], 1800)) for end in (1500, ROWS)] == [1, 0]


def test_an_irregular_machine_is_silent_but_a_customer_may_stay_away():
    rows = host(host="a", user_id="a")[np.random.default_rng(0).random(ROWS) < 0.3]
    rows = rows[(rows.index < START) | (rows.index > START + 288)]
    before = Freshness(rows.time.iloc[300], pd.Timedelta(hours=1))
    [found] = outages(rows, before=before, entity="host").itertuples()
    assert (found.start, found.hindsight) == (rows.time.loc[:START].max(), False)
    assert "where pauses seldom pass" in found.reason
    assert outages(rows, entity="user_id").empty
