"""Trained models and the history of the moment, put together as candidate sources. Nothing here trains."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nightmill.lib.recommend import retrieval
from nightmill.lib.recommend.als import als_source
from nightmill.lib.recommend.arrays import Flags, Floats, positions, rows_at, unit_length
from nightmill.lib.recommend.history import History
from nightmill.lib.recommend.models import Models
from nightmill.lib.recommend.neighbours import Neighbours, nearest
from nightmill.lib.recommend.popular import Popular, popular_items
from nightmill.lib.recommend.recipe import Recipe
from nightmill.lib.recommend.scorers import Eligible, Source, TableSource, VectorSource
from nightmill.lib.recommend.settings import SOURCES


@dataclass(frozen=True)
class Sources:
    history: History
    eligible: Eligible
    popular: Popular
    neighbours: Neighbours
    by_name: dict[str, Source]
    """Those that are turned on and that the data can feed, in the order of `SOURCES`."""
    patterns: Floats | None


def build_sources(
    history: History, models: Models, recipe: Recipe, wanted: Collection[str], allowed: Flags, similar: int = 0
) -> Sources:
    """`similar` is how many neighbours of each item to find, if more than the textbook rule needs."""
    data, horizon = history.data, history.goal.horizon
    popular = popular_items(history, recipe.trending.half_life * horizon, allowed)
    found, spaces = _trained_sources(history, models, recipe)
    count = max(similar, retrieval.SIMILAR_EACH)
    neighbours = Neighbours(np.full((history.items, count), -1), np.zeros((history.items, count), np.float32))
    for vectors in spaces:
        neighbours = neighbours.completed_by(nearest(vectors, allowed, count, of=neighbours.items[:, 0] < 0))

    found["trending"] = retrieval.trending_source(history, popular)
    if spaces:
        found["similar"] = retrieval.similar_source(history, neighbours)
    if len(data.categories.names):
        found["category"] = retrieval.category_source(history, popular)
    if (data.user_country >= 0).any():
        found["country"] = retrieval.country_source(history, popular)
    if history.goal.repeats:
        found["history"] = retrieval.history_source(history, recipe.history.half_life * horizon)
    if data.timed and "next" in wanted:
        found["next"] = retrieval.next_source(history)
    if data.item_tags.matrix.nnz and "new" in wanted:
        found["new"] = retrieval.new_source(history, allowed)
    by_name: dict[str, Source] = {name: found[name] for name in SOURCES if name in found and name in wanted}
    patterns = None if models.patterns is None else rows_at(models.patterns, positions(models.item_ids, data.item_ids))
    return Sources(history, Eligible(allowed, history.excluded), popular, neighbours, by_name, patterns)


def _trained_sources(history: History, models: Models, recipe: Recipe) -> tuple[dict[str, Source], list[Floats]]:
    """The models in the history's numbering, and their item vectors in the order in which they judge similarity."""
    data, found, spaces = history.data, dict[str, Source](), []
    items = positions(models.item_ids, data.item_ids)
    if models.als is not None:
        found["als"] = als = als_source(history, recipe.als, rows_at(models.als, items))
        # The length of an ALS vector says how popular the item is, and not what it is like.
        spaces.append(unit_length(als.item_vectors))
    if models.ease is not None:
        known = np.flatnonzero(items >= 0)
        renumber = sparse.csr_array((np.ones(len(known)), (known, items[known])), (history.items, len(models.item_ids)))
        taste = history.taste(recipe.ease.half_life * history.goal.horizon)
        found["ease"] = TableSource(taste, sparse.csr_array(renumber @ models.ease @ renumber.T))
    if models.towers:
        inputs = models.towers.inputs(history, data.user_tags, data.item_tags)
        found["two_tower"] = towers = VectorSource(*models.towers.vectors(inputs))
        spaces.append(towers.item_vectors)
    if models.cf:
        users = models.cf.user_vectors[positions(models.cf.user_ids, data.user_ids)]
        vectors = rows_at(models.cf.item_vectors, positions(models.cf.item_ids, data.item_ids))
        found["cf"] = VectorSource(users, vectors)
        spaces.append(vectors[:, :-2])
    return found, spaces
