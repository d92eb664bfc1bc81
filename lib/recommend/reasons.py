"""Why an item is in a user's list, in words that are true of that user."""

import numpy as np

from nightmill.lib.recommend.arrays import Ints, Texts
from nightmill.lib.recommend.dataset import Dataset
from nightmill.lib.recommend.scorers import Pairs, TableSource
from nightmill.lib.recommend.shards import Ranked
from nightmill.lib.recommend.sources import Sources

WORDING = {
    "history": "you {verb} this before",
    "ease": "because you {verb} {}",
    "next": "chosen with or after {}, which you {verb}",
    "similar": "similar to {}, which you {verb}",
    "als": "chosen by people whose taste is like yours",
    "two_tower": "fits your taste",
    "cf": "among your highest predicted ratings",
    "new": "new or undiscovered, and like what you chose before",
    "category": "popular in {}",
    "country": "popular in {}",
    "trending": "popular right now",
    "faded": "was popular earlier",
    "profile": "chosen by people like you",
    "rest": "more from the catalogue",
}
KINDS = list(WORDING)
VERBS = ("showed interest in", "bought", "liked")
HANDICAP = {"history": -1000, "als": 10, "two_tower": 10, "cf": 10, "category": 5, "country": 5}
"""The source that placed the item highest gives the reason. These places are added, to prefer the telling ones."""


def explain(sources: Sources, shard: Ranked) -> Texts:
    """A reason for each entry of the lists, row by row and without the padding."""
    history, users, lists = sources.history, shard.pairs.users, shard.lists
    rows, places = np.nonzero(lists.items >= 0)
    items = lists.items[rows, places]
    liked = sources.popular.overall[items] > 0
    kinds, best = np.where(liked, KINDS.index("trending"), KINDS.index("rest")), np.full(len(items), np.inf)
    idle = history.activity[users[rows]] == 0
    blank = idle & (np.diff(history.data.user_tags.matrix[users].indptr)[rows] == 0)
    for name, ranks in shard.places.items():
        place = ranks[rows, places] + HANDICAP.get(name, 0)
        if name in ("als", "two_tower"):
            # With few items left, a model also retrieves those that it has nothing to say for.
            place[sources.by_name[name].score(Pairs.of(users, rows, items)) <= 0] = np.nan
            # Nor can it say whom a user is like who has neither likes nor a profile.
            place[blank] = np.nan
        kinds[place < best] = KINDS.index(name)
        best = np.fmin(best, place)
    kinds[(kinds == KINDS.index("two_tower")) & idle] = KINDS.index("profile")
    kinds[(kinds == KINDS.index("trending")) & ~history.liked_lately[items]] = KINDS.index("faded")

    keys, verbs = np.zeros(len(items), np.int64), np.zeros(len(items), np.int64)
    for name, source in sources.by_name.items():
        chosen = np.flatnonzero(kinds == KINDS.index(name))
        if isinstance(source, TableSource) and "{" in WORDING[name]:
            keys[chosen] = source.main_keys(Pairs.of(users, rows[chosen], items[chosen]))
            if "{verb}" in WORDING[name]:
                verbs[chosen] = _verbs(sources, users[rows[chosen]], keys[chosen])
    texts, forms = np.empty(len(items), object), kinds * len(VERBS) + verbs
    for form in np.unique(forms):
        kind, verb = divmod(form, len(VERBS))
        texts[forms == form] = _words(history.data, KINDS[kind], VERBS[verb], keys[forms == form])
    return texts


def _verbs(sources: Sources, users: Ints, items: Ints) -> Ints:
    history = sources.history
    pairs = history.pairs(users, items)
    return np.select([history.pair_units[pairs] > 0, ~np.isnan(history.pair_rating[pairs])], [1, 2], 0)


def _words(data: Dataset, kind: str, verb: str, keys: Ints) -> str | Texts:
    before, named, after = WORDING[kind].replace("{verb}", verb).partition("{}")
    names = {"category": data.categories.names, "country": data.countries}.get(kind, data.titles)
    return before + names[keys] + after if named else before
