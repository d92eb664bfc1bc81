"""What people took within a few steps after the items that the user took last."""

import numpy as np
from scipy import sparse

from nightmill.lib.core.jit import compiled
from nightmill.lib.recommend.arrays import Floats, Ints
from nightmill.lib.recommend.kernels.top_k import empty_lists, grouped, insert
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, SourceContext
from nightmill.lib.recommend.sources.user_sides import fading_items

STEPS_AHEAD, FOLLOWERS = 5, 100


def build(context: SourceContext) -> Factors | None:
    history = context.history
    if not history.data.timed:
        return None
    likes, order, shape = history.likes, history.time_order, (history.items, history.items)
    users, items = likes.user, likes.item[order]
    weight = (history.influence[users] * history.decay(likes.day, 4 * history.target.horizon)).astype(np.float32)[order]
    followers, shares = _followers(users, items, weight, *grouped(items, history.items))
    rows, ranks = np.nonzero(followers >= 0)
    table = sparse.csr_array((shares[rows, ranks], (rows, followers[rows, ranks])), shape)
    return fading_items(context.own, context.params), table


@compiled()
def _followers(users: Ints, items: Ints, weight: Floats, by_item: Ints, starts: Ints) -> tuple[Ints, Floats]:
    """Items × `FOLLOWERS`, padded with -1, and their shares. The likes are by user and in time order."""
    count = len(starts) - 1
    followers, shares = empty_lists(count, FOLLOWERS, 0)
    totals, met = np.zeros(count, np.float32), np.empty(count, np.int32)
    for item in range(count):
        distinct, total = 0, 3.0  # The 3 keeps a single sighting from counting as a certainty.
        for like in by_item[starts[item] : starts[item + 1]]:
            for later in range(like + 1, min(like + STEPS_AHEAD, len(users) - 1) + 1):
                other, added = items[later], weight[later] / np.float32(later - like)
                if users[later] == users[like] and other != item and added > 1e-30:
                    if totals[other] == 0:
                        met[distinct], distinct = other, distinct + 1
                    totals[other] += added
                    total += added
        for other in met[:distinct]:
            share = totals[other] / np.float32(total)
            if share > shares[item, 0]:
                insert(followers[item], shares[item], other, share)
            totals[other] = 0
    return followers, shares


SPEC = CandidateSourceSpec("next", build, "chosen with or after {key}, which you {verb}", title="Bought next")
