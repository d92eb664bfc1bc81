"""A shop with six tastes, in which a product is launched for each taste every two weeks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nightmill.lib.recommend.budget import Budget
from nightmill.lib.recommend.evaluation.review import review
from nightmill.lib.recommend.evaluation.selection import decide
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.ranking.ranker import Ranker
from nightmill.lib.recommend.recommender import Recommender
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.tables import Tables
from nightmill.lib.recommend.training import Training
from nightmill.lib.serving.refresh import ServedRecommender
from nightmill.lib.serving.train_files import save_lists, save_snapshot

BUDGET = replace(Budget.for_rows(1000), depth=20, ranker_steps=25)
TASTES, OLD, PERIODS, USERS = 6, 40, 6, 240
SETTINGS = RecommendSettings(n=5, repeats=False, models=(), rank_by="ranker")


def trained(history_of, latest_launches_sell):
    """The launches of period `PERIODS` are in the catalogue and have no row."""
    random, rows = np.random.default_rng(0), []
    for user, period in np.ndindex(USERS, PERIODS):
        taken = [f"old{number}" for number in (OLD * random.random(2) ** 2).astype(int)]
        if random.random() < (0.5 if latest_launches_sell or period < PERIODS - 1 else 0):
            taken.append(f"launch{period}")
        rows += [(str(user), f"{user % TASTES}-{item}", 14 * period + random.uniform(0.1, 14)) for item in taken]
    names = [*(f"old{number}" for number in range(OLD)), *(f"launch{period}" for period in range(PERIODS + 1))]
    items = [{"item_id": f"{taste}-{name}", "categories": [str(taste)]} for taste in range(TASTES) for name in names]
    history = history_of(events=pd.DataFrame(rows, columns=["user_id", "item_id", "day"]), items=items)
    training = Training(history.data, SETTINGS, 0, BUDGET)
    decision = decide(training, SourceHyperparameters(), None)
    ranker = Ranker(**training.fit_ranker(decision.winner.examples).to_arrays())
    models = training.fit(history, decision.winner.params)
    return decision, Recommender(training.target, decision.winner.params, models, BUDGET.depth, ranker), history.data


@pytest.fixture(scope="module")
def launches(history_of):
    return trained(history_of, latest_launches_sell=True)


def lists(recommender, data, **rules):
    settings = SETTINGS.model_copy(update=rules)
    sources = recommender.sources(data, settings)
    shards = recommender.recommend(sources, settings)
    rows = pd.concat([Tables(sources, None).recommendations(shard).to_pandas() for shard in shards])
    fits = rows.item_id.str[0].astype(int) == rows.user_id.astype(int) % TASTES
    return rows.assign(fits=fits, untouched=rows.item_id.str.endswith(f"launch{PERIODS}"))


def untaught(recommender):
    return replace(recommender, ranker=replace(recommender.ranker, untouched=np.empty(0)))


def test_an_untouched_item_is_listed_for_the_users_whose_taste_it_fits(launches):
    _, recommender, data = launches
    before, after = lists(untaught(recommender), data), lists(recommender, data)
    assert before.untouched.sum() < 0.2 * USERS
    assert after.untouched.sum() > 0.9 * USERS
    assert after.fits[after.untouched].all()
    others = after.merge(before, on=["user_id", "item_id"]).query("not untouched_x")
    assert (others.score_x == others.score_y).all()


def test_a_request_lists_untouched_items_as_the_night_does(launches, tmp_path):
    _, recommender, data = launches
    settings = SETTINGS.model_copy(update={"new_ranks": (2, 4)})
    save_snapshot(tmp_path, recommender, sources := recommender.sources(data, settings), settings, 0)
    save_lists(tmp_path, sources, settings, np.empty((0, 5), int))
    nightly = lists(recommender, data, new_ranks=(2, 4)).groupby("user_id").item_id.agg(list).head(12)
    answers = ServedRecommender(tmp_path).predict(pd.DataFrame({"user_id": nightly.index}))
    assert answers.item_ids.tolist() == nightly.tolist()


def test_accuracy_on_new_items_is_reported(launches):
    tables, metrics = review(launches[0])
    table = tables["new_items"].set_index(["items", "ranking"])
    assert table.ndcg["all", "ranker"] == pytest.approx(metrics["ndcg"])
    assert table.recall["untouched", "ranker"] == 0
    assert table.recall["untouched", "ranker_with_untouched"] == metrics["untouched_items_recall"] > 0.9
    assert metrics["untouched_items_users"] < metrics["validation_users"]
    assert metrics["untouched_items_learned"]


def test_what_loses_on_the_latest_window_is_not_learned(history_of):
    decision, recommender, _ = trained(history_of, latest_launches_sell=False)
    assert decision.winner.with_untouched.ndcg.mean() < decision.winner.quality.ndcg.mean()
    assert not len(recommender.ranker.untouched)


def test_a_window_has_its_own_launches_and_the_unsold_stock_but_no_later_launch(launches):
    training = Training(launches[2], SETTINGS, 0, BUDGET)
    names = {name[2:] for name in training.data.item_ids[training.windows[1].untouched] if "launch" in name}
    assert names == {f"launch{PERIODS - 2}", f"launch{PERIODS}"}


@pytest.mark.parametrize("has_ranker", [True, False])
def test_a_reserved_rank_goes_to_a_new_item_of_the_users_taste(launches, has_ranker):
    _, recommender, data = launches
    recommender = untaught(recommender) if has_ranker else replace(recommender, ranker=None)
    launched = [name for name in data.item_ids if name.endswith(f"launch{PERIODS}")]
    recent = data.item_ids[recommender.sources(data, SETTINGS).history.is_new]
    rows = lists(recommender, data, new_ranks=(2,), blocked=tuple(set(recent) - set(launched)))
    first = rows[rows.untouched].groupby("user_id").first()
    assert len(first) == USERS
    assert (first["rank"] <= 2).all()
    assert first.fits.all()
    assert set(first.reason) == {"new or undiscovered, and like what you chose before"}
