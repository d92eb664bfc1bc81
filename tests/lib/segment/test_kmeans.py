from itertools import product

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from nightmill.lib.segment import kmeans

LINE = np.array([[0.0], [1], [3], [10], [14]])


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


def test_steps_worked_by_hand():
    # From 0 and 1: {0} {1, 3, 10, 14}, then {0, 1, 3} {10, 14}.
    assert kmeans.descend(LINE, LINE[:2], steps=1).ravel() == pytest.approx([0, 7])
    assert kmeans.descend(LINE, LINE[:2]).ravel() == pytest.approx([4 / 3, 12])
    assert kmeans.distortion(LINE, np.array([[4 / 3], [12]])) == pytest.approx((16 / 9 + 1 / 9 + 25 / 9 + 4 + 4) / 5)


@pytest.mark.parametrize("seed", range(3))
def test_descent_follows_a_plain_loop_and_distortion_never_rises(seed):
    points = np.random.default_rng(seed).normal(size=(200, 3))
    expected, curve = points[:4], []
    for steps in range(1, 12):
        nearest = ((points[:, None] - expected) ** 2).sum(axis=2).argmin(axis=1)
        expected = np.array([points[nearest == group].mean(axis=0) for group in range(4)])
        found = kmeans.descend(points, points[:4], steps)
        assert found == pytest.approx(expected)
        curve.append(kmeans.distortion(points, found))
    assert (np.diff(curve) <= 1e-12).all()


@pytest.mark.parametrize("seed", range(3))
def test_both_methods_reach_the_best_of_all_partitions(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(7, 2))
    best = min(
        sum(((points[labels == group] - points[labels == group].mean(axis=0)) ** 2).sum() for group in set(labels))
        for labels in map(np.array, product(range(3), repeat=7))
    )
    assert kmeans.distortion(points, kmeans.textbook(points, 3, 50, rng)) == pytest.approx(best / 7)
    assert kmeans.distortion(points, kmeans.breathing(points, 3, rng)) == pytest.approx(best / 7)


def test_breathing_finds_every_blob_where_restarts_do_not(monkeypatch):
    monkeypatch.setattr(kmeans, "SAMPLE", 2000)
    rng = np.random.default_rng(0)
    centres = np.array(list(product(range(7), repeat=2)), dtype=float)
    points = rng.normal(np.repeat(centres, rng.integers(30, 90, 49), axis=0), 0.15)
    found = kmeans.breathing(points, 49, rng)
    assert kmeans.assign(centres, found)[1].max() < 0.15
    assert kmeans.distortion(points, found) < 0.9 * kmeans.distortion(points, kmeans.textbook(points, 49, 50, rng))


def test_an_empty_centroid_moves_to_the_worst_served_point():
    assert kmeans.without_empty(LINE, np.array([[1.0], [1], [10]])).ravel().tolist() == [1, 14, 10]
