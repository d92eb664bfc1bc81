import numpy as np
import pandas as pd
import pytest

from nightmill.lib.core.now import day_of
from nightmill.lib.recommend.data.reading import build_dataset


def liked(history):
    data = history.data
    return set(zip(data.user_ids[history.likes.user], data.item_ids[history.likes.item], strict=True))


def popularity(history):
    return dict(zip(history.data.item_ids, history.popularity(np.inf), strict=True))


def test_an_item_that_all_went_back_is_no_like(history_of):
    events = {"user_id": "a", "item_id": list("xxyy"), "day": [0, 1, 0, 1], "quantity": [2, -2, 2, -1]}
    assert liked(history_of(events=events)) == {("a", "y")}


def test_neither_a_discount_nor_an_unpaid_order_undoes_a_like(history_of):
    events = {"user_id": "a", "item_id": list("xxyyzz"), "day": range(6), "order_id": list("112344")}
    types = ["purchase", "purchase", "purchase", "Order Cancelled", "purchase", "Order Cancelled"]
    history = history_of(events={**events, "type": types, "price": [9, -1, 9, 9, 9, 9]})
    assert liked(history) == {("a", "x"), ("a", "y")}
    assert len(history.likes) == 2


def test_a_row_after_now_is_taken_but_is_not_recent(shop):
    now = shop.events.time.max()
    stray = shop.events[:1].assign(user_id="early bird", time=now + pd.Timedelta(days=25))
    data = build_dataset({"events": pd.concat([shop.events, stray])}, {}, now)
    assert data.now == data.rows.day[-1] == day_of(now)
    assert data.user_ids[data.rows.user[0]] == "early bird"


def test_the_latest_rating_decides(history_of):
    ratings = {"user_id": "a", "item_id": list("xxyy"), "day": [0, 1, 0, 1], "rating": [5, 1, 1, 5]}
    history = history_of(ratings=ratings)
    assert liked(history) == {("a", "y")}
    assert list(history.ratings.rating) == [1, 5]


@pytest.mark.parametrize(("scale", "like_at"), [([0, 1], 1), ([1, 2, 3, 4, 5], 3.5), (range(11), 7), ([-1, 1], 1)])
def test_like_at_follows_the_scale(history_of, scale, like_at):
    ratings = {"user_id": "a", "item_id": [f"i{value}" for value in scale], "rating": list(scale)}
    assert history_of(ratings=ratings).target.like_at == like_at


def test_repeats_are_decided_from_the_data(history_of):
    assert history_of(events={"user_id": "a", "item_id": list("xyxy"), "day": range(4)}).target.repeats
    assert not history_of(events={"user_id": "a", "item_id": list("wxyz"), "day": range(4)}).target.repeats
    assert not history_of(events={"user_id": "a", "item_id": list("xxyy"), "day": [0, 0.1, 1, 1.1]}).target.repeats


def test_event_types_have_weights(history_of):
    events = {"user_id": list("abc"), "item_id": list("xyz"), "day": 0, "type": ["Purchase", "Page-View", "share link"]}
    history = history_of(events=events, settings={"weights": {"Share_Link": 0.8}})
    assert popularity(history) == pytest.approx({"x": 0.5, "y": 0.1, "z": 0.4})


def test_guests_count_toward_popularity(history_of):
    history = history_of(events={"user_id": ["a", None, None, None], "item_id": list("xyyy"), "day": range(4)})
    assert popularity(history) == {"x": 0.25, "y": 0.75}
    assert history.item_votes(np.inf)[0].tolist() == [1, 0]


def test_popularity_halves_with_each_half_life(history_of):
    history = history_of(events={"user_id": list("ab"), "item_id": list("xy"), "day": [0, 10]})
    assert history.popularity(10) == pytest.approx([1 / 3, 2 / 3])
