"""What people took within a few steps after the items that the user took last."""

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.kernels.scorers import largest_per_row
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, SourceContext
from nightmill.lib.recommend.sources.user_sides import fading_items

STEPS_AHEAD, FOLLOWERS = 5, 100


def build(context: SourceContext) -> Factors | None:
    history = context.history
    if not history.data.timed:
        return None
    likes, order, shape = history.likes, history.time_order, (history.items, history.items)
    users, items, days = likes.user, likes.item[order], likes.day[order]
    weight = (history.influence[users] * history.decay(days, 4 * history.target.horizon)).astype(np.float32)
    follows = sparse.csr_array(shape, dtype=np.float32)
    for step in range(1, STEPS_AHEAD + 1):
        chain = (users[:-step] == users[step:]) & (items[:-step] != items[step:])
        follows += sparse.csr_array((weight[step:][chain] / step, (items[:-step][chain], items[step:][chain])), shape)
    # The added 3 keeps a single sighting from counting as a certainty.
    follows.data *= (1 / (follows.sum(axis=1) + 3)).repeat(np.diff(follows.indptr))
    return fading_items(context.own, context.params), largest_per_row(follows, FOLLOWERS)


SPEC = CandidateSourceSpec("next", build, "chosen with or after {key}, which you {verb}", title="Bought next")
