"""Giving the held-out users of a shard the popular list in place of their own."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.arrays import Flags, Ints
from nightmill.lib.recommend.kernels.scorers import Pairs
from nightmill.lib.recommend.ranking.lists import Lists, assemble
from nightmill.lib.recommend.ranking.retrieval import Retrievers
from nightmill.lib.recommend.ranking.shards import ShardLists


def popular_list(sources: Retrievers, n: int, cap: int | None) -> Ints:
    """The list of someone without candidates or a past, padded with -1."""
    nothing = sparse.csr_array((1, len(sources.eligible.allowed)), dtype=bool)
    stranger = replace(sources, eligible=replace(sources.eligible, excluded=nothing))
    pairs = Pairs(np.zeros(1, np.int64), np.zeros(2, np.int64), np.zeros(0, np.int32))
    return np.asarray(assemble(stranger, pairs, np.zeros(0), n, cap).items[0])


def with_popular_list(shard: ShardLists, held: Flags, popular: Ints) -> ShardLists:
    """`held` has a flag for each of the shard's users. They lose their candidates too."""
    pairs, theirs = shard.pairs, held[:, None]
    kept = ~held[pairs.rows]
    kept_before = np.append(0, np.cumsum(kept))
    origins = np.where(theirs | (shard.lists.pairs < 0), -1, kept_before[shard.lists.pairs])
    return replace(
        shard,
        pairs=Pairs(pairs.users, kept_before[pairs.starts], pairs.items[kept]),
        scores=shard.scores[kept],
        found_by=shard.found_by[np.repeat(kept, shard.source_counts)],
        source_counts=shard.source_counts[kept],
        lists=Lists(np.where(theirs, popular, shard.lists.items), origins),
        places={name: np.where(theirs, np.nan, places) for name, places in shard.places.items()},
    )
