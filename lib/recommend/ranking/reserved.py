"""Places in the lists that are reserved for promoted or new items."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nightmill.lib.recommend.arrays import Flags, Floats, Ints
from nightmill.lib.recommend.kernels.scorers import Pairs
from nightmill.lib.recommend.ranking.lists import Lists, assemble
from nightmill.lib.recommend.ranking.retrieval import Retrievers

FROM_EACH_SOURCE = 10


@dataclass(frozen=True)
class Reserved:
    name: str
    """It stands beside the sources' names in `candidates`."""
    items: Flags
    ranks: tuple[int, ...]
    """From 1."""

    def retrieve(self, sources: Retrievers, users: Ints, depth: int) -> Ints:
        """Users × candidates, padded with -1: each source's best of these items, and the `depth` most popular."""
        eligible = replace(sources.eligible, allowed=sources.eligible.allowed & self.items)
        popular = sources.popular.order[eligible.allowed[sources.popular.order]][:depth]
        lists = [np.where(eligible.excluded[users][:, popular].toarray(), -1, popular)]
        if eligible.allowed.sum() > depth:
            lists += [scorer.retrieve(users, eligible, FROM_EACH_SOURCE) for scorer in sources.by_name.values()]
        found = np.sort(np.hstack(lists), axis=1)
        return np.where(np.diff(found, axis=1, prepend=-1) != 0, found, -1)


def assemble_reserved(
    sources: Retrievers, pairs: Pairs, scores: Floats, n: int, cap: int | None, reserved: Sequence[Reserved]
) -> Lists:
    """`assemble`, with each user's best reserved items at their ranks, or higher where their scores earn that.

    They are picked first, so that the cap per category keeps other items out and not them.
    """
    places = sorted(((rank - 1, one) for one in reserved for rank in one.ranks if rank <= n), key=lambda two: two[0])
    if not places or not len(scores):
        return assemble(sources, pairs, scores, n, cap)
    turn = np.argsort(np.lexsort((-scores, pairs.rows))).astype(float)
    # Scores may say nothing about items that nobody has liked. Among those, the fit to the user's likes decides.
    fit = sources.by_name["new"].score(pairs) if "new" in sources.by_name else np.zeros(len(scores))
    unliked, preferred = np.flatnonzero(sources.popular.overall[pairs.items] == 0), turn.copy()
    preferred[unliked[np.lexsort((turn[unliked], -fit[unliked], pairs.rows[unliked]))]] = np.sort(turn[unliked])
    picked, picks, rows = np.zeros(len(scores), bool), list[Ints](), np.arange(len(pairs.users))
    for _, one in places:
        among = np.flatnonzero(picked | one.items[pairs.items])
        some = Pairs.of(pairs.users, pairs.rows[among], pairs.items[among])
        merit = np.where(picked, 1, -preferred)[among]
        best = assemble(sources, some, merit, len(picks) + 1, cap, filler=np.empty(0, np.int32)).pairs
        pick = np.append(among, -1)[best[rows, np.bincount(pairs.rows[picked], minlength=len(rows))]]
        picked[pick[pick >= 0]] = True
        picks.append(pick)

    lists = assemble(sources, pairs, np.where(picked, 1, -turn), n, cap)
    lists = _sorted(lists, np.append(turn, np.inf)[lists.pairs])
    for (place, _), pick in zip(places, picks, strict=True):
        moves = (lists.pairs == pick[:, None]) & (lists.pairs >= 0) & (np.arange(n) > place)
        lists = _sorted(lists, np.where(moves, place - 0.5, np.arange(n)))
    return lists


def _sorted(lists: Lists, keys: Floats) -> Lists:
    order = np.argsort(keys, axis=1, kind="stable")
    return Lists(np.take_along_axis(lists.items, order, 1), np.take_along_axis(lists.pairs, order, 1))
