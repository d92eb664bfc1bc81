"""A truncated SVD of which user interacted with which item, whatever the rating, and damped for popularity."""

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from nightmill.lib.recommend.arrays import Floats, unit_length
from nightmill.lib.recommend.data.history import History

MANY_PAIRS = 500_000
"""With more, the strongest directions stand out after few iterations."""


def fit_svd(history: History, rank: int, seed: int) -> tuple[Floats, Floats]:
    """Users × rank and items × rank, the strongest direction first. Rows have length 1, or 0 for the untouched."""
    touched = history.matrix(np.ones(history.pair_count))
    by_user, by_item = touched.sum(axis=1), touched.sum(axis=0)
    damped = sparse.csr_array(touched / np.sqrt(by_user + 1)[:, None] / (by_item + 1) ** 0.25, dtype=np.float32)
    left, values, right = randomized_svd(
        damped, min(rank, *damped.shape), n_iter=2 if damped.nnz > MANY_PAIRS else "auto", random_state=seed
    )
    return unit_length(left * values) * (by_user > 0)[:, None], unit_length(right.T * values) * (by_item > 0)[:, None]
