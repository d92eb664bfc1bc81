"""The top 20 of the user's country."""

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.kernels.scorers import largest_per_row
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, SourceContext

TOP_ITEMS = 20


def build(context: SourceContext) -> Factors | None:
    data = context.history.data
    placed, shape = np.flatnonzero(data.user_country >= 0), (len(data.user_ids), len(data.countries))
    home = sparse.csr_array((np.ones(len(placed)), (placed, data.user_country[placed])), shape)
    return (home, largest_per_row(context.popular().by_country, TOP_ITEMS)) if len(placed) else None


SPEC = CandidateSourceSpec(
    "country",
    build,
    "popular in {key}",
    title="Popular in country",
    depth=TOP_ITEMS,
    personalised=False,
    key_names=lambda data: data.countries,
    reason_penalty=5,
)
