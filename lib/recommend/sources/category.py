"""The top 10 of each of the user's 3 most used categories."""

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.kernels.scorers import largest_per_row
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, SourceContext

TOP_CATEGORIES, TOP_ITEMS = 3, 10


def build(context: SourceContext) -> Factors | None:
    history, categories = context.history, context.history.data.categories
    if not len(categories.names):
        return None
    used = history.matrix(history.strength(np.inf)) @ categories.matrix
    used = sparse.csr_array(used / np.maximum(used.sum(axis=1), 1e-9)[:, None])
    return largest_per_row(used, TOP_CATEGORIES), largest_per_row(context.popular().by_category, TOP_ITEMS)


SPEC = CandidateSourceSpec(
    "category",
    build,
    "popular in {key}",
    title="Popular in category",
    depth=TOP_CATEGORIES * TOP_ITEMS,
    personalised=False,
    key_names=lambda data: data.categories.names,
    reason_penalty=5,
)
