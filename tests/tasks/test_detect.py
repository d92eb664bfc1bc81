import re
import time

import numpy as np
import pandas as pd
import pytest
from prefect import get_client, tags
from scipy import stats

from nightmill.cli.app import main
from nightmill.flows.engine.forget import forget
from nightmill.lib.simulate.fleet import simulate_fleet
from nightmill.lib.simulate.shop import simulate_shop
from nightmill.lib.store.releases import Pointer

FLEET = simulate_fleet(machines=8, days=14, step_minutes=10)
SHOP = simulate_shop(users=500, items=120, days=90)


def night(project, **options):
    outcome = project.run("ingest", "detect", **options)["detect"]
    assert outcome.status == "released", (outcome.headline, outcome.notes)
    return project.output("anomaly_scores")


@pytest.fixture(scope="module")
def first_night(module_project):
    module_project.configure(
        sources=[module_project.source("telemetry", FLEET.telemetry), module_project.source("events", SHOP.events)],
        detect={"machines": {"table": "telemetry", "entity": "host"}, "orders": {"table": "events"}},
    )
    night(module_project)
    return module_project


def test_planted_faults_become_incidents_that_name_their_cause(first_night):
    incidents = first_night.output("incidents").query("detector == 'machines'")
    series = first_night.output("incident_series")
    assert set(series.detector) == {"machines"}
    for fault in FLEET.faults.itertuples():
        found = incidents.query("entity == @fault.host and start <= @fault.end and end >= @fault.start")
        assert len(found) == 1, fault
        assert found.reason.item().startswith(fault.metrics), fault
        points = series[series.incident_id == found.incident_id.item()]
        during, outside = points.time.between(fault.start, fault.end), ~points.value.between(points.low, points.high)
        assert points.feature.isin(fault.metrics).all(), fault
        assert outside[during].mean() > 0.8 > 0.1 > outside[~during].mean(), fault
    assert len(incidents) <= len(FLEET.faults) + 0.002 * len(FLEET.telemetry)


def test_prefect_shows_a_task_for_each_detector(first_night):
    wanted = {"task_runs": {"name": {"any_": ["Detector machines", "Detector orders"]}}}
    with get_client(sync_client=True) as client:
        for _ in range(300):  # The server records task runs in the background.
            if (
                len(names := {run["name"] for run in client.request("POST", "/task_runs/filter", json=wanted).json()})
                > 1
            ):
                break
            time.sleep(0.1)
    assert names == {"Detector machines", "Detector orders"}


def test_planted_fraud_tops_the_orders(first_night):
    scores = first_night.output("anomaly_scores").query("detector == 'orders'")
    fraud = scores[scores.order_id.isin(SHOP.fraud_orders)]
    assert len(scores) == scores.row_id.nunique() == len(SHOP.events)
    assert set(scores.nlargest(len(fraud), "score").order_id) == set(SHOP.fraud_orders)
    assert fraud.flagged.all()
    assert fraud.reason.str.contains("quantity").all()
    assert scores.flagged.mean() < 0.005


def test_the_registered_model_gives_the_published_scores(first_night):
    rows = pd.concat([FLEET.telemetry.assign(detector="machines"), SHOP.events.assign(detector="orders")])
    predicted = first_night.model("detect").predict(rows.reset_index(drop=True))
    assert np.sort(predicted.score) == pytest.approx(np.sort(first_night.output("anomaly_scores").score), abs=1e-6)


def test_a_release_scores_new_and_late_rows_once_even_after_a_rollback(project):
    fleet = simulate_fleet(machines=1, days=12, step_minutes=10)
    rows, fault = fleet.telemetry, fleet.faults.iloc[-1]
    early = rows[rows.time <= fault.start + pd.Timedelta(minutes=10)].drop(index=[5, 1200])
    project.configure(sources=[project.source("telemetry", early)], detect={"fleet": {"table": "telemetry"}})
    first = night(project)
    ongoing = project.output("incidents").iloc[-1]
    assert len(first) == len(early)
    assert first.hindsight.all()
    # As in a release of an older version.
    project.workspace.releases("detect").in_service().table("incident_series").unlink()

    project.source("telemetry", rows)
    second = night(project)
    fresh, carried = second.query("release == 2"), second.query("release == 1")
    assert sorted(fresh.time) == sorted(set(rows.time) - set(early.time))
    assert not fresh.hindsight.any()
    last_week = first[first.time >= rows.time.max() - pd.Timedelta(days=7)]
    pd.testing.assert_frame_equal(carried.reset_index(drop=True), last_week.reset_index(drop=True))
    incidents = project.output("incidents").set_index("incident_id")
    assert incidents.end[ongoing.incident_id] >= fault.end > ongoing.end
    assert incidents.rows.sum() == first.flagged.sum() + fresh.flagged.sum()

    project.workspace.releases("detect").point(Pointer(release=1))
    third = night(project)
    assert set(third.release) == {1, 3}
    assert third.query("release == 3").score.tolist() == fresh.score.tolist()
    series = project.output("incident_series")
    assert series.query("incident_id == @ongoing.incident_id").time.max() > fault.end
    assert night(project, force=True).query("release == 4").empty
    pd.testing.assert_frame_equal(project.output("incident_series"), series)


def test_textbook_scores_and_epsilon_from_labels_on_a_bare_table(project):
    rng = np.random.default_rng(0)
    normal, live = (pd.DataFrame(rng.normal([50, 200], [5, 20], (300, 2)), columns=["cpu", "traffic"]) for _ in "ab")
    live.loc[:4, ["cpu", "traffic"]] = [75, 120]
    live["label"] = pd.array([1] * 5 + [0] * 200 + [None] * 95, "Int64")
    textbook = {"model": "diagonal", "transform": "none", "features": ["cpu", "cpu / traffic"]}
    project.configure(
        sources=[project.source("normal", normal), project.source("live", live)],
        detect={"bare": {"table": "live", "fit_on": "normal", **textbook}},
    )
    scores = night(project)
    fitted, given = (np.column_stack([rows.cpu, rows.cpu / rows.traffic]) for rows in (normal, live))
    expected = stats.norm(fitted.mean(axis=0), fitted.std(axis=0)).logpdf(given).sum(axis=1)
    assert np.sort(scores.log_density) == pytest.approx(np.sort(expected))
    assert scores.flagged.sum() == len(project.output("incidents")) == 5
    assert project.workspace.releases("detect").in_service().manifest().metrics["bare.f1"] == 1

    project.source("live", pd.concat([live, live[:1]]))
    assert night(project).release.value_counts().to_dict() == {1: 300, 2: 1}

    outcome = project.run("detect", overrides=["detect.bare.entity=cpus"])["detect"]
    assert outcome.status == "failed"
    assert "no column 'cpus'. Did you mean 'cpu'?" in outcome.headline


def test_rows_that_the_baseline_cannot_see_hold_the_release(project):
    rows = FLEET.telemetry[:400]
    renamed = FLEET.telemetry[400:800].set_index(["time", "host"]).add_suffix("_now").reset_index()
    project.configure(sources=[project.source("telemetry", rows)], detect={"fleet": {"table": "telemetry"}})
    night(project)
    project.source("telemetry", pd.concat([rows, renamed]))
    outcome = project.run("ingest", "detect")["detect"]
    assert outcome.status == "held"
    assert "renamed" in outcome.notes[0]


def test_an_export_that_replaces_the_last_is_scored_by_the_model_from_before(project):
    rows = FLEET.telemetry.assign(host=FLEET.telemetry.host.str[-1].astype(int))
    views = SHOP.events[["user_id", "item_id", "time"]][:300]
    project.configure(
        sources=[project.source("telemetry", rows[:400]) | {"mode": "snapshot"}, project.source("events", views)],
        detect={"fleet": {"table": "telemetry", "entity": "host"}, "views": {"table": "events"}},
    )
    night(project)
    project.source("telemetry", rows[400:480].assign(latency=900))
    fresh = night(project).query("release == 2")
    assert set(fresh.entity) == set("12345678")
    assert len(fresh) == fresh.flagged.sum() == 80
    assert not fresh.hindsight.any()


def test_nightly_runs_score_as_one_run_would(project):
    rows = simulate_fleet(machines=2, days=9, step_minutes=5).telemetry
    normal, live = rows[: len(rows) // 3], rows[len(rows) // 3 :].copy()
    live["memory"] += 20 + np.random.default_rng(0).standard_t(2, len(live))
    sources = [project.source("normal", normal), project.source("live", live)]
    fleet = {"table": "live", "fit_on": "normal", "entity": "host"}
    project.configure(sources=sources, detect={"nightly": fleet})
    night(project, as_of=live.time.quantile(0.83).to_pydatetime())
    project.configure(sources=sources, detect={"nightly": fleet, "at_once": fleet})
    scores = night(project).sort_values(["time", "entity"])
    nightly, at_once = (scores[scores.detector == name] for name in ("nightly", "at_once"))
    assert set(nightly.release) == {1, 2}
    for column in ("score", "log_epsilon"):
        assert nightly[column].to_numpy() == pytest.approx(at_once[column].to_numpy())


def test_labels_reach_the_next_run_and_show_explains(project, capsys):
    rows = simulate_fleet(machines=1, days=12, step_minutes=10).telemetry[:1300].copy()
    rows.loc[[1000, 1100], "memory"] *= 3
    rows.loc[1150, "latency"] *= 5
    rows.loc[1200, "memory"] *= 9
    sources = [project.source("telemetry", rows[:1050])]
    project.configure(sources=sources, detect={"fleet": {"table": "telemetry"}}, timezone="Asia/Tokyo")
    backup = night(project).set_index("time").incident_id[rows.time[1000]]
    config = ["-c", str(project.file)]
    assert main(["label", backup[:-1], "harmless", *config]) == 2
    assert f"Did you mean {backup}?" in capsys.readouterr().err
    assert main(["label", backup, "harmless", *config]) == main(["show", "incident", backup, *config]) == 0
    local, shown = f"{rows.time[1000].tz_convert('Asia/Tokyo'):%Y-%m-%d %H:%M}", capsys.readouterr().out
    assert re.search(rf"When: +{local}.*Why: +memory \d.* \(expected .*Label: +harmless.*{local}", shown, re.DOTALL)
    night(project)
    assert project.output("incidents").set_index("incident_id").label[backup] == "harmless"

    project.source("telemetry", rows)
    flagged = night(project).set_index("time").flagged
    assert flagged[rows.time[[1100, 1150, 1200]]].tolist() == [False, True, True]


def test_a_machine_that_stops_is_an_incident_and_so_is_a_fleet_by_the_clock(project):
    rows = simulate_fleet(machines=3, days=2, step_minutes=10).telemetry
    end = rows.time.max()
    rows = rows[(rows.host != "host-02") | (rows.time <= end - pd.Timedelta(hours=5))]
    project.configure(
        sources=[project.source("telemetry", rows)], detect={"fleet": {"table": "telemetry", "entity": "host"}}
    )
    night(project)
    [first] = project.output("incidents").query("rows == 0").itertuples()
    assert (first.entity, first.end, first.hindsight) == ("host-02", end, False)
    assert first.reason.startswith("silent")

    watches = project.workspace.releases("detect").in_service().path / "watches.json"
    watches.write_text(re.sub(r'"arrivals":\[.*?\]', f'"arrivals":["{end.isoformat()}"]', watches.read_text()))
    assert project.run("detect")["detect"].status == "unchanged"
    with tags("auto-scheduled"):
        night(project)
        assert project.run("detect")["detect"].status == "unchanged"
    silent = project.output("incidents").query("rows == 0").set_index("entity")
    assert sorted(silent.index) == ["host-01", "host-02", "host-03"]
    assert silent.incident_id["host-02"] == first.incident_id


def test_a_row_far_ahead_is_scored_and_moves_no_window(project):
    rows = simulate_fleet(machines=2, days=6, step_minutes=5).telemetry
    early = rows[rows.time <= rows.time.quantile(0.9)]
    stray = early[-1:].assign(time=rows.time.max() + pd.Timedelta(days=200))
    fleet = {"entity": "host", "window_days": 5}
    detect = {"clean": {"table": "clean", **fleet}, "stray": {"table": "stray", **fleet}}
    for given in (early, rows):
        sources = [project.source("clean", given), project.source("stray", pd.concat([given, stray]))]
        project.configure(sources=sources, detect=detect)
        scores = night(project).sort_values(["time", "entity"])
    clean, found = (scores[scores.detector == name] for name in detect)
    assert found.time.tolist() == [*clean.time, *stray.time]
    for column in ("score", "log_epsilon"):
        assert found[column][:-1].tolist() == pytest.approx(clean[column].tolist())
    assert project.output("incidents").query("rows == 0").empty


def test_only_days_that_changed_are_compared_and_no_line_is_missed_or_scored_twice(project):
    lines = SHOP.events.sort_values("time").reset_index(drop=True)[:3000]
    early, settings = lines[:2800].drop(index=[40]), {"orders": {"table": "events", "window_days": 3}}
    project.configure(sources=[project.source("events", early) | {"mode": "snapshot"}], detect=settings)
    night(project)
    # A late line, a second copy, and a change that leaves its day's number of lines as it was.
    lines.loc[700, "quantity"] += 1
    lines = pd.concat([lines, lines.loc[[1200]]], ignore_index=True)
    project.source("events", lines)
    fresh = night(project).query("release == 2")
    expected = lines.loc[[40, 700, 3000, *range(2800, 3000)]]
    assert sorted(zip(fresh.time, fresh.item_id, strict=True)) == sorted(
        zip(expected.time, expected.item_id, strict=True)
    )
    assert fresh.row_id.str.endswith("-2").sum() >= 1
    predicted = project.model("detect").predict(lines).score[expected.index]
    assert np.sort(fresh.score) == pytest.approx(np.sort(predicted))

    (checkpoint,) = project.workspace.releases("detect").cache.iterdir()
    forget(project.load(), lines.user_id.mode()[0])
    assert not checkpoint.exists()
