"""Why an item is in a user's list, in words that are true of that user."""

import numpy as np

from nightmill.lib.recommend.arrays import Flags, Texts
from nightmill.lib.recommend.kernels.scorers import Pairs, TableScorer
from nightmill.lib.recommend.ranking.retrieval import Sources
from nightmill.lib.recommend.ranking.shards import ShardLists
from nightmill.lib.recommend.settings import NEW_ITEMS, PROMOTED
from nightmill.lib.recommend.sources import FALLBACK
from nightmill.lib.recommend.sources.spec import Listed

NO_REASON = "more from the catalogue"
NEW = "new or undiscovered"
UNNAMED = "goes with what you chose before"
VERBS = ("showed interest in", "bought", "liked")
LAST_RANK = 1e9


def explain(shard: ShardLists) -> Texts:
    """A reason for each entry of the lists, row by row and without the padding."""
    rows, places = np.nonzero(shard.lists.items >= 0)
    sources, users, items = shard.sources, np.arange(len(shard.pairs.users)), shard.lists.items[rows, places]
    found = {name: ranks[rows, places] for name, ranks in shard.places.items()}
    ranks = {name: found[name] + sources.specs[name].reason_penalty for name in sources.by_name}
    # Popularity explains any liked item that no other source does.
    popularity = sources.popular.overall[items]
    ranks[FALLBACK] = np.fmin(ranks.get(FALLBACK, np.nan), np.where(popularity > 0, LAST_RANK, np.nan))
    reasons, chosen, best = [(FALLBACK, NO_REASON)], np.zeros(len(items), np.int64), np.full(len(items), np.inf)
    for name, rank in ranks.items():
        if isinstance(reason := sources.specs[name].reason, str):
            wordings: dict[str, Flags | bool] = {reason: True}
        else:
            scores = popularity if name == FALLBACK else sources.by_name[name].score(Pairs.of(users, rows, items))
            listed = Listed(sources.history, users[rows], items, scores)
            wordings = {wording: condition(listed) for wording, condition in reason.items()}
        for wording, is_true in wordings.items():
            better = (rank < best) & is_true
            chosen[better], best[better] = len(reasons), rank[better]
            reasons.append((name, wording))
    texts = np.empty(len(items), object)
    for number, (name, wording) in enumerate(reasons):
        own = chosen == number
        texts[own] = _filled_in(sources, name, wording, Pairs.of(users, rows[own], items[own]))
    if NEW_ITEMS in found:
        new = ~np.isnan(found[NEW_ITEMS])
        texts[new] = NEW
        if "new" in sources.by_name:
            texts[new & (sources.by_name["new"].score(Pairs.of(users, rows, items)) > 0)] = sources.specs["new"].reason
    if PROMOTED in found:
        texts[~np.isnan(found[PROMOTED])] = PROMOTED
    return texts


def _filled_in(sources: Sources, name: str, wording: str, pairs: Pairs) -> str | Texts:
    scorer, history = sources.by_name.get(name), sources.history
    if "{" not in wording or not isinstance(scorer, TableScorer):
        return wording
    keys, texts = scorer.main_keys(pairs), np.empty(len(pairs.items), object)
    verbs = np.zeros(len(keys), np.int64)
    if "{verb}" in wording:
        taken = history.pairs(pairs.users[pairs.rows], keys)
        verbs = np.select([history.pair_units[taken] > 0, ~np.isnan(history.pair_rating[taken])], [1, 2], 0)
    for number, verb in enumerate(VERBS):
        before, has_key, after = wording.replace("{verb}", verb).partition("{key}")
        own = verbs == number
        texts[own] = before + sources.key_names[name][keys[own]] + after if has_key else before
    if "{verb}" in wording:  # A blocked item, such as postage, is no more to be named than to be offered.
        texts[~sources.eligible.allowed[keys]] = UNNAMED
    return texts
