"""From scored candidates to lists: the best first, within the cap per category, and filled up by popularity."""

from dataclasses import dataclass, replace

import numpy as np

from nightmill.lib.core.jit import compiled
from nightmill.lib.recommend.arrays import Floats, Ints
from nightmill.lib.recommend.kernels import top_k
from nightmill.lib.recommend.kernels.scorers import Pairs
from nightmill.lib.recommend.ranking.retrieval import Retrievers


@dataclass(frozen=True)
class Lists:
    items: Ints
    """Users × n, padded with -1 where no eligible item is left."""
    pairs: Ints
    """Each entry's position among the candidates, or -1 for one that popularity filled in."""


def assemble(sources: Retrievers, pairs: Pairs, scores: Floats, n: int, cap: int | None = None) -> Lists:
    excluded, categories = sources.eligible.excluded[pairs.users], sources.categories
    return Lists(
        *_assemble(
            (pairs.starts, pairs.items, scores.astype(np.float64)),
            sources.popular.order,
            top_k.csr(excluded),
            top_k.csr(categories),
            np.zeros(categories.shape[1], np.int64),
            n,
            cap or n,
        )
    )


def most_popular(order: Ints, sources: Retrievers, users: Ints, n: int) -> Ints:
    """Users × n: the first eligible items in an order that is the same for everyone."""
    nothing = Pairs.of(users, np.empty(0, np.int64), np.empty(0, np.int32))
    ordered = replace(sources, popular=replace(sources.popular, order=order.astype(np.int32)))
    return assemble(ordered, nothing, np.empty(0), n).items


@compiled()
def _assemble(
    scored: top_k.Csr, popular: Ints, excluded: top_k.Csr, categories: top_k.Csr, counts: Ints, n: int, cap: int
) -> tuple[Ints, Ints]:
    starts, items, scores = scored
    lists, origins = np.full((len(starts) - 1, n), -1, np.int32), np.full((len(starts) - 1, n), -1, np.int64)
    closed = np.full(len(categories[0]) - 1, -1, np.int32)
    for user in range(len(lists)):
        for entry in range(excluded[0][user], excluded[0][user + 1]):
            closed[excluded[1][entry]] = user
        counts[:] = 0
        order, length = np.argsort(-scores[starts[user] : starts[user + 1]], kind="mergesort"), 0
        for place in range(len(order) + len(popular)):
            pair = starts[user] + order[place] if place < len(order) else -1
            item = items[pair] if pair >= 0 else popular[place - len(order)]
            own = categories[1][categories[0][item] : categories[0][item + 1]]
            fits = closed[item] != user
            for category in own:
                fits = fits and counts[category] < cap
            if fits:
                lists[user, length], origins[user, length], closed[item] = item, pair, user
                for category in own:
                    counts[category] += 1
                length += 1
                if length == n:
                    break
    return lists, origins
