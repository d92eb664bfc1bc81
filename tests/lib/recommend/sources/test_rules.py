"""The three textbook rules and the counted sources, against lists worked out with pandas."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.ranking.candidates import gather
from nightmill.lib.recommend.ranking.retrieval import build_sources
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.sources import ease
from nightmill.lib.recommend.sources.spec import FitContext
from nightmill.lib.recommend.training import Training


@pytest.fixture(scope="module")
def bought(shop):
    return shop.events[shop.events.quantity > 0]


@pytest.fixture(scope="module")
def sources(history_of, shop, bought):
    history = history_of(events=bought, items=shop.items, users=shop.users, settings={"repeats": False})
    models = Training(history.data, RecommendSettings(models=("als",)), 0).fit(history, SourceHyperparameters())
    return build_sources(history, models, SourceHyperparameters(), RecommendSettings(), np.ones(history.items, bool))


def retrieved(sources, name, user):
    data = sources.history.data
    found = gather(sources, np.flatnonzero(data.user_ids == user), 50)
    return set(data.item_ids[found.pairs.items[~np.isnan(found.ranks[name])]])


def test_similar_is_the_ten_nearest_of_the_last_ten(sources, bought):
    ids, checked = sources.history.data.item_ids, 0
    nearest = {item: set(ids[row[:10]]) for item, row in zip(ids, sources.neighbours.items, strict=True)}
    for user, rows in bought.groupby("user_id"):
        latest = rows.groupby("item_id").time.max().sort_values(ascending=False)
        if len(latest) > 10 and latest.iloc[9] - latest.iloc[10] > np.timedelta64(1, "D") and checked < 20:
            expected = set().union(*(nearest[item] for item in latest.index[:10])) - set(latest.index)
            assert retrieved(sources, "similar", user) == expected
            checked += 1
    assert checked == 20


def test_neighbours_share_the_planted_department(sources, shop):
    departments = shop.item_tastes[sources.history.data.item_ids].to_numpy()
    sold = sources.neighbours.items[:, 0] >= 0
    assert (departments[sources.neighbours.items[sold, :3]] == departments[sold, None]).mean() > 0.6


def test_category_and_country_rules(history_of):
    # Item n of each of four categories has 30 - n guests, all from the category's own country.
    catalogue = [(f"{category}{n}", category, n) for category in "abcd" for n in range(25)]
    guests = [(None, item, category) for item, category, n in catalogue for _ in range(30 - n)]
    own = [("u", item, "d") for item in ("a0", "a20", "a21", "b20", "b21", "c20", "c21", "d1")]
    user, item, country = zip(*guests, *own, strict=True)
    history = history_of(
        events={"user_id": user, "item_id": item, "country": country, "day": 0},
        items={"item_id": [row[0] for row in catalogue], "categories": [[row[1]] for row in catalogue]},
    )
    sources = build_sources(history, {}, SourceHyperparameters(), RecommendSettings(), history.data.available)
    assert retrieved(sources, "category", "u") == {f"{c}{n}" for c in "abc" for n in range(10)} - {"a0"}
    assert retrieved(sources, "country", "u") == {f"d{n}" for n in range(20)} - {"d1"}


def test_next_finds_what_follows(history_of):
    rows = [(f"u{n}", item, day) for n in range(9) for day, item in enumerate(["part 1", "part 2"])]
    user, item, day = zip(*rows, ("starts", "part 1", 2), ("ends", "part 2", 2), strict=True)
    history = history_of(events={"user_id": user, "item_id": item, "day": day})
    sources = build_sources(history, {}, SourceHyperparameters(), RecommendSettings(), history.data.available)
    assert retrieved(sources, "next", "starts") == {"part 2"}
    assert retrieved(sources, "next", "ends") == set()


def test_ease_is_a_ridge_regression_of_each_item_on_the_others(history_of):
    users, items = np.nonzero(np.random.default_rng(0).random((80, 8)) < 0.4)
    history = history_of(events={"user_id": users.astype(str), "item_id": items.astype(str), "day": 0})
    model = ease.fit(FitContext(history, {"half_life": 4, "regularisation": 5}, 0, 0, "item"))
    weights, taste = sparse.csr_array(tuple(model.values()), (8, 8)).toarray(), history.taste(1).toarray()
    expected = Ridge(5, fit_intercept=False).fit(taste[:, 1:], taste[:, 0]).coef_
    assert weights[:, 0] == pytest.approx([0, *expected], abs=1e-4)
