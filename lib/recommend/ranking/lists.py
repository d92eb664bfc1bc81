"""From scored candidates to lists: the best first, within the cap per category, and filled up by popularity."""

from dataclasses import dataclass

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


def assemble(
    sources: Retrievers, pairs: Pairs, scores: Floats, n: int, cap: int | None = None, filler: Ints | None = None
) -> Lists:
    """`filler` is the order of the items that fill lists up, by default that of recent popularity."""
    scored = pairs.starts, pairs.items, scores.astype(np.float64)
    excluded, categories = top_k.csr_rows(sources.eligible.excluded, pairs.users), top_k.csr(sources.categories)
    order, counts = sources.popular.order if filler is None else filler, np.zeros(sources.categories.shape[1], np.int64)
    return Lists(*_assemble(scored, order, excluded, categories, counts, n, cap or n))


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
