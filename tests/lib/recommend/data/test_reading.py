import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nightmill.lib.recommend.data.reading import build_dataset
from nightmill.lib.recommend.data.time_order import sort_log


@pytest.fixture(scope="module")
def data(shop):
    return build_dataset({"events": shop.events, "users": shop.users}, {}, None)


def in_order(events):
    return events.sort_values(["time", "user_id", "item_id"])


def test_a_log_in_any_order_and_in_batches_gives_the_same_dataset(shop, data):
    shuffled = shop.events.sample(frac=1, random_state=0)
    streamed = build_dataset({"events": pa.table(shuffled).to_batches(3000), "users": shop.users}, {}, None)
    assert streamed.item_ids[streamed.rows.item].tolist() == in_order(shop.events).item_id.tolist()
    assert streamed.user_ids.tolist() == data.user_ids.tolist()
    for name, values in vars(data.rows).items():
        np.testing.assert_array_equal(getattr(streamed.rows, name), values)


@pytest.mark.parametrize("seed", range(4))
def test_ties_and_missing_values_are_ordered_as_pandas_orders_them(seed, monkeypatch):
    monkeypatch.setattr("nightmill.lib.recommend.data.time_order.BLOCK", 70)
    random, texts = np.random.default_rng(seed), dict.fromkeys(["user_id", "item_id", "country"], pd.Index(list("cab")))
    log = {name: random.choice([np.nan, 0, 1, 2], 500) for name in ("day", "rating", "weight", "units", "price")}
    log |= {name: random.integers(-1, 3, 500) for name in texts}

    def frame():
        return pd.DataFrame(log | {name: np.array([*"cab", None])[log[name]] for name in texts})

    expected = frame().sort_values(["day", "user_id", "item_id", "rating", "weight", "units", "price", "country"])
    sort_log(log, texts)
    pd.testing.assert_frame_equal(frame(), expected.reset_index(drop=True))


def test_a_column_with_one_value_takes_no_memory_in_any_part_of_the_log(data):
    for rows in (data.rows, data.rows[data.rows.user > 5], data.rows[np.arange(9)], data.rows[5:]):
        assert rows.rating.strides == (0,)
        assert np.isnan(rows.rating).sum() == len(rows)


def test_a_sample_has_all_rows_of_its_users_and_as_large_a_share_of_the_guests(shop, data):
    sample = data.sample(len(data.rows) // 4)
    members, own = sample.rows[sample.rows.user >= 0], in_order(shop.events[shop.events.user_id.isin(sample.user_ids)])
    assert sample.user_ids[members.user].tolist() == own.user_id.tolist()
    assert sample.item_ids[members.item].tolist() == own.item_id.tolist()
    assert len(sample.user_ids) == pytest.approx(len(data.user_ids) / 4, abs=3)
    assert (sample.rows.user < 0).sum() == pytest.approx(shop.events.user_id.isna().sum() / 4, abs=4)
