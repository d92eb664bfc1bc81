import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nightmill.lib.recommend.budget import Budget
from nightmill.lib.recommend.data.windows import latest_windows
from nightmill.lib.recommend.evaluation.selection import Backtest
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.ranking import shards
from nightmill.lib.recommend.ranking.ranker_training import fit_ranker
from nightmill.lib.recommend.ranking.retrieval import build_sources
from nightmill.lib.recommend.recommender import Recommender, fitting_sample
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.tables import Tables
from nightmill.lib.recommend.training import Training


def elsewhere(work, partitions):
    return (pickle.loads(pickle.dumps(work(pickle.loads(pickle.dumps(partition))))) for partition in partitions)


def test_shards_score_as_all_users_at_once_do(shop, history_of, monkeypatch):
    monkeypatch.setattr(shards, "BLOCK_USERS", 40)
    settings, budget = RecommendSettings(repeats=True, n=5), replace(Budget.for_rows(1000), tower_steps=5)
    whole = history_of(events=shop.events, users=shop.users, items=shop.items, settings={"repeats": True})
    (window,) = latest_windows(whole.data, whole.target, 1, 500, 0)
    recommender = Recommender(
        whole.target,
        SourceHyperparameters(),
        Training(whole.data, settings, 0, budget).fit(window.history, SourceHyperparameters()),
        20,
    )
    items_side, available = recommender.sources(window.history.data, settings), window.history.data.available
    sources = build_sources(window.history, recommender.models, recommender.params, settings, available)
    ranker = fit_ranker([Backtest(window, sources, 20).examples()], 20, 0)
    everyone = Backtest(replace(window, users=np.arange(sources.history.users)), sources, 20)

    ranked = list(replace(recommender, ranker=ranker).recommend(items_side, settings, elsewhere))
    assert len(ranked) == shards.FEWEST_SHARDS
    tables, data, pairs = Tables(sources, None), sources.history.data, everyone.candidates.pairs
    found = [row for shard in ranked for row in tables.candidates(shard).to_pylist()]
    assert [row["user_id"] for row in found] == data.user_ids[pairs.rows].tolist()
    assert [row["item_id"] for row in found] == data.item_ids[pairs.items].tolist()
    assert [row["score"] for row in found] == ranker.score(everyone.columns, pairs.starts).tolist()
    for name, ranks in everyone.candidates.ranks.items():
        assert [name in row["sources"] for row in found] == (ranks >= 0).tolist()
    for shard in ranked:
        assert (shard.pairs.items[shard.lists.pairs] == shard.lists.items).all()
        assert (shard.pairs.rows[shard.lists.pairs] == np.arange(len(shard.pairs.users))[:, None]).all()


def test_users_outside_the_sample_of_a_long_log_get_lists_from_their_own_rows(shop, history_of, monkeypatch):
    whole = history_of(events=shop.events)
    monkeypatch.setattr("nightmill.lib.recommend.recommender.MOST_FITTED_ROWS", len(shop.events) // 2)
    settings = RecommendSettings(repeats=False, n=5, models=["als"])
    recommender = Training(whole.data, settings, 0).fit_all_rows(SourceHyperparameters(rank_by="als"))
    sources = recommender.sources(whole.data, settings)
    rows = pd.concat(
        Tables(sources, None).recommendations(one).to_pandas() for one in recommender.recommend(sources, settings)
    )
    others = rows[~rows.user_id.isin(fitting_sample(whole.data, settings).user_ids)]
    assert others.user_id.nunique() == pytest.approx(whole.users / 2, abs=3)
    assert others.merge(shop.events, on=["user_id", "item_id"]).empty
    assert (others.item_id.map(shop.item_tastes) == others.user_id.map(shop.user_tastes)).mean() > 0.5


@pytest.mark.parametrize("users", [0, 1, 199, 200, 250_001])
def test_every_user_is_in_one_shard(users):
    parts = shards.split(users)
    assert [user for part in parts for user in part] == list(range(users))
    assert 0 < len(parts) <= 26


def test_a_user_without_candidates_is_not_in_the_tables_dictionary(history_of):
    history = history_of(events={"user_id": list("aab"), "item_id": list("xyx"), "day": range(3)})
    recommender, settings = (
        Recommender(history.target, SourceHyperparameters(), {}, 10),
        RecommendSettings(),
    )
    sources = recommender.sources(history.data, settings)
    (shard,) = recommender.recommend(sources, settings)
    users = Tables(sources, None).candidates(shard)["user_id"].chunk(0)
    assert users.to_pylist() == users.dictionary.to_pylist() == ["b"]
