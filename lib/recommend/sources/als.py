"""Alternating least squares on likes that fade with time (Hu, Koren and Volinsky 2008), fitted by implicit."""

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from threadpoolctl import threadpool_limits

from nightmill.lib.recommend.arrays import Arrays, Floats, Ints, rows_at, unit_length
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, FitContext, SourceContext, Tunable
from nightmill.lib.recommend.sources.user_sides import taste

SWEEPS = 10
REASON = "chosen by people whose taste is like yours"


def fit(context: FitContext) -> Floats | None:
    """Items × factors. Users' vectors are not kept: `build` works them out from their current likes."""
    if not context.history.learnable:
        return None
    factors, regularisation = context.params["factors"], context.params["regularisation"]
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors, regularisation, iterations=SWEEPS, random_state=context.seed)
        model.fit(_confidence(context), show_progress=False)
    return np.asarray(model.item_factors)


def build(context: SourceContext) -> Factors:
    """Fold in the users, and then the items that were first liked after the fit, whose vectors are zero."""
    confidence, items = _confidence(context), rows_at(context.model, context.fitted_items)
    users = np.zeros((context.history.users, items.shape[1]), np.float32)
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(items.shape[1], context.params["regularisation"])
        model.user_factors, model.item_factors = users, items
        users[context.users] = model.recalculate_user(context.users, confidence[context.users])
        new = np.flatnonzero(~items.any(axis=1) & (confidence.getnnz(axis=0) > 0))
        if len(new):
            items[new] = model.recalculate_item(new, confidence[:, new].T.tocsr())
            fans = np.flatnonzero(confidence[:, new].getnnz(axis=1))
            users[fans] = model.recalculate_user(fans, confidence[fans])
    return users, items.T


def request_arrays(history: History, model: Floats, fitted_items: Ints) -> Arrays:
    items = rows_at(model, fitted_items)
    return {"gram": items.T @ items}


def _confidence(context: FitContext | SourceContext) -> sparse.csr_matrix:
    return sparse.csr_matrix(context.params["confidence"] * taste(context.history, context.params), dtype=np.float32)


SPEC = CandidateSourceSpec(
    "als",
    build,
    {REASON: lambda listed: (listed.scores > 0) & listed.history.has_likes_or_tags[listed.users]},
    title="Similar users",
    fit=fit,
    request_arrays=request_arrays,
    hyperparameters={
        "half_life": Tunable.half_life(4),
        "regularisation": Tunable(30.0, 0.1, 30_000),
        "confidence": Tunable(10.0, 1, 300),  # What a fresh like weighs against an item that the user passed over.
        "factors": Tunable(64, 8, 128, step=2),
    },
    reason_penalty=10,
    item_embedding=unit_length,  # The length of a vector says how popular the item is, and not what it is like.
    cosine_feature=True,
    cpus="rest",
)
