import numpy as np
import pytest

from nightmill.lib.recommend.data.svd import fit_svd


@pytest.mark.parametrize("most_pairs", [2_000, 10**9])
def test_users_and_items_of_one_taste_point_the_same_way(shop, history_of, monkeypatch, most_pairs):
    monkeypatch.setattr("nightmill.lib.recommend.data.svd.MOST_PAIRS", most_pairs)
    history = history_of(events=shop.events)
    assert history.pair_count > 4_000
    tastes = shop.user_tastes[history.data.user_ids], shop.item_tastes[history.data.item_ids]
    for vectors, planted in zip(fit_svd(history, 8, 0), map(np.asarray, tastes), strict=True):
        closeness = vectors @ vectors.T - 2 * np.eye(len(vectors))
        assert np.mean(planted[closeness.argmax(axis=1)] == planted) > 0.85
