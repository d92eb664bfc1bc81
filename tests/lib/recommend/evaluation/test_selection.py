from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.now import day_of
from nightmill.lib.recommend.budget import Budget
from nightmill.lib.recommend.data.history import Target
from nightmill.lib.recommend.data.reading import build_dataset
from nightmill.lib.recommend.data.windows import cut
from nightmill.lib.recommend.evaluation import review
from nightmill.lib.recommend.evaluation.selection import Backtest, decide
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.ranking.lists import assemble
from nightmill.lib.recommend.ranking.ranker import FINALISTS, standardised
from nightmill.lib.recommend.ranking.ranker_training import NETWORKS, forward
from nightmill.lib.recommend.ranking.retrieval import build_sources
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.training import Training

BUDGET = replace(Budget.for_rows(1000), ranker_steps=200, windows=4)
DEFAULTS = SourceHyperparameters()
CRIPPLED = SourceHyperparameters({"als": {"regularisation": 0.1, "confidence": 1, "factors": 1}}, "als")


def training_of(shop, budget=BUDGET, models=("als", "ease"), **settings):
    data = build_dataset({"events": shop.events, "items": shop.items}, {}, None)
    return Training(data, RecommendSettings(models=models, repeats=True, **settings), 0, budget)


@pytest.fixture(scope="module")
def decision(shop):
    return decide(training_of(shop), DEFAULTS, None)


@pytest.fixture(scope="module")
def ranker(shop, decision):
    return training_of(shop).fit_ranker(decision.winner.examples)


def test_the_ranker_beats_every_source_and_is_chosen(decision):
    means = {name: quality.ndcg.mean() for name, quality in decision.winner.rankings.items()}
    assert decision.winner.params.rank_by == "ranker"
    assert means.pop("ranker") > max(means.values()) > 2 * means["trending"]


def test_the_saved_ranker_scores_as_the_trained_networks_do(decision, ranker):
    columns = decision.winner.backtest.columns
    inputs = standardised(np.column_stack([columns[name] for name in ranker.names]), ranker.mean, ranker.spread)
    weights = [torch.tensor(weight) for weight in list(ranker.to_arrays().values())[3:-1]]
    expected = forward(weights, torch.tensor(inputs).float().expand(NETWORKS, -1, -1)).mean(0)[:, 0]
    few_each = np.array([0, 0, *range(7, len(expected), FINALISTS), len(expected)])
    assert ranker.score(columns, few_each) == pytest.approx(expected.numpy(), abs=1e-3)

    pairs = decision.winner.backtest.candidates.pairs
    assert np.diff(pairs.starts).mean() > 2 * FINALISTS
    lists = [
        assemble(decision.winner.backtest.sources, pairs, scores, 10).items
        for scores in (ranker.score(columns, pairs.starts), expected.numpy())
    ]
    assert np.mean(lists[0] == lists[1]) > 0.99


def test_without_an_earlier_window_the_best_source_is_used(shop):
    winner = decide(training_of(shop, replace(BUDGET, windows=1)), DEFAULTS, None).winner
    assert "ranker" not in winner.rankings
    assert winner.quality.ndcg.mean() == max(quality.ndcg.mean() for quality in winner.rankings.values())


def test_the_hyperparameters_in_service_stay_unless_the_new_ones_are_better(shop):
    training, good = training_of(shop, rank_by="als"), DEFAULTS.ranked_by("als")
    twin = DEFAULTS.with_values({"als": {"regularisation": 30.001}})
    for tuned, in_service in ((good, CRIPPLED), (CRIPPLED, good), (twin, good)):
        assert decide(training, tuned, in_service).winner.params == good


def test_ranking_by_a_source_that_the_data_cannot_feed_is_refused(shop):
    with pytest.raises(ConfigError, match="rank_by is 'cf'"):
        decide(training_of(shop, models=("cf",), rank_by="cf"), DEFAULTS, None)


def test_intervals_are_those_of_the_standard_error(decision):
    ndcg, row = decision.winner.quality.ndcg, review.leaderboard(decision.winner.rankings).loc["ranker"]
    assert row.ndcg == pytest.approx(ndcg.mean())
    assert row.ndcg_high - row.ndcg_low == pytest.approx(2 * 1.96 * ndcg.std() / np.sqrt(len(ndcg)), rel=0.2)
    assert row.coverage_low <= row.coverage <= row.coverage_high
    groups = review.by_activity({"one": decision.winner.quality}, decision.winner.backtest.window)
    assert np.average(groups.ndcg, weights=groups.users) == pytest.approx(ndcg.mean())


def test_recall_by_source_agrees_with_sets(decision):
    backtest = decision.winner.backtest
    pairs, relevant = backtest.candidates.pairs, backtest.window.relevant
    found = {
        name: set(zip(pairs.rows[ranks >= 0].tolist(), pairs.items[ranks >= 0].tolist(), strict=True))
        for name, ranks in backtest.candidates.ranks.items()
    }
    als = found.pop("als")
    liked = pd.DataFrame(dict(zip(("user", "item"), relevant.nonzero(), strict=True)))
    for column, retrieved in {"recall": als, "recall_alone": als.difference(*found.values())}.items():
        hits = pd.Series([pair in retrieved for pair in zip(liked.user, liked.item, strict=True)])
        assert review.source_recall(backtest)[column]["als"] == pytest.approx(hits.groupby(liked.user).mean().mean())


def test_rows_after_the_cut_change_no_feature_and_no_list(shop, ranker):
    moment = shop.events.time.max() - pd.Timedelta(days=30)
    settings = RecommendSettings()

    def scrambled(rows):
        later = rows[rows.time >= moment]
        later = later.assign(item_id=later.item_id.to_numpy()[::-1])
        strange = later.assign(user_id="new " + later.user_id, item_id="new " + later.item_id)
        extremes = {"rating": 99.0} if "rating" in rows else {"price": 1e6, "country": "Atlantis", "quantity": -5}
        return pd.concat([rows[rows.time < moment], later.assign(**extremes), strange.head(500)])

    def at_the_cut(events, ratings):
        data = build_dataset({"events": events, "ratings": ratings, "items": shop.items, "users": shop.users}, {}, None)
        window = cut(data, Target(14, repeats=True, like_at=3.5), day_of(moment), np.inf, 5000, 0)
        history = window.history
        models = Training(data, settings, 0, BUDGET).fit(history, DEFAULTS)
        sources = build_sources(history, models, DEFAULTS, settings, history.data.available)
        return Backtest(replace(window, users=np.arange(history.users)), sources, 50)

    real, changed = at_the_cut(shop.events, shop.ratings), at_the_cut(scrambled(shop.events), scrambled(shop.ratings))
    assert len(real.sources.by_name) == 11
    assert (real.candidates.pairs.items == changed.candidates.pairs.items).all()
    for name, column in real.columns.items():
        assert (column == changed.columns[name]).all(), name
    starts = real.candidates.pairs.starts
    assert (ranker.score(real.columns, starts) == ranker.score(changed.columns, starts)).all()
