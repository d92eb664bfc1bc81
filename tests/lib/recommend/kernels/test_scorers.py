import numpy as np
import pytest
from scipy import sparse

from nightmill.lib.recommend.kernels.neighbours import nearest
from nightmill.lib.recommend.kernels.scorers import Eligible, Pairs, TableScorer, VectorScorer


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["vectors", "table"])
def test_sources_agree_with_a_full_sort(kind, seed):
    random = np.random.default_rng(seed)
    left, right = random.normal(size=(30, 6)), random.normal(size=(40, 6))
    allowed, excluded = random.random(40) < 0.8, random.random((30, 40)) < random.random((30, 1)) ** 0.3
    if kind == "vectors":
        source = VectorScorer(left, right)
    else:
        source = TableScorer(sparse.csr_array(left), sparse.csr_array(right.T))
    scores, users = left @ right.T, np.arange(30)
    best = source.retrieve(users, Eligible(allowed, sparse.csr_array(excluded)), 8)
    for user in users:
        open_to = allowed & ~excluded[user] & ((scores[user] > 0) | (kind == "vectors"))
        expected = [item for item in np.argsort(-scores[user]) if open_to[item]][:8]
        assert best[user].tolist() == expected + [-1] * (8 - len(expected))
    rows, items = np.nonzero(excluded)
    assert source.score(Pairs.of(users, rows, items)) == pytest.approx(scores[rows, items], abs=1e-4)


def test_similar_items_are_those_at_the_smallest_squared_distance():
    vectors = np.random.default_rng(0).normal(size=(50, 4))
    distances = np.square(vectors[:, None] - vectors).sum(axis=2) + np.diag(np.full(50, np.inf))
    found = nearest(vectors, np.ones(50, bool), 5)
    assert (found.items == np.argsort(distances)[:, :5]).all()
    assert found.distances == pytest.approx(np.sort(distances)[:, :5], abs=1e-4)


@pytest.mark.parametrize(("noise", "least_recall"), [(0.3, 0.9), (100, 1)])
def test_a_large_catalogue_is_searched_by_cluster_only_where_that_finds_the_best(noise, least_recall):
    random = np.random.default_rng(0)
    groups = random.normal(size=(100, 32))
    users, items = (groups[np.arange(count) % 100] + noise * random.normal(size=(count, 32)) for count in (50, 21_000))
    items /= np.linalg.norm(items, axis=1, keepdims=True)
    scorer, nothing = VectorScorer(users, items), sparse.csr_array((50, len(items)))
    for allowed in (np.ones(len(items), bool), np.arange(len(items)) < 10):
        found = scorer.retrieve(np.arange(50), Eligible(allowed, nothing), 10)
        best = np.argsort(-np.where(allowed, users @ items.T, -np.inf), axis=1)[:, :10]
        assert np.mean([np.isin(*lists).mean() for lists in zip(best, found, strict=True)]) >= least_recall
    assert (scorer._clusters is None) == (least_recall == 1)
