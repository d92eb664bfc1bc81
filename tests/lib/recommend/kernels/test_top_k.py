"""The compiled loops, each against the plain calculation that it stands for."""

import numpy as np
import pytest
from scipy import sparse

from nightmill.lib.recommend.kernels.scorers import Eligible, Pairs, VectorScorer, largest_per_row
from nightmill.lib.recommend.kernels.top_k import order_by


@pytest.mark.parametrize(("users", "items", "k", "skew"), [(300, 1500, 40, 0), (300, 1500, 5, 2), (7, 9, 12, 1)])
def test_the_vector_search_is_exact_however_the_lengths_are_spread(users, items, k, skew):
    random = np.random.default_rng(k)
    user_vectors = random.normal(size=(users, 8))
    item_vectors = random.normal(size=(items, 8)) * random.lognormal(0, skew, (items, 1))
    user_vectors[3], item_vectors[4], item_vectors[5, 0] = 0, 0, np.nan
    allowed, seen = random.random(items) < 0.9, random.random((users, items)) < 0.2
    scores = np.where(allowed & ~seen & ~np.isin(np.arange(items), [4, 5]), user_vectors @ item_vectors.T, -np.inf)
    scores[3] = -np.inf
    scores = np.pad(scores, [(0, 0), (0, k)], constant_values=-np.inf)
    expected = np.where(np.isfinite(-np.sort(-scores)[:, :k]), np.argsort(-scores)[:, :k], -1)
    eligible = Eligible(allowed, sparse.csr_array(seen))
    assert (VectorScorer(user_vectors, item_vectors).retrieve(np.arange(users), eligible, k) == expected).all()


@pytest.mark.parametrize("block", [1, 7, 300])
def test_near_ties_follow_the_pairs_scores_however_users_are_split(block):
    """Each item has the same numbers in another order, and each user weighs them alike, so only rounding differs."""
    random = np.random.default_rng(0)
    numbers = random.integers(-1000, 1000, 64) / 64
    source = VectorScorer(random.random((300, 1)).repeat(64, 1), random.permuted(np.tile(numbers, (700, 1)), axis=1))
    users, eligible = np.arange(300), Eligible(np.ones(700, bool), sparse.csr_array((300, 700)))
    scores = source.score(Pairs.of(users, *np.indices((300, 700)).reshape(2, -1))).reshape(300, 700)
    found = [source.retrieve(users[start : start + block], eligible, 20) for start in range(0, 300, block)]
    assert (np.concatenate(found) == np.argsort(-scores, kind="stable")[:, :20]).all()


def test_ordering_by_owner_is_a_stable_sort():
    random = np.random.default_rng(0)
    owners, values = random.integers(50, size=(2, 3000), dtype=np.int32)
    assert (order_by(owners, 60, values) == np.lexsort((values, owners))).all()


@pytest.mark.parametrize("k", [1, 4, 30])
def test_each_row_keeps_its_largest_positive_entries_and_the_first_of_equals(k):
    dense = np.random.default_rng(k).integers(-3, 4, (40, 20)).astype(float)
    places = np.argsort(np.argsort(-dense, kind="stable"))
    assert (largest_per_row(sparse.csr_array(dense), k).toarray() == dense * (places < k) * (dense > 0)).all()
