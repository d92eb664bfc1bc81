"""Alternating least squares on likes that fade with time (Hu, Koren and Volinsky 2008)."""

from concurrent.futures import Executor

import numpy as np
from threadpoolctl import threadpool_limits

from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.recommend.arrays import Arrays, Floats, rows_at, unit_length
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.kernels.least_squares import solve_rows, solved, whiten
from nightmill.lib.recommend.kernels.top_k import Csr, csr
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, FitContext, SourceContext, Tunable
from nightmill.lib.recommend.sources.user_sides import Given, confidence

SWEEPS, SWEEPS_FROM_A_START = 8, 2
STEPS = 3
"""Of conjugate gradients, for each row in each sweep."""
BLOCK = 2_000
REASON = "chosen by people whose taste is like yours"


def fit(context: FitContext) -> Floats | None:
    """Items × factors. Users' vectors are not kept: `build` works them out from their current likes."""
    history, factors, start = context.history, int(context.params["factors"]), context.start
    if not history.learnable:
        return None
    if warm := start is not None and start.shape[1] == factors:
        items = rows_at(start, context.start_items)  # type: ignore[arg-type]
    else:
        items = np.random.default_rng(context.seed).random((history.items, factors), np.float32) / 100
    likes, users = confidence(history, context.params), np.zeros((history.users, factors), np.float32)
    by_user, by_item = csr(likes), csr(likes.T.tocsr())
    with thread_pool() as threads:
        for sweep in range(SWEEPS_FROM_A_START if warm else SWEEPS):
            users = _improved(threads, users, by_user, items, context.params, STEPS if sweep else 2 * STEPS)
            items = _improved(threads, items, by_item, users, context.params, STEPS)
    return items


def _improved(threads: Executor, rows: Floats, likes: Csr, others: Floats, params: Given, steps: int) -> Floats:
    vectors, back, forth = whiten(others, params["regularisation"])
    rows = rows @ forth.T

    def improve(first: int) -> None:
        solve_rows(likes, vectors, back, rows[first : first + BLOCK], first, steps)

    list(threads.map(improve, range(0, len(rows), BLOCK)))
    return rows


def build(context: SourceContext) -> Factors:
    """Fold in the items that were first liked after the fit, whose vectors are zero, and then the users."""
    with threadpool_limits(1, "blas"):  # With more, the last bits would depend on the number of CPUs.
        items = _with_new_items(context)
        vectors, back, _ = whiten(items, context.params["regularisation"])
    users = np.zeros((context.own.users, items.shape[1]), np.float32)
    users[context.users] = solved(csr(confidence(context.own, context.params)[context.users]), vectors, back)
    return users, items.T


def _with_new_items(context: SourceContext) -> Floats:
    history, regularisation = context.history, context.params["regularisation"]
    items = rows_at(context.model, context.fitted_items)
    new = np.flatnonzero(~items.any(axis=1) & (np.bincount(history.likes.item, minlength=history.items) > 0))
    if len(new):
        likes = confidence(history, context.params)
        fans = np.flatnonzero(np.diff(likes[:, new].indptr))
        # The others count through their Gram matrix, for which a sample of them is enough.
        step = history.users // (10 * BLOCK) + 1
        vectors, back, _ = whiten(items, regularisation)
        _, basis, _ = whiten(solved(csr(likes[::step]), vectors, back) * np.float32(step**0.5), regularisation)
        theirs = solved(csr(likes[fans]), vectors, back) @ basis
        items[new] = solved(csr(likes[fans][:, new].T.tocsr()), theirs, basis)
    return items


def request_arrays(data: Dataset, model: Floats, given: Given) -> Arrays:
    with threadpool_limits(1, "blas"):
        vectors, back, _ = whiten(given["item_vectors"], given["regularisation"])
    return {"whitened": vectors, "back": back}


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
