"""The candidate sources that add next to nothing on this data."""

from collections.abc import Collection, Mapping

import numpy as np

from nightmill.lib.recommend.arrays import Flags

LOST_HITS = 0.04
"""The share of the liked candidates that may go with them. Few of those would have reached a list's top."""
WEAK = 0.5
"""A source stays if its own lists reach this share of the best source's nDCG, since the ranker gains from its score."""


def idle_sources(found: Mapping[str, Flags], ndcg: Mapping[str, float], needed: Collection[str]) -> list[str]:
    """`found` says, by source, which of the candidates that users went on to like it retrieved."""
    weak, idle = [name for name in found if name not in needed and ndcg[name] < WEAK * max(ndcg.values())], list[str]()

    def lost_without(name: str) -> float:
        return 1 - float(np.any([found[other] for other in found if other not in (name, *idle)], axis=0).mean())

    while weak and lost_without(name := min(weak, key=lost_without)) <= LOST_HITS:
        weak.remove(name)
        idle.append(name)
    return idle
