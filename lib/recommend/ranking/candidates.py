"""The union of what the sources retrieve for a block of users."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nightmill.lib.core.jit import compiled
from nightmill.lib.recommend.arrays import Floats, Ints, rank_within
from nightmill.lib.recommend.kernels.scorers import Pairs
from nightmill.lib.recommend.ranking.reserved import Reserved
from nightmill.lib.recommend.ranking.retrieval import Retrievers
from nightmill.lib.recommend.sources import FALLBACK


@dataclass(frozen=True)
class Candidates:
    pairs: Pairs
    """Distinct and eligible."""
    ranks: dict[str, Floats]
    """By source, each pair's place in that source's list from 0, or NaN where the source did not retrieve it."""
    found_by: Ints
    """The sources that retrieved each pair, by their place in `ranks`, one pair after the other."""
    source_counts: Ints
    """How many of `found_by` belong to each pair."""


def gather(sources: Retrievers, users: Ints, depth: int, reserved: Sequence[Reserved] = ()) -> Candidates:
    lists = [
        scorer.retrieve(users, sources.eligible, sources.depths[name] or depth)
        for name, scorer in sources.by_name.items()
    ]
    lists += [one.retrieve(sources, users, depth) for one in reserved]
    names = [*sources.by_name, *(one.name for one in reserved)]
    # Sorting each user's row with the column in the low bits tells afterwards where each item came from.
    found = np.hstack([np.empty((len(users), 0), np.int64), *lists])
    keys = np.sort(found << 32 | np.arange(found.shape[1]), axis=1)
    origins = np.repeat(np.arange(len(lists)), [items.shape[1] for items in lists])
    starts, items, ranks, *found_by = _unite(keys, origins, rank_within(origins), len(lists))
    return Candidates(Pairs(users, starts, items), dict(zip(names, ranks, strict=True)), *found_by)


@compiled()
def _unite(keys: Ints, origins: Ints, places: Ints, sources: int) -> tuple[Ints, Ints, Floats, Ints, Ints]:
    found = keys >> 32
    opens = found >= 0
    opens[:, 1:] &= found[:, 1:] != found[:, :-1]
    starts, items = np.zeros(len(keys) + 1, np.int64), np.empty(opens.sum(), np.int32)
    ranks, counts = np.full((sources, len(items)), np.nan, np.float32), np.zeros(len(items), np.int32)
    found_by, pair, entry = np.empty((found >= 0).sum(), np.int32), -1, 0
    for user in range(len(keys)):
        for place, key in enumerate(keys[user]):
            if key >= 0:
                pair, column = pair + opens[user, place], key & 0xFFFFFFFF
                items[pair], found_by[entry] = found[user, place], origins[column]
                ranks[origins[column], pair] = places[column]
                counts[pair], entry = counts[pair] + 1, entry + 1
        starts[user + 1] = pair + 1
    return starts, items, ranks, found_by, counts


def source_scores(sources: Retrievers, name: str, pairs: Pairs) -> Floats:
    """One source's score, with popularity to break its ties. Popularity also stands in for a source that is off."""
    popularity = sources.popular.overall[pairs.items]
    if name == FALLBACK or name not in sources.by_name:
        return popularity
    return sources.by_name[name].score(pairs) + 1e-6 * popularity
