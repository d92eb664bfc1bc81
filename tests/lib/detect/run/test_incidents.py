import pandas as pd

from nightmill.lib.detect.run.incidents import group_incidents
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
