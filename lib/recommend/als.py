"""Alternating least squares on likes that fade with time (Hu, Koren and Volinsky 2008), fitted by implicit."""

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

from nightmill.lib.recommend.arrays import Floats, Ints
from nightmill.lib.recommend.history import History
from nightmill.lib.recommend.recipe import AlsRecipe
from nightmill.lib.recommend.scorers import VectorSource

SWEEPS = 10


def fit_als(history: History, recipe: AlsRecipe, seed: int) -> Floats:
    """Items × factors. Users' vectors are not kept: `als_source` works them out from their likes of the moment."""
    with threadpool_limits(1, "blas"):
        model = _model(recipe, seed)
        model.fit(_confidence(history, recipe), show_progress=False)
    return np.asarray(model.item_factors)


def als_users(history: History, recipe: AlsRecipe, item_vectors: Floats, users: Ints) -> VectorSource:
    """Fold in these users alone."""
    vectors = np.zeros((history.users, recipe.factors), np.float32)
    with threadpool_limits(1, "blas"):
        model = _model(recipe, 0)
        model.item_factors = item_vectors
        vectors[users] = model.recalculate_user(users, _confidence(history, recipe)[users])
    return VectorSource(vectors, item_vectors)


def als_source(history: History, recipe: AlsRecipe, item_vectors: Floats) -> VectorSource:
    """Fold in every user, and then the items that were first liked after the fit, whose vectors are zero."""
    confidence, item_vectors = _confidence(history, recipe), item_vectors.copy()
    with threadpool_limits(1, "blas"):
        model = _model(recipe, 0)
        model.item_factors = item_vectors
        model.user_factors = model.recalculate_user(np.arange(history.users), confidence)
        new = np.flatnonzero(~item_vectors.any(axis=1) & (confidence.getnnz(axis=0) > 0))
        if len(new):
            item_vectors[new] = model.recalculate_item(new, confidence[:, new].T.tocsr())
            fans = np.flatnonzero(confidence[:, new].getnnz(axis=1))
            model.user_factors[fans] = model.recalculate_user(fans, confidence[fans])
    return VectorSource(model.user_factors, item_vectors)


def _model(recipe: AlsRecipe, seed: int) -> AlternatingLeastSquares:
    return AlternatingLeastSquares(recipe.factors, recipe.regularisation, iterations=SWEEPS, random_state=seed)


def _confidence(history: History, recipe: AlsRecipe) -> sparse.csr_matrix:
    return sparse.csr_matrix(
        recipe.confidence * history.taste(recipe.half_life * history.goal.horizon), dtype=np.float32
    )
