"""Reasons and checks stay right where the data is thin, or has changed since training."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nightmill.lib.recommend.evaluation.checks import same_list_rules
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.kernels.scorers import VectorScorer
from nightmill.lib.recommend.recommender import Recommender
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.sources.user_sides import USER_SIDES
from nightmill.lib.recommend.tables import Tables

EVENTS = {"user_id": list("abc"), "item_id": list("xyz"), "day": [0, 300, 300]}


def untrained(history, rank_by="trending"):
    return Recommender(history.target, SourceHyperparameters(rank_by=rank_by), {}, 10)


def reasons(history, *names, **extra_sources):
    recommender, settings = untrained(history), RecommendSettings(sources=names)
    sources = recommender.sources(history.data, settings)
    sources = replace(
        sources, by_name=sources.by_name | extra_sources, depths=sources.depths | dict.fromkeys(extra_sources)
    )
    blocks = [Tables(sources, None).recommendations(block) for block in recommender.recommend(sources, settings)]
    return pd.concat([block.to_pandas() for block in blocks]).set_index(["user_id", "item_id"]).reason


def test_ratings_that_are_all_0_are_no_likes(history_of):
    assert not len(history_of(ratings={**EVENTS, "rating": 0}).likes)


def test_first_ratings_that_arrive_after_training_are_judged_by_their_scale(history_of):
    later = history_of(events=EVENTS, ratings={"user_id": list("ab"), "item_id": "z", "rating": [1, 5], "day": 301})
    history = untrained(history_of(events=EVENTS)).sources(later.data, RecommendSettings()).of_users(range(3)).history
    assert history.target.like_at == 3.5
    assert history.activity.tolist() == [1, 2, 1]


def test_an_item_that_nobody_took_lately_is_not_popular_right_now(history_of):
    assert reasons(history_of(events=EVENTS), "trending")["b"].to_dict() == {
        "z": "popular right now",
        "x": "was popular earlier",
    }


def test_one_basket_claims_no_order(history_of):
    history = history_of(events={"user_id": list("aab"), "item_id": list("xyx"), "day": 0})
    assert reasons(history, "next")["b", "y"].startswith("chosen with or after x")


def test_only_a_user_with_a_profile_is_like_other_people(history_of, monkeypatch):
    history = history_of(events=EVENTS, users={"user_id": ["blank", "known"], "job": [None, "cook"]})
    monkeypatch.delitem(USER_SIDES, "two_tower")
    found = reasons(history, two_tower=VectorScorer(np.ones((5, 2)), np.ones((3, 2))))
    assert found["known", "y"] == "chosen by people like you"
    assert found["blank", "y"] == "popular right now"


@pytest.mark.parametrize(("rank_by", "said"), [("als", True), ("next", False), ("trending", False)])
def test_a_missing_source_falls_back_to_popularity_and_says_so(history_of, rank_by, said):
    history = history_of(events=EVENTS)
    recommender = untrained(history, rank_by)
    assert any(recommender.fallback(recommender.sources(history.data, RecommendSettings()))) == said


def test_blocking_items_or_a_cap_explains_less_coverage_but_selling_out_does_not():
    before = {"list_length": 10, "available_items": 400, "eligible_items": 400}
    assert same_list_rules(before, before | {"available_items": 300, "eligible_items": 300, "category_cap": 0})
    for change in ({"eligible_items": 50}, {"category_cap": 1}, {"list_length": 1}):
        assert not same_list_rules(before, before | change)
