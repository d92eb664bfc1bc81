"""The union of what the sources retrieve for a block of users."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nightmill.lib.recommend.arrays import Floats, Ints
from nightmill.lib.recommend.retrieval import RULE_DEPTHS
from nightmill.lib.recommend.scorers import Pairs
from nightmill.lib.recommend.sources import Sources

BLOCK_USERS = 1_000


@dataclass(frozen=True)
class Candidates:
    pairs: Pairs
    """Distinct and eligible."""
    ranks: dict[str, Floats]
    """By source, each pair's place in that source's list from 0, or NaN where the source did not retrieve it."""


def blocks(users: Ints) -> Iterator[Ints]:
    """At least one block, so that a table for no users still gets its columns."""
    return (users[start : start + BLOCK_USERS] for start in range(0, max(len(users), 1), BLOCK_USERS))


def gather(sources: Sources, users: Ints, depth: int) -> Candidates:
    width, keys, places = sources.history.items, {}, {}
    for name, source in sources.by_name.items():
        items = source.retrieve(users, sources.eligible, RULE_DEPTHS.get(name, depth))
        rows, places[name] = np.nonzero(items >= 0)
        keys[name] = rows * width + items[rows, places[name]]
    union, where = np.unique(np.concatenate([np.empty(0, np.int64), *keys.values()]), return_inverse=True)
    ranks, start = dict[str, Floats](), 0
    for name, place in places.items():
        ranks[name] = np.full(len(union), np.nan, np.float32)
        ranks[name][where[start : start + len(place)]] = place
        start += len(place)
    return Candidates(Pairs.of(users, *np.divmod(union, width)), ranks)


def source_scores(sources: Sources, name: str, pairs: Pairs) -> Floats:
    """One source's score, with popularity to break its ties. It is also the fallback, so `trending` is always there."""
    popularity = sources.popular.overall[pairs.items]
    if name == "trending" or name not in sources.by_name:
        return popularity
    return sources.by_name[name].score(pairs) + 1e-6 * popularity
