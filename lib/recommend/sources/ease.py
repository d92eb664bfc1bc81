"""EASE (Steck 2019): a ridge regression of each item on all the others, in closed form."""

import numpy as np
from scipy import linalg, sparse

from nightmill.lib.recommend.arrays import Arrays
from nightmill.lib.recommend.sources import user_sides
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, FitContext, SourceContext, Tunable

MOST_ITEMS = 4_000
"""Time grows with the cube of the items and memory with the square, so only the most liked take part."""
LINKS = 300
"""The weights kept for each item, by size."""


def fit(context: FitContext) -> Arrays | None:
    """A sparse items × items: what a like of the row's item adds to the score of the column's."""
    history = context.history
    if not history.learnable:
        return None
    taste = history.taste(context.params["half_life"] * history.target.horizon)
    liking = taste.sum(axis=0)
    chosen = np.sort(np.argsort(-liking, kind="stable")[: min(MOST_ITEMS, np.count_nonzero(liking))])
    taste = sparse.csr_array(taste[:, chosen] * np.sqrt(history.influence, dtype=np.float32)[:, None])
    gram = (taste.T @ taste).toarray()
    # The floor keeps the matrix positive definite in single precision.
    gram[np.diag_indices_from(gram)] += max(context.params["regularisation"], 1e-5 * gram.diagonal().max())
    inverse = linalg.inv(gram, overwrite_a=True, check_finite=False, assume_a="pos")
    weights = inverse if inverse.flags.c_contiguous else inverse.T  # It is symmetric.
    weights /= -weights.diagonal().copy()
    np.fill_diagonal(weights, 0)
    links = min(LINKS, len(chosen) - 1)
    columns = np.argpartition(-np.abs(weights), links - 1, axis=1)[:, :links]
    entries = np.take_along_axis(weights, columns, 1).ravel(), (np.repeat(chosen, links), chosen[columns].ravel())
    table = sparse.csr_array(entries, (history.items, history.items))
    table.eliminate_zeros()
    return {"data": table.data, "indices": table.indices, "indptr": table.indptr}


def build(context: SourceContext) -> Factors:
    history, model, known = context.history, context.model, np.flatnonzero(context.fitted_items >= 0)
    size = len(model["indptr"]) - 1
    weights = sparse.csr_array((model["data"], model["indices"], model["indptr"]), (size, size))
    renumber = sparse.csr_array((np.ones(len(known)), (known, context.fitted_items[known])), (history.items, size))
    return user_sides.taste(context.own, context.params), renumber @ weights @ renumber.T


SPEC = CandidateSourceSpec(
    "ease",
    build,
    "because you {verb} {key}",
    title="Same customers",
    fit=fit,
    hyperparameters={"half_life": Tunable.half_life(4), "regularisation": Tunable(200.0, 0.1, 30_000)},
    cpus="rest",
)
