"""Ranking a shard of the users. A shard holds all that this takes, so it can go to another machine."""

from dataclasses import dataclass

import numpy as np

from nightmill.lib.recommend.arrays import Floats, Ints
from nightmill.lib.recommend.kernels.scorers import Pairs
from nightmill.lib.recommend.ranking.candidates import gather, source_scores
from nightmill.lib.recommend.ranking.features import Features
from nightmill.lib.recommend.ranking.lists import Lists
from nightmill.lib.recommend.ranking.ranker import Ranker
from nightmill.lib.recommend.ranking.reserved import Reserved, assemble_reserved
from nightmill.lib.recommend.ranking.retrieval import Retrievers, Sources

MOST_USERS, FEWEST_USERS, FEWEST_SHARDS = 10_000, 50, 4
MOST_ROWS = 500_000
BLOCK_USERS = 1_000
"""The features of so many users' candidates are held at once: about 60 MB."""


@dataclass(frozen=True)
class Shard:
    """Its users are numbered from 0."""

    users: range
    retrievers: Retrievers
    rank_by: str | tuple[Ranker, Features]
    """A source's name, or the ranker with its inputs."""
    depth: int
    n: int
    cap: int | None
    reserved: tuple[Reserved, ...] = ()


@dataclass(frozen=True)
class RankedShard:
    """Some users' candidates and lists."""

    pairs: Pairs
    scores: Floats
    found_by: Ints
    source_counts: Ints
    """As in `Candidates`, with the sources in the order of `places`."""
    lists: Lists
    places: dict[str, Floats]
    """By source, users × n: the place of each listed item in that source's own list, or NaN."""


@dataclass(frozen=True)
class ShardLists(RankedShard):
    sources: Sources
    """For the shard's users alone, numbered from 0."""


def split(users: int, rows_each: float = 1) -> list[range]:
    """The same on any number of CPUs. At least one, so that a table for no users still gets its columns."""
    size = max(min(-(-users // FEWEST_SHARDS), MOST_USERS, int(MOST_ROWS / max(rows_each, 1))), FEWEST_USERS)
    return _ranges(users, size)


def rank_shard(shard: Shard) -> RankedShard:
    blocks = [rank_block(shard, np.array(users, np.int64)) for users in _ranges(len(shard.users), BLOCK_USERS)]
    before = np.cumsum([0, *(len(block.scores) for block in blocks)])
    shifted = list(zip(blocks, before, strict=False))
    starts = np.concatenate([*(block.pairs.starts[:-1] + shift for block, shift in shifted), before[-1:]])
    origins = [np.where(block.lists.pairs < 0, -1, block.lists.pairs + shift) for block, shift in shifted]
    return RankedShard(
        pairs=Pairs(np.array(shard.users, np.int64), starts, np.concatenate([block.pairs.items for block in blocks])),
        scores=np.concatenate([block.scores for block in blocks]),
        found_by=np.concatenate([block.found_by for block in blocks]),
        source_counts=np.concatenate([block.source_counts for block in blocks]),
        lists=Lists(np.concatenate([block.lists.items for block in blocks]), np.concatenate(origins)),
        places={name: np.concatenate([block.places[name] for block in blocks]) for name in blocks[0].places},
    )


def _ranges(count: int, size: int) -> list[range]:
    return [range(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


def rank_block(shard: Shard, users: Ints) -> RankedShard:
    candidates = gather(shard.retrievers, users, shard.depth, shard.reserved)
    if isinstance(shard.rank_by, str):
        scores = source_scores(shard.retrievers, shard.rank_by, candidates.pairs)
    else:
        ranker, features = shard.rank_by
        scores = ranker.score(features.of(shard.retrievers, candidates), candidates.pairs.starts)
    lists = assemble_reserved(shard.retrievers, candidates.pairs, scores, shard.n, shard.cap, shard.reserved)
    places = {name: np.append(ranks, np.float32("nan"))[lists.pairs] for name, ranks in candidates.ranks.items()}
    return RankedShard(candidates.pairs, scores, candidates.found_by, candidates.source_counts, lists, places)
