"""A truncated SVD of which user interacted with which item, whatever the rating, and damped for popularity."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from nightmill.lib.recommend.arrays import Floats
from nightmill.lib.recommend.data.history import History

MANY_PAIRS, MANY_IDS = 500_000, 100_000
"""With more of either, a few iterations have to do."""
MOST_PAIRS = 2_000_000
"""With more, the directions are found among some of the users, and one last iteration takes in all."""


def fit_svd(history: History, rank: int, seed: int) -> tuple[Floats, Floats]:
    """Users × rank and items × rank, the strongest direction first. Rows have length 1, or 0 for the untouched."""
    by_user = np.bincount(history.pair_user, minlength=history.users)
    by_item = np.bincount(history.pair_item, minlength=history.items)
    damped = history.matrix(((by_user + 1) ** -0.5)[history.pair_user] * ((by_item + 1) ** -0.25)[history.pair_item])
    some = damped[:: damped.nnz // MOST_PAIRS + 1]
    iterations = 2 if damped.nnz > MANY_PAIRS or sum(damped.shape) > MANY_IDS else "auto"
    left, values, right = randomized_svd(some, min(rank, *some.shape), n_iter=iterations, random_state=seed)
    users, items = left * values, right.T * values
    if len(users) < history.users:
        users = damped @ right.T
        items = damped.T @ users / np.maximum(np.sqrt(np.einsum("ij,ij->j", users, users)), 1e-20)
    for vectors, counts in ((users, by_user), (items, by_item)):
        vectors *= ((counts > 0) / np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-20))[:, None]
    return users, items
