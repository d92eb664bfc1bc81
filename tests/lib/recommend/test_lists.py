"""Every user gets a valid list with true reasons, however odd the data."""

import re

import numpy as np
import pandas as pd
import pytest

from nightmill.lib.core.errors import UserError
from nightmill.lib.recommend.budget import Budget
from nightmill.lib.recommend.data.reading import build_dataset
from nightmill.lib.recommend.evaluation.selection import decide
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.recommender import Recommender
from nightmill.lib.recommend.related.similar import similar_items
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.tables import Tables
from nightmill.lib.recommend.training import Training

BUDGET = Budget(windows=2, window_users=500, trials=1, tower_steps=5, ranker_steps=100, depth=20, sweeps=5)


def trained(history, settings):
    settings = settings.model_copy(update={"repeats": history.target.repeats, "like_at": history.target.like_at})
    training, params, ranker = Training(history.data, settings, 0, BUDGET), SourceHyperparameters(), None
    if training.windows:
        winner = decide(training, params, None).winner
        params, ranker = (
            winner.params,
            training.fit_ranker(winner.examples) if winner.params.rank_by == "ranker" else None,
        )
    return Recommender(history.target, params, training.fit(history, params), BUDGET.depth, ranker)


def listed(recommender, history, settings):
    sources = recommender.sources(history.data, settings)
    tables = Tables(sources, None)
    assert tables.popular_items(3).num_rows or not sources.eligible.allowed.any()
    assert np.isfinite(similar_items(history, sources.neighbours.vectors, sources.eligible.allowed, 3)[1]).all()
    rows = pd.concat([tables.recommendations(block).to_pandas() for block in recommender.recommend(sources, settings)])
    assert np.isfinite(rows.score).all()
    assert not rows.duplicated(["user_id", "item_id"]).any()
    assert (rows["rank"] == rows.groupby("user_id").cumcount() + 1).all()
    return rows


def lists_of(history_of, n=3, **tables):
    settings = {"n": n, "repeats": False}
    history, settings = history_of(settings=settings, **tables), RecommendSettings(**settings)
    return listed(trained(history, settings), history, settings).groupby("user_id").item_id.agg(list).to_dict()


def test_one_event(history_of):
    event = {"user_id": ["a"], "item_id": ["x"], "day": [0]}
    assert lists_of(history_of, events=event) == {}
    assert lists_of(history_of, events=event, items={"item_id": ["x", "y"]}) == {"a": ["y"]}


def test_five_items_and_a_user_who_has_seen_them_all(history_of):
    events = {"user_id": list("aaaaabbc"), "item_id": list("vwxyzvwv"), "day": range(8)}
    lists = lists_of(history_of, n=10, events=events)
    assert {user: sorted(items) for user, items in lists.items()} == {"b": list("xyz"), "c": list("wxyz")}
    assert lists["c"][0] == "w"


def test_only_guests_and_a_known_user_without_events(history_of):
    events = {"user_id": [None] * 3, "item_id": list("xyy"), "day": range(3)}
    assert lists_of(history_of, events=events) == {}
    assert lists_of(history_of, events=events, users={"user_id": ["a"]}) == {"a": ["y", "x"]}


def test_nothing_but_low_ratings_and_returns(history_of):
    events = {"user_id": ["a"], "item_id": ["x"], "day": [0], "quantity": [-1]}
    ratings = {"user_id": list("bb"), "item_id": list("yz"), "rating": [1, 2], "day": 1}
    history = history_of(events=events, ratings=ratings, settings={"like_at": 4})
    rows = listed(trained(history, RecommendSettings()), history, RecommendSettings())
    assert set(zip(rows.user_id, rows.item_id, strict=True)) == {("a", "y"), ("a", "z"), ("b", "x")}
    assert set(rows.reason) == {"among your highest predicted ratings"}


def test_a_bot_with_100_000_events_takes_over_no_list(history_of, shop):
    random = np.random.default_rng(0)
    times = shop.events.time.to_numpy()[random.integers(len(shop.events), size=100_000)]
    bot = pd.DataFrame({"user_id": "bot", "item_id": random.choice(["spam", "junk"], 100_000), "time": times})
    lists = lists_of(history_of, n=5, events=pd.concat([shop.events, bot]))
    assert {len(items) for items in lists.values()} == {5}
    assert np.mean(["spam" in items for items in lists.values()]) < 0.05


@pytest.fixture(scope="module")
def shop_lists(history_of, shop):
    items = shop.items.assign(categories=shop.items.categories.str.split("|"), title=shop.items.item_id)
    history = history_of(events=shop.events, items=items, users=shop.users, settings={"repeats": False})
    recommender = trained(history, RecommendSettings())
    return lambda **rules: listed(recommender, history, RecommendSettings(**rules)).merge(items, on="item_id")


def test_lists_are_full_unseen_available_and_to_the_users_taste(shop_lists, shop):
    rows = shop_lists(n=5)
    assert rows.user_id.value_counts().reindex(shop.users.user_id).eq(5).all()
    assert rows.available.all()
    assert rows.merge(shop.events, on=["user_id", "item_id"]).empty
    assert (rows.item_id.map(shop.item_tastes) == rows.user_id.map(shop.user_tastes)).mean() > 0.4


def test_reasons_are_true(shop_lists, shop):
    bought = shop.events.groupby(["user_id", "item_id"]).quantity.sum()
    homes, checked = shop.users.set_index("user_id").country, 0
    for row in shop_lists().itertuples():
        if named := re.search(r"P\d+", row.reason):
            assert "bought" in row.reason
            assert bought[row.user_id, named[0]] > 0
            checked += 1
        elif row.reason.startswith("popular in "):
            assert row.reason.removeprefix("popular in ") in [homes[row.user_id], *row.categories]
    assert checked > 1000


def test_blocked_items_and_the_cap_per_category_need_no_training(shop_lists):
    favourites = list(shop_lists(n=5).item_id.value_counts().index[:3])
    rows = shop_lists(n=5, blocked=favourites, max_per_category=2)
    assert not rows.item_id.isin(favourites).any()
    assert rows.explode("categories").groupby(["user_id", "categories"]).size().max() == 2
    assert rows.groupby("user_id").size().eq(5).all()


def test_reserved_ranks_go_to_the_best_promoted_items_within_the_other_rules(shop_lists, shop):
    plain = shop_lists(n=5)
    rare = plain.item_id.value_counts().reindex(shop.items.item_id[shop.items.available], fill_value=0).nsmallest(9)
    blocked, *promoted = rare.index
    sold_out = shop.items.item_id[~shop.items.available].iloc[0]
    rules = {"promoted": [*promoted, blocked, sold_out], "promoted_ranks": [2, 4], "blocked": [blocked]}
    rows = shop_lists(n=5, max_per_category=2, **rules)
    assert rows.groupby("user_id").size().eq(5).all()
    assert not rows.item_id.isin([blocked, sold_out]).any()
    assert rows.merge(shop.events, on=["user_id", "item_id"]).empty
    assert rows.explode("categories").groupby(["user_id", "categories"]).size().max() == 2
    assert ((rows.reason == "promoted") == rows.item_id.isin(promoted)).all()
    own = rows[rows.item_id.isin(promoted)].sort_values("rank").groupby("user_id")
    assert (own["rank"].nth(0) <= 2).sum() == (own["rank"].nth(1) <= 4).sum() == len(shop.users)
    assert own.score.is_monotonic_decreasing.all()
    assert own.item_id.first().nunique() > 2


def test_a_promoted_item_keeps_a_higher_place_that_it_earns(shop_lists):
    plain = shop_lists(n=5)
    favourite = plain.item_id[plain["rank"] == 1].mode()[0]
    before, after = (
        rows[rows.item_id == favourite].set_index("user_id")["rank"]
        for rows in (plain, shop_lists(n=5, promoted=favourite, promoted_ranks=[3]))
    )
    assert (after == before.reindex(after.index, fill_value=3).clip(upper=3)).all()


@pytest.mark.parametrize(("ranks", "said"), [([6], "only n = 5 places"), ([1], "rank 1 twice")])
def test_reserved_ranks_that_do_not_fit_are_refused(ranks, said):
    with pytest.raises(ValueError, match=said):
        RecommendSettings(n=5, promoted=["x"], new_ranks=ranks)


@pytest.mark.parametrize("whole_catalogue", [False, True])
def test_an_item_that_is_not_on_sale_is_in_no_table(history_of, shop, whole_catalogue):
    history, settings = history_of(events=shop.events, items=shop.items), RecommendSettings()
    items = shop.items.assign(available=True).set_index("item_id")
    unlisted, sold_out = shop.events.item_id.value_counts().index[:2]
    items.loc[sold_out, "available"] = False
    tables = {"events": shop.events, "items": items.drop(unlisted).reset_index()}
    data = build_dataset(tables, {}, None, whole_catalogue=whole_catalogue)
    params = SourceHyperparameters()
    recommender = Recommender(
        history.target, params, Training(history.data, settings, 0, BUDGET).fit(history, params), 20
    )
    sources = recommender.sources(data, settings)
    made, shard = Tables(sources, None), next(recommender.recommend(sources, settings))
    for offered in (
        made.recommendations(shard)["item_id"],
        made.candidates(shard)["item_id"],
        made.popular_items(150)["item_id"],
    ):
        assert {unlisted, sold_out} & set(offered.to_pylist()) == (set() if whole_catalogue else {unlisted})


@pytest.mark.parametrize(("ids", "said"), [(["SKU-1"], "has ids such as 'xxx-9'"), ([], "is empty")])
def test_a_whole_catalogue_that_has_nothing_of_the_log_is_refused(shop, ids, said):
    with pytest.raises(UserError, match=said):
        build_dataset({"events": shop.events, "items": pd.DataFrame({"item_id": ids})}, {}, None, whole_catalogue=True)
