"""EASE (Steck 2019): a ridge regression of each item on all the others, in closed form."""

import numpy as np
from scipy import linalg, sparse

from nightmill.lib.recommend.history import History
from nightmill.lib.recommend.recipe import EaseRecipe

MOST_ITEMS = 4_000
"""Time grows with the cube of the items and memory with the square, so only the most liked take part."""
LINKS = 300
"""The weights kept for each item, by size."""


def fit_ease(history: History, recipe: EaseRecipe) -> sparse.csr_array:
    """Items × items: what a like of the row's item adds to the score of the column's."""
    taste = history.taste(recipe.half_life * history.goal.horizon)
    liking = taste.sum(axis=0)
    chosen = np.sort(np.argsort(-liking, kind="stable")[: min(MOST_ITEMS, np.count_nonzero(liking))])
    if len(chosen) < 2:
        return sparse.csr_array((history.items, history.items), dtype=np.float32)
    taste = sparse.csr_array(taste[:, chosen] * np.sqrt(history.influence, dtype=np.float32)[:, None])
    gram = (taste.T @ taste).toarray()
    # The floor keeps the matrix positive definite in single precision.
    gram[np.diag_indices_from(gram)] += max(recipe.regularisation, 1e-5 * gram.diagonal().max())
    inverse = linalg.inv(gram, overwrite_a=True, check_finite=False, assume_a="pos")
    weights = np.ascontiguousarray(inverse / -inverse.diagonal())
    np.fill_diagonal(weights, 0)
    links = min(LINKS, len(chosen) - 1)
    columns = np.argpartition(-np.abs(weights), links - 1, axis=1)[:, :links]
    entries = np.take_along_axis(weights, columns, 1).ravel(), (np.repeat(chosen, links), chosen[columns].ravel())
    table = sparse.csr_array(entries, (history.items, history.items))
    table.eliminate_zeros()
    return table
