import pandas as pd
import pytest

from nightmill.lib.simulate.clock import END
from nightmill.lib.simulate.shop import simulate_shop


@pytest.fixture(scope="module")
def shop():
    return simulate_shop(users=1500, items=400, days=120, seed=1)


def test_a_seed_gives_one_shop():
    first, again, other = (simulate_shop(users=50, items=30, days=20, seed=seed) for seed in (3, 3, 4))
    pd.testing.assert_frame_equal(first.events, again.events)
    pd.testing.assert_frame_equal(first.ratings, again.ratings)
    assert not first.events.equals(other.events)


@pytest.mark.parametrize("seed", range(10))
def test_the_smallest_shop_is_whole(seed):
    tiny = simulate_shop(users=1, items=8, days=7, seed=seed)
    assert set(tiny.events.item_id) <= set(tiny.items.item_id)


def test_tables_refer_to_each_other_and_stay_in_the_period(shop):
    assert set(shop.events.user_id.dropna()) == set(shop.users.user_id) >= set(shop.ratings.user_id)
    assert 0.01 < shop.events.user_id.isna().mean() < 0.2
    assert set(shop.ratings.rating) == {1, 2, 3, 4, 5}
    assert not shop.ratings.duplicated(["user_id", "item_id"]).any()
    assert not shop.events.duplicated(["order_id", "item_id"]).any()
    for table in (shop.events, shop.ratings):
        assert table.time.between(END - pd.Timedelta(days=120), END, inclusive="left").all()
        assert not (table.time < table.item_id.map(shop.launches.to_dict())).any()


def test_taste_drives_purchases_and_ratings(shop):
    def own(rows):
        return rows.user_id.map(shop.user_tastes) == rows.item_id.map(shop.item_tastes)

    assert own(shop.events.dropna()).mean() > 0.6
    liked = shop.ratings.rating.groupby(own(shop.ratings)).mean()
    assert liked[True] > liked[False] + 1


def test_trending_items_rise_in_the_last_week(shop):
    last_week = shop.events.time > END - pd.Timedelta(days=7)
    share = shop.events.item_id.isin(shop.trending_items).groupby(last_week).mean()
    assert share[True] > 5 * share[False]


def test_each_return_undoes_an_earlier_line(shop):
    back = shop.events[shop.events.quantity < 0]
    paired = back.assign(order_id="O" + back.order_id.str[1:]).merge(shop.events, on=["order_id", "item_id"])
    assert len(paired) == len(back) > 0
    assert (paired.quantity_x == -paired.quantity_y).all()
    assert (paired.time_x > paired.time_y).all()


def test_only_fraud_is_huge_and_at_night(shop):
    for odd in (shop.events.time.dt.hour < 6, shop.events.quantity > 100):
        assert set(shop.events.order_id[odd]) == set(shop.fraud_orders)


def test_the_parts_of_a_shop_share_its_items_and_not_its_orders():
    one, other = (simulate_shop(users=30, items=40, days=30, part=part) for part in (1, 2))
    assert one.items.equals(other.items)
    assert one.item_tastes.equals(other.item_tastes)
    assert not one.events.equals(other.events)
