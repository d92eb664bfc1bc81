"""The candidate sources' scorers, built from their fitted models and the current history. Nothing here trains."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from nightmill.lib.core.errors import UserError
from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.recommend.arrays import Columns, Flags, Floats, Ints, Texts, positions, rows_at, unit_length
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.data.popular import Popular, popular_items
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.kernels.neighbours import Neighbours, nearest_in_any
from nightmill.lib.recommend.kernels.scorers import Eligible, Scorer, TableScorer, VectorScorer
from nightmill.lib.recommend.ranking.history_features import item_features, overall_means
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, SourceContext
from nightmill.lib.recommend.sources.user_sides import USER_SIDES, keys_of, latest_items

SVD = "patterns"
SVD_RANKS = (12, 32, 96)
NEIGHBOURS = 10
Models = dict[str, Any]
"""Each fitted source's arrays, the `item_ids` of the fit, and under `SVD` the item vectors for the ranker."""


@dataclass(frozen=True)
class Retrievers:
    """All that a worker needs to find candidates and put them in lists. It holds data, and no source's functions."""

    by_name: dict[str, Scorer]
    """The sources that are turned on and that the data can feed."""
    depths: dict[str, int | None]
    eligible: Eligible
    popular: Popular
    categories: sparse.csr_array
    """Items × categories."""


@dataclass(frozen=True)
class SharedFeatures:
    """The part of the ranker's features that is the same for every user."""

    items: Columns
    means: dict[str, float]
    directions: dict[str, Floats]
    """Item vectors of length 1, by the name of their source or by their rank in the SVD."""


@dataclass(frozen=True)
class Sources(Retrievers):
    specs: Mapping[str, CandidateSourceSpec]
    history: History
    """Of the users who can be scored. With only the items' side, it has one user, and what is known of the items."""
    neighbours: Neighbours
    shared_features: SharedFeatures
    data: Dataset
    given: dict[str, dict[str, Any]]
    """By source, what its function in `user_sides` needs."""
    key_names: dict[str, Texts]
    """By source, the words for `{key}` in its reason."""

    def of_users(self, users: range) -> "Sources":
        """For these users of `data` alone, numbered from 0."""
        history, part = self.history.of_users(self.data.of_users(users)), slice(users.start, users.stop)
        by_name = {
            name: scorer.with_keys(
                keys_of(name, history, self.given[name], part) if name in USER_SIDES else scorer.keys[part]
            )
            for name, scorer in self.by_name.items()
        }
        eligible = Eligible(self.eligible.allowed, history.excluded)
        return replace(self, by_name=by_name, eligible=eligible, history=history, data=history.data)

    def retrievers(self) -> Retrievers:
        return Retrievers(self.by_name, self.depths, self.eligible, self.popular, self.categories)


def _shared_features(history: History, models: Models, cosines: Mapping[str, Scorer]) -> SharedFeatures:
    items = item_features(history)
    directions = {name: unit_length(one.item_vectors) for name, one in cosines.items() if isinstance(one, VectorScorer)}
    if SVD in models and history.pair_count:
        svd = rows_at(models[SVD], positions(models["item_ids"], history.data.item_ids))
        # What all users share does not tell them apart, so the vectors are centred on the mean interaction.
        touches = np.bincount(history.pair_item, minlength=history.items)
        centred = (svd - np.average(svd, 0, touches).astype(np.float32)) * svd.any(1, keepdims=True)
        directions |= {str(rank): unit_length(centred[:, :rank]) for rank in SVD_RANKS}
    return SharedFeatures(items, overall_means(history, items), directions)


def build_scorer(
    spec: CandidateSourceSpec,
    history: History,
    models: Models,
    params: SourceHyperparameters,
    allowed: Flags,
    own: History | None = None,
    **shared: Any,
) -> Scorer | None:
    """`shared` replaces fields of the `SourceContext`."""
    data, model = history.data, models.get(spec.model_key)
    if spec.fit and model is None:
        return None
    items = positions(models["item_ids"], data.item_ids) if spec.fit else np.arange(history.items)
    popular = partial(popular_items, history, params.popularity_half_life, allowed)
    own = own if own and spec.name in USER_SIDES else history
    context = SourceContext(history, own, params.of(spec), model, items, np.arange(own.users), allowed, popular)
    if (factors := spec.build(replace(context, **shared))) is None:
        return None
    (left, right), has_key = factors, "{key}" in str(spec.reason)
    keys = len(spec.key_names(data)) if has_key else left.shape[-1]
    # The compiled loops check no bounds.
    if (left.shape, right.shape) != (shapes := ((own.users, keys), (keys, history.items))):
        raise UserError(f"The source {spec.name} gave factors of shapes {left.shape, right.shape}, not {shapes}.")
    if has_key or sparse.issparse(left) or sparse.issparse(right):
        return TableScorer(sparse.csr_array(left), sparse.csr_array(right))
    return VectorScorer(left, right.T)


def build_sources(
    history: History,
    models: Models,
    params: SourceHyperparameters,
    settings: RecommendSettings,
    allowed: Flags,
    whole: Dataset | None = None,
    users: Ints | None = None,
) -> Sources:
    """For the users of `history`, or only for some `users` of it.

    Or else for those of `whole`, of which `history` may be a sample. The sources then keep no history, and are only
    ready through `of_users`.
    """
    specs, data, spaces = settings.source_specs(), history.data, []
    own = history.of_users(data.of_users(range(min(history.users, 1)))) if whole else history
    build = partial(build_scorer, history=history, models=models, params=params, allowed=allowed, own=own)
    asked: Flags | bool = True
    if users is not None and not settings.has_plugin_sources:
        build, asked = partial(build, users=users), latest_items(history, {})[users].sum(axis=0) > 0
    # The sources with item embeddings come first, since the others may ask for similar items.
    scorers = {name: build(spec) for name, spec in specs.items() if spec.item_embedding}
    for name, scorer in scorers.items():
        if (embed := specs[name].item_embedding) and isinstance(scorer, VectorScorer):
            spaces.append(embed(scorer.item_vectors))
    with thread_pool() as threads:
        neighbours = threads.submit(nearest_in_any, spaces, allowed, NEIGHBOURS, asked).result
        popular = threads.submit(popular_items, history, params.popularity_half_life, allowed).result
        build = partial(build, popular=popular, neighbours=lambda: neighbours() if spaces else None)
        others = [name for name in specs if name not in scorers and settings.retrieves(name)]
        scorers |= zip(others, threads.map(build, [specs[name] for name in others]), strict=True)
    by_name = {name: scorer for name in specs if settings.retrieves(name) and (scorer := scorers[name])}
    depths, eligible = {name: specs[name].depth for name in by_name}, Eligible(allowed, own.excluded)
    cosines = {name: scorer for name, scorer in by_name.items() if specs[name].cosine_feature}
    shared = _shared_features(history, models, cosines)
    given: dict[str, dict[str, Any]] = {name: dict(params.of(specs[name])) for name in by_name if name in USER_SIDES}
    for name, scorer in by_name.items():
        if arrays := specs[name].request_arrays:
            vectors = {"item_vectors": scorer.item_vectors} if isinstance(scorer, VectorScorer) else {}
            given[name] |= arrays(whole or data, models.get(specs[name].model_key), given[name] | vectors)
    names = {name: specs[name].key_names(data) for name in by_name if "{key}" in str(specs[name].reason)}
    retrievers = by_name, depths, eligible, popular(), data.categories.matrix
    return Sources(*retrievers, specs, own, neighbours(), shared, whole or data, given, names)
