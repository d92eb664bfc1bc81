import numpy as np
import pytest

from nightmill.lib.recommend.data.reading import build_dataset


@pytest.fixture(scope="module")
def data(shop):
    return build_dataset({"events": shop.events, "users": shop.users}, {}, None)


def test_a_log_in_batches_gives_the_same_dataset(shop, data):
    batches = (shop.events[start : start + 3000] for start in range(0, len(shop.events), 3000))
    streamed = build_dataset({"events": batches, "users": shop.users}, {}, None)
    assert streamed.item_ids[streamed.rows.item].tolist() == shop.events.item_id.tolist()
    assert streamed.user_ids.tolist() == data.user_ids.tolist()
    for name, values in vars(data.rows).items():
        np.testing.assert_array_equal(getattr(streamed.rows, name), values)


def test_a_sample_has_all_rows_of_its_users_and_as_large_a_share_of_the_guests(shop, data):
    sample = data.sample(len(data.rows) // 4)
    members, own = sample.rows[sample.rows.user >= 0], shop.events[shop.events.user_id.isin(sample.user_ids)]
    assert sample.user_ids[members.user].tolist() == own.user_id.tolist()
    assert sample.item_ids[members.item].tolist() == own.item_id.tolist()
    assert len(sample.user_ids) == pytest.approx(len(data.user_ids) / 4, abs=3)
    assert (sample.rows.user < 0).sum() == pytest.approx(shop.events.user_id.isna().sum() / 4, abs=4)
