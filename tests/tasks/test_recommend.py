"""`train` and `refresh` on a simulated shop. A test that runs a later night does so in its own copy of the first."""

import io
import re
import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import yaml

from nightmill.cli.app import app, main
from nightmill.flows.engine.forget import forget
from nightmill.lib.recommend.budget import Budget
from nightmill.lib.recommend.data.reading import build_dataset
from nightmill.lib.recommend.ranking.ranker import Ranker
from nightmill.lib.simulate.shop import simulate_shop

SHOP = simulate_shop(users=400, items=100, days=120, seed=2)
END = SHOP.events.time.max()
BUDGET = Budget(windows=3, window_users=500, trials=2, tower_steps=20, ranker_steps=100, depth=30, sweeps=10)


def deliver(project, days_short, events=SHOP.events, items=SHOP.items):
    moment = END - pd.Timedelta(days=days_short)
    tables = {"events": events[events.time <= moment], "ratings": SHOP.ratings[SHOP.ratings.time <= moment]}
    sources = [project.source(name, rows) for name, rows in {**tables, "items": items}.items()]
    project.configure(sources=sources, recommend={"n": 10})


def metrics_of(project, outcome):
    return project.mlflow.get_run(outcome.run_id).data.metrics


@pytest.fixture(scope="module")
def shop(module_project):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Budget, "for_rows", lambda rows: BUDGET)
        deliver(module_project, 12)
        module_project.first = module_project.run()
        yield module_project


@pytest.fixture
def later(shop, project):
    shutil.copytree(shop.folder, project.folder, dirs_exist_ok=True)
    return project


def test_a_first_night_beats_popularity_and_shows_it(shop):
    assert {outcome.status for outcome in shop.first.values()} == {"released"}
    run_id, metrics = shop.first["train"].run_id, metrics_of(shop, shop.first["train"])
    assert metrics["ndcg_low"] > 1.5 * max(metrics["ndcg_trending"], metrics["ndcg_all_time_popular"])
    ratio = metrics["accuracy_against_bestsellers"]
    assert ratio == pytest.approx(metrics["ndcg"] / metrics["ndcg_trending"])
    assert shop.first["train"].headline.startswith(f"lists are {ratio:.1f}× as accurate as bestsellers; predicted")
    assert metrics["rmse"] < 0.9 * metrics["rmse_item_means"]
    assert {"ndcg_als", "ndcg_cf", "ndcg_two_tower", "rmse_cf", "rmse_two_tower", "source_recall_ease"} < set(metrics)
    experiment = shop.mlflow.get_run(run_id).info.experiment_id
    trials = shop.mlflow.search_runs([experiment], f"tags.`mlflow.parentRunId` = '{run_id}'")
    assert sorted(run.data.params["source"] for run in trials) == sorted(["als", "ease", "history", "trending"] * 2)


def test_the_tables_agree_with_each_other_and_with_the_registered_model(shop):
    lists, candidates = shop.output("recommendations"), shop.output("candidates")
    assert len(lists.merge(candidates, on=["user_id", "item_id", "score"])) == len(lists)
    assert {"similar", "category", "country", "als", "two_tower"} < set(candidates.sources.explode())
    assert lists.predicted_rating.between(1, 5).all()
    popular = shop.output("popular_items").query("scope == 'all'").item_id.tolist()
    assert set(SHOP.trending_items) & set(popular)
    user = lists.user_id[0]
    for flow in ("train", "refresh"):
        served = shop.model(flow).predict(pd.DataFrame({"user_id": [user, "a stranger"]})).item_ids
        assert served.tolist() == [lists.item_id[lists.user_id == user].tolist(), popular]


def test_predict_answers_in_the_files_order(shop, capsys):
    pairs = shop.output("recommendations").sample(20, random_state=0)
    pairs[["item_id", "user_id"]].to_csv(shop.folder / "pairs.csv", index=False)
    assert main(["predict", str(shop.folder / "pairs.csv"), "-c", str(shop.file)]) == 0
    answers = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert answers.item_id.tolist() == pairs.item_id.tolist()
    assert answers.predicted_rating.to_numpy() == pytest.approx(pairs.predicted_rating.to_numpy(), abs=1e-3)


def test_an_item_has_companions_neighbours_and_an_audience(shop, capsys):
    item, config = shop.output("popular_items").item_id[0], ["-c", str(shop.file)]
    assert len(shop.output("bought_together").query("item_id == @item")) == 10
    metrics = metrics_of(shop, shop.first["refresh"])
    assert metrics["together_precision"] > metrics["together_bestsellers_precision"]
    assert metrics["similar_same_category"] > 0.6
    assert main(["audience", item, "--size", "7", *config]) == 0
    users = pd.read_csv(io.StringIO(capsys.readouterr().out)).user_id
    assert len(set(users) & set(SHOP.events.user_id)) == 7
    assert main(["audience", "no such", *config]) == 2
    assert "There is no item 'no such'" in capsys.readouterr().err


def test_refresh_folds_in_what_is_new_and_scores_what_was_published(later):
    before = later.output("recommendations")
    gone, department = before.item_id.mode()[0], SHOP.item_tastes.iloc[0]
    taken = [*SHOP.item_tastes.index[SHOP.item_tastes == department][:4], "launch"]
    moment = END - pd.Timedelta(days=7)
    newcomer = pd.DataFrame({"user_id": "newcomer", "item_id": taken, "time": moment, "quantity": 1})
    items = SHOP.items.assign(available=SHOP.items.available & (SHOP.items.item_id != gone))
    deliver(later, 6, pd.concat([SHOP.events, newcomer]), items)
    outcome = later.run("ingest", "refresh")["refresh"]

    lists = later.output("recommendations")
    assert gone not in set(lists.item_id)
    assert lists.item_id[lists.user_id == "newcomer"].map(SHOP.item_tastes).mode()[0] == department
    assert "launch" in set(later.output("similar_items").item_id)
    assert gone not in {*later.output("similar_items").similar_item_id, *later.output("bought_together").other_item_id}
    assert metrics_of(later, outcome)["published_similar_items_precision"] > 0
    [record] = later.output("list_quality").itertuples()
    assert record.release == 1
    assert record.ndcg == metrics_of(later, outcome)["published_ndcg"] > record.popular_ndcg
    assert f"the last lists were {record.ndcg / record.popular_ndcg:.1f}× as accurate" in outcome.headline


def test_the_next_night_starts_from_the_hyperparameters_in_service(later, monkeypatch):
    deliver(later, 6)
    later.run("ingest", "refresh")
    deliver(later, 4)
    monkeypatch.setattr("nightmill.tasks.train.build_dataset", builds := Mock(wraps=build_dataset))
    night = later.run()
    assert builds.call_count == 1  # refresh takes over what train has read.
    metrics = metrics_of(later, night["train"])
    assert (night["train"].status, night["refresh"].status) == ("released", "released")
    assert metrics["ndcg"] == metrics["recipe_ndcg_new" if metrics["new_recipe_chosen"] else "recipe_ndcg_in_service"]
    assert metrics["ndcg"] >= metrics["recipe_ndcg_in_service"] > metrics["recipe_ndcg_recent_popularity"]
    assert later.output("list_quality").release.tolist() == [1, 2]


def test_the_record_loses_a_period_whose_rows_were_retracted(later):
    since = SHOP.events[SHOP.events.time > END - pd.Timedelta(days=12)]
    (later.folder / "more").mkdir()
    since.to_parquet(file := later.folder / "more" / "wrong.parquet", index=False)
    config = yaml.safe_load(later.file.read_text())
    later.configure(**config | {"sources": [*config["sources"], {"table": "events", "path": "more/*.parquet"}]})
    later.run("ingest", "refresh")
    assert len(later.output("list_quality")) == 1
    assert app(["retract", str(file), "--config", str(later.file)]) in (None, 0)
    assert later.run("ingest", "refresh", force=True)["refresh"].status == "released"
    assert later.output("list_quality").empty


def test_a_night_continues_from_the_last_until_someone_is_forgotten(later, monkeypatch):
    monkeypatch.setattr("nightmill.lib.recommend.evaluation.due.FEWEST_ROWS", 0)
    ranked = later.load().workspace.releases("train").in_service().manifest().metrics
    deliver(later, 11)
    night = later.run("ingest", "train")["train"]
    metrics = metrics_of(later, night)
    assert (night.status, metrics["ndcg"]) == ("released", ranked["ndcg"])
    assert metrics["days_since_validation"] == pytest.approx(1, abs=0.2)
    assert re.fullmatch(r"lists are .*; predicted ratings are .* \(validated on [\d-]{10}\)", night.headline)
    forget(later.load(), SHOP.events.user_id.dropna().iloc[0])
    params = later.mlflow.get_run(later.run("train")["train"].run_id).data.params
    assert params["validated_because"] == "a person was forgotten"


def test_scores_that_are_not_finite_are_held(later, monkeypatch):
    monkeypatch.setattr(Ranker, "score", lambda self, columns, starts: columns["item_age"] * np.nan)
    monkeypatch.setattr("nightmill.lib.recommend.ranking.shards.source_scores", lambda *given: given[2].items * np.nan)
    outcome = later.run("refresh", overrides=["recommend.n=5"])["refresh"]
    assert outcome.status == "held"
    assert "not finite" in outcome.notes[0]


def test_a_damaged_export_is_held_until_it_is_forced(later):
    before, events = later.output("recommendations"), SHOP.events.copy()
    events.loc[events.time > END - pd.Timedelta(days=12), "item_id"] = events.item_id.str.lower()
    deliver(later, 0, events)
    night = later.run()
    assert (night["train"].status, night["refresh"].status) == ("held", "held")
    assert "known item_id" in " ".join(night["refresh"].notes)
    assert later.output("recommendations").equals(before)
    assert later.run("refresh", force=True)["refresh"].status == "released"


def test_too_little_history_falls_back_to_popularity_and_says_so(project):
    events = pd.DataFrame({"user_id": list("aabc"), "item_id": list("xyyz"), "time": END})
    project.configure(sources=[project.source("events", events)], recommend={"n": 2, "models": ["als"]})
    night = project.run()
    assert "fall back to popularity" in night["train"].notes[0]
    assert metrics_of(project, night["refresh"])["shortfall"] == 1
    assert project.output("recommendations").query("user_id == 'c'").item_id.tolist() == ["y", "x"]


def test_a_hold_out_gets_the_popular_list_and_is_compared_with_the_rest(later, capsys):
    held_out = ["recommend.holdout=0.5"]
    start = SHOP.events.time[SHOP.events.time <= END - pd.Timedelta(days=12)].max()
    tomorrow = (start + pd.Timedelta(days=1)).to_pydatetime()
    assert later.run("refresh", overrides=held_out, as_of=tomorrow)["refresh"].status == "released"
    lists, popular = later.output("recommendations"), later.output("popular_items").query("scope == 'all'").item_id
    held, personal = (rows.drop(columns="group") for _, rows in lists.groupby("group"))
    assert set(held.groupby("user_id").item_id.agg(tuple)) == {tuple(popular)}
    assert personal.groupby("user_id").item_id.agg(tuple).nunique() > 100
    candidates = later.output("candidates")
    assert len(lists.merge(candidates, on=["user_id", "item_id", "score"])) == len(lists)
    assert candidates[candidates.user_id.isin(held.user_id)].sources.explode().tolist() == ["popular"] * len(held)
    assert main(["show", "user", held.user_id.iloc[0], "-c", str(later.file)]) == 0
    assert "holdout" in capsys.readouterr().out

    deliver(later, 0)
    later.run("ingest", "refresh", overrides=held_out)
    spend, orders = later.output("list_lift").itertuples()
    assert (spend.measure, orders.measure) == ("spend", "orders")
    assert start <= spend.start <= END - pd.Timedelta(days=12)
    assert spend.low < spend.lift < spend.high
    buyers = set(SHOP.events.user_id[SHOP.events.time > start]) | set(SHOP.ratings.user_id[SHOP.ratings.time > start])
    assert 0 < later.output("list_quality").users.iloc[-1] <= len(buyers & set(personal.user_id))
    assert "<th>95% interval</th>" in (later.load().workspace.out / "report.html").read_text()
