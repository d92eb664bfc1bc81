"""The candidate sources that need no training: they are counted afresh from the history at every refresh."""

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.arrays import Flags
from nightmill.lib.recommend.history import History
from nightmill.lib.recommend.neighbours import Neighbours
from nightmill.lib.recommend.popular import Popular
from nightmill.lib.recommend.scorers import TableSource, largest_per_row

LAST_ITEMS, SIMILAR_EACH = 10, 10
TOP_CATEGORIES, TOP_OF_CATEGORY = 3, 10
TOP_OF_COUNTRY = 20
RULE_DEPTHS = {
    "similar": LAST_ITEMS * SIMILAR_EACH,
    "category": TOP_CATEGORIES * TOP_OF_CATEGORY,
    "country": TOP_OF_COUNTRY,
}
"""The three textbook rules fix their own numbers of candidates."""

TRENDING_ITEMS = 1_000
STEPS_AHEAD, FOLLOWERS = 5, 100
NEW_ITEMS = 1_000


def similar_source(history: History, neighbours: Neighbours) -> TableSource:
    """The 10 most similar items to each of the user's last 10."""
    last = (history.pair_recency < LAST_ITEMS) & ~np.isnan(history.pair_last_day)
    return TableSource(history.matrix(last), neighbours.table(SIMILAR_EACH))


def category_source(history: History, popular: Popular) -> TableSource:
    """The top 10 of each of the user's 3 most used categories."""
    used = history.matrix(history.strength(np.inf)) @ history.data.categories.matrix
    used = sparse.csr_array(used / np.maximum(used.sum(axis=1), 1e-9)[:, None])
    return TableSource(largest_per_row(used, TOP_CATEGORIES), largest_per_row(popular.by_category, TOP_OF_CATEGORY))


def country_source(history: History, popular: Popular) -> TableSource:
    """The top 20 of the user's country."""
    placed = np.flatnonzero(history.data.user_country >= 0)
    shape = history.users, len(history.data.countries)
    home = sparse.csr_array((np.ones(len(placed)), (placed, history.data.user_country[placed])), shape)
    return TableSource(home, largest_per_row(popular.by_country, TOP_OF_COUNTRY))


def trending_source(history: History, popular: Popular) -> TableSource:
    everyone = sparse.csr_array(np.ones((history.users, 1), np.float32))
    return TableSource(everyone, largest_per_row(sparse.csr_array(popular.overall[None]), TRENDING_ITEMS))


def history_source(history: History, half_life: float) -> TableSource:
    """The user's own items, the frequent and recent first."""
    return TableSource(history.matrix(history.strength(half_life)), sparse.eye_array(history.items, format="csr"))


def next_source(history: History) -> TableSource:
    """What people took within a few steps after the items that the user took last."""
    likes, order, shape = history.likes, history.time_order, (history.items, history.items)
    users, items, days = likes.user, likes.item[order], likes.day[order]
    weight = (history.influence[users] * history.decay(days, 4 * history.goal.horizon)).astype(np.float32)
    follows = sparse.csr_array(shape, dtype=np.float32)
    for step in range(1, STEPS_AHEAD + 1):
        chain = (users[:-step] == users[step:]) & (items[:-step] != items[step:])
        follows += sparse.csr_array((weight[step:][chain] / step, (items[:-step][chain], items[step:][chain])), shape)
    # The added 3 keeps a single sighting from counting as a certainty.
    follows.data *= (1 / (follows.sum(axis=1) + 3)).repeat(np.diff(follows.indptr))
    chances = largest_per_row(follows, FOLLOWERS)
    recent = (history.pair_recency < 5 * LAST_ITEMS) & ~np.isnan(history.pair_last_day)
    return TableSource(history.matrix(recent / (3 + history.pair_recency)), chances)


def new_source(history: History, allowed: Flags) -> TableSource:
    """Items first seen within two horizons, or never, by how well their tags fit the user's likes."""
    age = np.nan_to_num(history.data.now - history.first_day, nan=2 * history.goal.horizon)
    newest = np.flatnonzero((age <= 2 * history.goal.horizon) & allowed)
    new = np.zeros(history.items, np.float32)
    new[newest[np.argsort(age[newest], kind="stable")[:NEW_ITEMS]]] = 1
    users, items = history.content
    table = sparse.csr_array(items.T * new)
    table.eliminate_zeros()
    return TableSource(users, table)
