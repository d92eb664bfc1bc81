"""Candidate sources that plug-ins add."""

import subprocess
import sys
from dataclasses import replace

import cloudpickle
import numpy as np
import pytest
from pydantic import ValidationError
from scipy import sparse

from nightmill.configs.example_plugin import SAME_PRICE
from nightmill.lib.recommend.budget import Budget
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.data.reading import build_dataset
from nightmill.lib.recommend.evaluation.review import review
from nightmill.lib.recommend.evaluation.selection import decide
from nightmill.lib.recommend.evaluation.tuning import tune
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.recommender import Recommender
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.sources import BUILT_IN
from nightmill.lib.recommend.tables import Tables
from nightmill.lib.recommend.training import Training
from nightmill.plugin import CandidateSourceSpec, Tunable, UserError

BUDGET = Budget(windows=3, window_users=200, trials=3, tower_steps=1, ranker_steps=100, depth=20, sweeps=1)
EVENTS = {"user_id": list("abc"), "item_id": list("xyz"), "day": range(3)}


def settings_with(*specs, **settings):
    return RecommendSettings.model_validate({"models": [], **settings}, context={"specs": specs})


def candidates(recommender, data, settings):
    sources = recommender.sources(data, settings)
    return [
        row
        for shard in recommender.recommend(sources, settings)
        for row in Tables(sources, None).candidates(shard).to_pylist()
    ]


def untrained(history, rank_by="trending", depth=10):
    return Recommender(history.target, SourceHyperparameters(rank_by=rank_by), {}, depth)


def own_items(context):
    history = context.history
    return history.taste(context.params["memory"]), sparse.eye_array(history.items)


OWN_ITEMS = CandidateSourceSpec("own_items", own_items, "again", hyperparameters={"memory": Tunable(0.1, 0.01, 99)})


@pytest.fixture(scope="module")
def training(shop):
    data = build_dataset({"events": shop.events}, {}, None)
    return Training(
        data, settings_with(SAME_PRICE, OWN_ITEMS, repeats=True, sources=["same_price", "own_items"]), 0, BUDGET
    )


@pytest.fixture(scope="module")
def decision(training):
    return decide(training, SourceHyperparameters(), None)


@pytest.fixture(scope="module")
def recommender(training, decision):
    params, ranker = decision.winner.params.ranked_by("ranker"), training.fit_ranker(decision.winner.examples)
    return Recommender(
        training.target, params, training.fit(History(training.data, training.target), params), 20, ranker
    )


def test_a_source_is_on_by_default_and_can_be_named():
    assert settings_with(SAME_PRICE).params(False)["sources"] == [*BUILT_IN, "same_price"]
    assert not settings_with(SAME_PRICE, sources=["als"]).retrieves("same_price")
    assert settings_with(SAME_PRICE, sources=["same_price"], rank_by="same_price").retrieves("same_price")


@pytest.mark.parametrize(
    ("name", "settings", "said"),
    [
        ("same_price", {"sources": ["same_prize"]}, "did you mean 'same_price'"),
        ("same_price", {"rank_by": "same_prize"}, "did you mean 'same_price'"),
        ("same_price", {"rank_by": "same_price", "sources": ["als"]}, "`sources` leaves out"),
        *((name, {}, "needs a name that is not taken") for name in ("als", "ranker", "towers", "a/b")),
    ],
)
def test_a_wrong_name_is_refused(name, settings, said):
    with pytest.raises(ValidationError, match=said):
        settings_with(replace(SAME_PRICE, name=name), **settings)


def test_a_source_feeds_the_ranker_and_has_its_recall_reported(decision, recommender):
    assert {"same_price_rank", "same_price_score"} < set(recommender.ranker.names)
    metrics = review(decision)[1]
    assert min(metrics["source_recall_same_price"], metrics["ndcg_same_price"]) > 0


def test_a_worker_needs_no_module_of_a_plugin(training, recommender):
    sent = []

    def remote(work, partitions):
        for partition in partitions:
            sent.append(cloudpickle.dumps((work, partition)))
            yield work(partition)

    tuned = {name: (best, trials) for name, best, trials in tune(training, SourceHyperparameters(), remote)}
    list(recommender.recommend(recommender.sources(training.data, training.settings), training.settings, remote))
    best, trials = tuned["own_items"]
    assert len({ndcg for _, ndcg in trials}) == BUDGET.trials
    assert best in [values for values, _ in trials[1:]]
    assert len(sent) == 1 + 4
    assert not any(module.encode() in data for data in sent for module in (__name__, "example_plugin"))


@pytest.mark.parametrize("plugins", [[], [SAME_PRICE, OWN_ITEMS, replace(SAME_PRICE, name="added", fit=lambda _: 1)]])
def test_a_model_goes_on_refreshing_when_sources_are_added_or_removed(training, recommender, plugins):
    loaded = Recommender.from_arrays(recommender.to_arrays(), recommender.ranker)
    rows = candidates(loaded, training.data, settings_with(*plugins))
    found = {name for row in rows for name in row["sources"]}
    assert np.isfinite([row["score"] for row in rows]).all()
    assert ("same_price" in found, "next" in found, "added" in found) == (bool(plugins), True, False)


def test_70_sources_with_70_000_places_keep_their_names(history_of):
    def offers(item):
        return lambda context: (np.ones((3, 1)), sparse.csr_array(np.eye(3)[[item]]))

    specs = [CandidateSourceSpec(f"s{number}", offers(number % 3), "chosen") for number in range(70)]
    history, settings = history_of(events=EVENTS), settings_with(*specs, sources=[spec.name for spec in specs])
    rows = candidates(untrained(history, depth=1000), history.data, settings)
    assert len(rows) == 6
    for row in rows:
        assert row["sources"] == [f"s{number}" for number in range("xyz".index(row["item_id"]), 70, 3)]


def test_same_price_offers_the_price_band_that_the_user_chose_from_and_needs_prices(history_of):
    guests = {"user_id": [None] * 4 + ["a"], "item_id": ["pen", "ink", "desk", "sofa", "desk"], "day": 0}
    settings = settings_with(SAME_PRICE, sources=["same_price"])
    for events, expected in ((guests | {"price": [2, 2, 900, 900, 900]}, ["sofa"]), (guests, [])):
        history = history_of(events=events)
        rows = candidates(untrained(history), history.data, settings)
        assert [row["item_id"] for row in rows if row["sources"] == ["same_price"]] == expected


def test_factors_of_the_wrong_shape_are_refused(history_of):
    history, spec = (
        history_of(events=EVENTS),
        CandidateSourceSpec("bad", lambda _: (np.ones((3, 2)), np.ones((3, 2))), ""),
    )
    with pytest.raises(UserError, match=r"bad gave factors of shapes .*, not \(\(3, 2\), \(2, 3\)\)"):
        untrained(history).sources(history.data, settings_with(spec))


def test_a_model_that_would_need_pickle_is_refused(history_of):
    with pytest.raises(UserError, match="Cannot save models/bad: a csr_array"):
        replace(untrained(history_of(events=EVENTS)), models={"bad": sparse.csr_array((2, 2))}).to_arrays()


def test_reading_a_plugin_and_the_settings_loads_no_model_library():
    code = (
        "import sys, nightmill.configs.example_plugin, nightmill.lib.recommend.settings as recommend;"
        "recommend.RecommendSettings().params(False);"
        "print(*{'pandas', 'scipy', 'torch', 'numba', 'sklearn'} & set(sys.modules), end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == ""
