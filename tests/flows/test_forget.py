"""Forgetting a customer after two nights of a shop."""

import threading

import numpy as np
import pandas as pd
import pytest

from nightmill.cli.app import main
from nightmill.lib.recommend.budget import Budget
from nightmill.lib.recommend.ratings.model import RatingModel
from nightmill.lib.simulate.shop import simulate_shop
from nightmill.lib.store.arrays import load_arrays
from nightmill.lib.store.recommender_files import RATINGS
from nightmill.lib.store.verdicts import give_verdict

SHOP = simulate_shop(users=80, items=40, days=60, seed=1)
BUDGET = Budget(windows=2, window_users=100, trials=1, tower_steps=1, ranker_steps=1, depth=20, sweeps=1)
# It sorts last, so that Delta's statistics quote it too.
PERSON = "zz-ada-7731"
REGULAR = SHOP.events.user_id.value_counts().index[0]
OTHERS = pd.DataFrame({"user_id": [*SHOP.users.user_id[SHOP.users.user_id != REGULAR], "a stranger"]})


def export(project, night):
    end = SHOP.events.time.max() - pd.Timedelta(days=3 - night)
    events, ratings = (rows[rows.time <= end] for rows in (SHOP.events, SHOP.ratings))
    splurge = SHOP.events[SHOP.events.user_id == REGULAR].head(1).assign(quantity=900, price=7000.0, order_id="big")
    tables = {"events": pd.concat([events, splurge]), "ratings": ratings, "users": SHOP.users.assign(visits=night)}
    for table, rows in tables.items():
        text = rows.replace({"user_id": {REGULAR: PERSON}}).to_csv(index=False)
        empty = "," * (rows.shape[1] - 1)
        bad = f"{PERSON}{empty}\n{PERSON[:-1]}{empty}\n" if table == "events" else ""
        (project.folder / f"{table}.csv").write_text(text + bad)
    project.configure(
        sources=[{"table": table, "path": f"{table}.csv"} for table in tables],
        segment={"k": 3},
        detect={"orders": {"table": "events"}},
        recommend={"n": 5, "models": ["als", "cf"], "rank_by": "cf"},
        deliver=[{"to": "delivered", "tables": ["recommendations", "user_segments", "incidents"]}],
    )


def answers(project):
    model = project.workspace.releases("train").in_service().model
    ratings = RatingModel.from_arrays(load_arrays(model / RATINGS))
    lists = [project.model(flow).predict(OTHERS).item_ids.tolist() for flow in ("train", "refresh")]
    return lists, ratings.predict(OTHERS.user_id, np.repeat(ratings.item_ids[0], len(OTHERS))).tolist()


def forget(project, user=PERSON):
    return main(["forget", user, "-c", str(project.file)])


@pytest.fixture(scope="module")
def two_nights(module_project):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Budget, "for_rows", lambda rows: BUDGET)
        patch.setattr("nightmill.flows.engine.context.RunContext.save_plot", lambda *_: None)
        for night in (1, 2):
            export(module_project, night)
            assert {outcome.status for outcome in module_project.run(force=True).values()} == {"released"}
            for incident in module_project.output("incidents").query("entity == @PERSON").incident_id:
                give_verdict(module_project.workspace, incident, "harmless")
        yield module_project


@pytest.fixture
def shop(two_nights, tmp_path):
    return two_nights.copy_to(tmp_path / "shop")


def test_no_trace_stays_although_the_first_attempt_is_cut_short(shop, monkeypatch, capsys, traces):
    places = "\n".join(traces(PERSON, shop.folder, "workspace", "delivered"))
    for place in (
        *("events/_delta_log", "users/_former", "lake/rejects", "lake/anomaly_history", "out/candidates", "delivered/"),
        *("segment/1/tables", "detect/2/model/0.npz", "train/1/model/recommender", "data/model/lists", "worst_incid"),
        *("refresh/2/model/snapshot", "data/model/snapshot"),
    ):
        assert place in places
    for unfinished in ("models/m-killed/artifacts/data/model/lists.npz", "killed/artifacts/tables/worst.json"):
        file = shop.workspace.mlflow / "artifacts" / unfinished
        file.parent.mkdir(parents=True)
        file.write_text(f"PK\x03\x04{PERSON}")
    (spilled := shop.workspace.root / ".spill-killed").mkdir()
    (spilled / "block.tmp").write_text(PERSON)
    before, lists, rows = answers(shop), shop.output("recommendations"), shop.query("from events")

    def die(*_):
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr("nightmill.lib.housekeeping.erase_rows.remove_versions", die)
        with pytest.raises(SystemExit):
            forget(shop)
    assert forget(shop) == 0
    assert traces(PERSON, shop.folder, "workspace", "delivered") == []
    assert "rows of the lake's events" in capsys.readouterr().out
    assert answers(shop) == before
    others = lists[lists.user_id != PERSON].reset_index(drop=True)
    pd.testing.assert_frame_equal(shop.output("recommendations"), others)
    assert len(shop.query("from events")) == (rows.user_id != PERSON).sum()
    assert set(shop.query("from rejects").raw) == {PERSON[:-1]}
    detector = shop.model("detect")
    assert len(detector.predict(detector.input_example)) == 1


def test_rollback_and_the_next_night_work_and_bring_nobody_back(shop, traces):
    assert forget(shop) == 0
    assert main(["rollback", "train", "-c", str(shop.file)]) == 0
    export(shop, 3)
    outcomes = shop.run("ingest", "segment", "detect", "refresh")
    assert {outcome.status for outcome in outcomes.values()} == {"released"}
    assert len(shop.query("from anomaly_history")) == len(shop.query("from events"))
    assert traces(PERSON, shop.folder, "workspace", "delivered") == []


def test_it_waits_for_a_running_flow_and_reports_a_delivery_that_fails(shop, capsys):
    (shop.folder / "delivered").rename(shop.folder / "moved")
    (shop.folder / "delivered").write_text("a file where the folder should be")
    assert forget(shop, "somebody") == 1
    codes, versions = [], shop.workspace.lake.versions()
    thread = threading.Thread(target=lambda: codes.append(forget(shop, "nobody")))
    with shop.workspace.lock("flow-refresh"):
        thread.start()
        thread.join(0.3)
        assert codes == []
    thread.join()
    assert codes == [1]
    assert shop.workspace.lake.versions() == versions
    said = capsys.readouterr()
    assert "no row with this id" in said.out
    assert "Could not deliver" in said.err
    assert forget(shop, " ") == 2
