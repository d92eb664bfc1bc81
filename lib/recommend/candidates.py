"""The union of what the sources retrieve for a block of users."""

from dataclasses import dataclass

import numpy as np

from nightmill.lib.core.jit import compiled
from nightmill.lib.recommend.arrays import Floats, Ints, rank_within
from nightmill.lib.recommend.retrieval import RULE_DEPTHS
from nightmill.lib.recommend.scorers import Pairs
from nightmill.lib.recommend.sources import Retrievers


@dataclass(frozen=True)
class Candidates:
    pairs: Pairs
    """Distinct and eligible."""
    ranks: dict[str, Floats]
    """By source, each pair's place in that source's list from 0, or NaN where the source did not retrieve it."""


def gather(sources: Retrievers, users: Ints, depth: int) -> Candidates:
    lists = [
        source.retrieve(users, sources.eligible, RULE_DEPTHS.get(name, depth))
        for name, source in sources.by_name.items()
    ]
    # Sorting each user's row with the column in the low bits tells afterwards where each item came from.
    found = np.hstack([np.empty((len(users), 0), np.int64), *lists])
    keys = np.sort(found << 16 | np.arange(found.shape[1]), axis=1)
    origins = np.repeat(np.arange(len(lists)), [items.shape[1] for items in lists])
    starts, items, ranks = _unite(keys, origins, rank_within(origins), len(lists))
    return Candidates(Pairs(users, starts, items), dict(zip(sources.by_name, ranks, strict=True)))


@compiled()
def _unite(keys: Ints, origins: Ints, places: Ints, sources: int) -> tuple[Ints, Ints, Floats]:
    starts, items = np.zeros(len(keys) + 1, np.int64), np.empty(keys.size, np.int32)
    ranks, count = np.full((sources, keys.size), np.nan, np.float32), 0
    for user in range(len(keys)):
        last = -1
        for key in keys[user]:
            item, column = key >> 16, key & 0xFFFF
            if item >= 0:
                count += item != last
                items[count - 1], last = item, item
                ranks[origins[column], count - 1] = places[column]
        starts[user + 1] = count
    return starts, items[:count], ranks[:, :count]


def source_scores(sources: Retrievers, name: str, pairs: Pairs) -> Floats:
    """One source's score, with popularity to break its ties. It is also the fallback, so `trending` is always there."""
    popularity = sources.popular.overall[pairs.items]
    if name == "trending" or name not in sources.by_name:
        return popularity
    return sources.by_name[name].score(pairs) + 1e-6 * popularity
