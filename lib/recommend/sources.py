"""Trained models and the history of the moment, put together as candidate sources. Nothing here trains."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nightmill.lib.core.parallel import thread_pool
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
class Retrievers:
    """What it takes to find candidates and to put them in lists."""

    by_name: dict[str, Source]
    """The sources that are turned on and that the data can feed, in the order of `SOURCES`."""
    eligible: Eligible
    popular: Popular
    categories: sparse.csr_array
    """Items × categories."""

    def of_users(self, users: range) -> "Retrievers":
        """For these users alone, numbered from 0."""
        part = slice(users.start, users.stop)
        by_name = {name: source.of_users(part) for name, source in self.by_name.items()}
        eligible = Eligible(self.eligible.allowed, self.eligible.excluded[part])
        return Retrievers(by_name, eligible, self.popular, self.categories)


@dataclass(frozen=True)
class Sources(Retrievers):
    history: History
    neighbours: Neighbours
    patterns: Floats | None


def build_sources(
    history: History, models: Models, recipe: Recipe, wanted: Collection[str], allowed: Flags, similar: int = 0
) -> Sources:
    """`similar` is how many neighbours of each item to find, if more than the textbook rule needs."""
    data, horizon = history.data, history.goal.horizon
    found, spaces = _trained_sources(history, models, recipe)
    with thread_pool() as threads:
        counted = {}
        if data.timed and "next" in wanted:
            counted["next"] = threads.submit(retrieval.next_source, history)
        finding = threads.submit(_neighbours, spaces, allowed, max(similar, retrieval.SIMILAR_EACH))
        counting = threads.submit(popular_items, history, recipe.trending.half_life * horizon, allowed)
        if history.goal.repeats:
            counted["history"] = threads.submit(retrieval.history_source, history, recipe.history.half_life * horizon)
        if data.item_tags.matrix.nnz and "new" in wanted:
            counted["new"] = threads.submit(retrieval.new_source, history, allowed)
        neighbours, popular = finding.result(), counting.result()
        counted["trending"] = threads.submit(retrieval.trending_source, history, popular)
        if spaces:
            counted["similar"] = threads.submit(retrieval.similar_source, history, neighbours)
        if len(data.categories.names):
            counted["category"] = threads.submit(retrieval.category_source, history, popular)
        if (data.user_country >= 0).any():
            counted["country"] = threads.submit(retrieval.country_source, history, popular)
    found |= {name: source.result() for name, source in counted.items()}
    by_name: dict[str, Source] = {name: found[name] for name in SOURCES if name in found and name in wanted}
    patterns = None if models.patterns is None else rows_at(models.patterns, positions(models.item_ids, data.item_ids))
    eligible = Eligible(allowed, history.excluded)
    return Sources(by_name, eligible, popular, data.categories.matrix, history, neighbours, patterns)


def _neighbours(spaces: list[Floats], allowed: Flags, count: int) -> Neighbours:
    neighbours = Neighbours(np.full((len(allowed), count), -1), np.zeros((len(allowed), count), np.float32))
    for vectors in spaces:
        neighbours = neighbours.completed_by(nearest(vectors, allowed, count, of=neighbours.items[:, 0] < 0))
    return neighbours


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
