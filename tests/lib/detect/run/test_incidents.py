from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from nightmill.lib.core import sql
from nightmill.lib.detect.run.incidents import group_incidents, update_incidents
from nightmill.lib.detect.run.inputs import DetectorRun, define_history
from nightmill.lib.detect.run.pace import find_pace
from nightmill.lib.detect.run.scoring import Scores
from nightmill.lib.detect.settings import DetectorSettings
from nightmill.lib.detect.tables import INCIDENTS

NONE = INCIDENTS.empty_table().to_pandas()
GAP = pd.Timedelta(minutes=30)


def flagged(minutes, entity="a", order_id=None):
    time = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(minutes, "min")
    names = [f"row {number} at {minute}" for number, minute in enumerate(minutes)]
    rows = pd.DataFrame({"time": time, "row_id": names, "reason": names, "score": range(len(minutes))})
    return rows.assign(detector="d", entity=entity, order_id=order_id, row_key=0, release=1, hindsight=False)


def test_a_pause_or_another_entity_starts_an_incident():
    ids, incidents = group_incidents(flagged([0, 30, 31, 90], entity=list("aaba")), NONE, GAP)
    assert incidents[["entity", "rows", "peak_score"]].to_numpy().tolist() == [["a", 2, 1], ["b", 1, 2], ["a", 1, 3]]
    assert incidents.reason[0] == "row 1 at 30"
    assert ids.tolist() == incidents.incident_id[[0, 0, 1, 2]].tolist()


def test_ids_hold_when_incidents_go_on_or_late_rows_link_them():
    _, first = group_incidents(flagged([0, 50]), NONE, GAP)
    _, second = group_incidents(flagged([-10, 25, 70]), first, GAP)
    assert second.incident_id.tolist() == first.incident_id.tolist()
    assert second.rows.tolist() == [3, 2]
    assert (second.end - second.start).tolist() == list(pd.to_timedelta([35, 20], "min"))
    assert group_incidents(flagged([]), second, GAP)[1].equals(second)


def test_guests_are_grouped_by_order_and_rows_without_times_stand_alone():
    assert group_incidents(flagged([0, 0, 1], None, list("xxy")), NONE, GAP)[1].rows.tolist() == [2, 1]
    assert group_incidents(flagged([None, None]), NONE, GAP)[1].rows.tolist() == [1, 1]


def night(rows, known=NONE, persistent=False, **settings):
    """The incidents after `rows`, which have a `score`, and are flagged above 2."""
    with sql.connect() as db:
        define_history(db, [], {})
        run = DetectorRun(db, "d", DetectorSettings(**settings), "UTC", 0, 1, None, None, map, None)
        rows = pd.DataFrame({"reason": "memory 9 (expected 1)", **rows}).assign(_copy=1)
        rows = rows.assign(_key=rows.index, own_score=rows.score, flagged=rows.score > 2)
        scores = Scores(run, rows, False, {}, [])
        detector = SimpleNamespace(baseline=lambda _: SimpleNamespace(persistent=persistent))
        return update_incidents(known, scores, pd.DataFrame(), find_pace(scores, detector))[1]


def times(seconds):
    return pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(seconds, "s")


@pytest.mark.parametrize(("host", "left"), [("a", 0), ("b", 1)])
def test_a_silence_is_withdrawn_when_its_rows_come_late(host, left):
    start, end = times([0, 9000])
    silence = {"detector": "d", "incident_id": "d-1", "entity": "a", "start": start, "end": end, "rows": 0}
    known = pd.DataFrame([silence | {"reason": "silent: no row", "hindsight": False, "release": 1}])
    known = known.reindex(columns=NONE.columns).astype(NONE.dtypes)
    rows = {"time": times(np.arange(1, 30) * 300), "score": 0.0, "entity": host}
    assert len(night(rows, known, table="live", entity="host")) == left


@pytest.mark.parametrize(("between", "count"), [(1.2, 1), (0.1, 10)])
def test_flags_are_one_incident_while_the_scores_between_them_stay_raised(between, count):
    score = np.where(np.arange(600) % 60, between, 3)
    assert len(night({"time": times(np.arange(600) * 300), "score": score}, table="live")) == count


@pytest.mark.parametrize(("step", "apart", "count"), [(1, 600, 2), (1, 100, 1), (86_400, 2, 1), (86_400, 4, 2)])
def test_the_gap_follows_the_step(step, apart, count):
    score = 3 * np.isin(np.arange(700), [5, 5 + apart])
    assert len(night({"time": times(np.arange(700) * step), "score": score}, table="live")) == count


@pytest.mark.parametrize(
    ("settings", "columns", "count"),
    [
        ({"table": "payments"}, {}, 50),
        ({"table": "events"}, {}, 50),
        ({"table": "events"}, {"entity": "ann"}, 1),
        ({"table": "events", "entity": "shop"}, {"entity": "north"}, 50),
        ({"table": "events", "entity": "shop"}, {"entity": "north", "order_id": np.arange(1000) // 40}, 25),
    ],
)
def test_a_case_is_one_payment_one_order_or_one_customers_burst(settings, columns, count):
    time = times(np.random.default_rng(0).exponential(2, 1000).cumsum().round())
    assert len(night({"time": time, "score": 3 * (np.arange(1000) % 20 == 0), **columns}, **settings)) == count


def test_machines_that_fail_alike_and_at_once_share_a_fault_that_keeps_its_id():
    def fleet(starts):
        rows = pd.merge(pd.Series(range(30), name="entity"), pd.Series(range(50), name="step"), how="cross")
        rows = rows.assign(time=times(rows.step * 300), score=3 * (rows.step == rows.entity.map(starts)))
        return rows.assign(reason=np.where(rows.entity == 4, "cpu 9 (expected 1)", "disk io 9 (expected 1)"))

    first = night(fleet({0: 10, 1: 11, 2: 12, 3: 40, 4: 11}), table="live", entity="host")
    second = night(fleet({5: 9}), first, table="live", entity="host")
    assert sorted(second.entity[second.fault_id == first.incident_id[0]]) == list("0125")
    assert second.fault_id.count() == 4
    assert night(fleet(dict.fromkeys(range(15), 5)), table="live", entity="host").fault_id.count() == 15
