"""The candidate sources' scorers, built from their fitted models and the current history. Nothing here trains."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from nightmill.lib.core.errors import UserError
from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.recommend.arrays import Flags, Floats, positions, rows_at
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.data.popular import Popular, popular_items
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.kernels.neighbours import Neighbours, nearest_in_any
from nightmill.lib.recommend.kernels.scorers import Eligible, Scorer, TableScorer, VectorScorer
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, SourceContext

SVD = "patterns"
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

    def of_users(self, users: range) -> "Retrievers":
        """For these users alone, numbered from 0."""
        part = slice(users.start, users.stop)
        by_name = {name: scorer.of_users(part) for name, scorer in self.by_name.items()}
        eligible = Eligible(self.eligible.allowed, self.eligible.excluded[part])
        return Retrievers(by_name, self.depths, eligible, self.popular, self.categories)


@dataclass(frozen=True)
class Sources(Retrievers):
    specs: Mapping[str, CandidateSourceSpec]
    history: History
    neighbours: Neighbours
    svd: Floats | None


def build_scorer(
    spec: CandidateSourceSpec,
    history: History,
    models: Models,
    params: SourceHyperparameters,
    allowed: Flags,
    **shared: Any,
) -> Scorer | None:
    """`shared` replaces fields of the `SourceContext`."""
    data, model = history.data, models.get(spec.model_key)
    if spec.fit and model is None:
        return None
    items = positions(models["item_ids"], data.item_ids) if spec.fit else np.arange(history.items)
    popular = partial(popular_items, history, params.popularity_half_life, allowed)
    context = SourceContext(history, params.of(spec), model, items, np.arange(history.users), allowed, popular)
    if (factors := spec.build(replace(context, **shared))) is None:
        return None
    (left, right), has_key = factors, "{key}" in str(spec.reason)
    keys = len(spec.key_names(data)) if has_key else left.shape[-1]
    # The compiled loops check no bounds.
    if (left.shape, right.shape) != (shapes := ((history.users, keys), (keys, history.items))):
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
) -> Sources:
    specs, data, spaces = settings.source_specs(), history.data, []
    build = partial(build_scorer, history=history, models=models, params=params, allowed=allowed)
    # The sources with item embeddings come first, since the others may ask for similar items.
    scorers = {name: build(spec) for name, spec in specs.items() if spec.item_embedding}
    for name, scorer in scorers.items():
        if (embed := specs[name].item_embedding) and isinstance(scorer, VectorScorer):
            spaces.append(embed(scorer.item_vectors))
    with thread_pool() as threads:
        neighbours = threads.submit(nearest_in_any, spaces, allowed, NEIGHBOURS).result
        popular = threads.submit(popular_items, history, params.popularity_half_life, allowed).result
        build = partial(build, popular=popular, neighbours=lambda: neighbours() if spaces else None)
        others = [name for name in specs if name not in scorers and settings.retrieves(name)]
        scorers |= zip(others, threads.map(build, [specs[name] for name in others]), strict=True)
    by_name = {name: scorer for name in specs if settings.retrieves(name) and (scorer := scorers[name])}
    depths, eligible = {name: specs[name].depth for name in by_name}, Eligible(allowed, history.excluded)
    svd = rows_at(models[SVD], positions(models["item_ids"], data.item_ids)) if SVD in models else None
    return Sources(by_name, depths, eligible, popular(), data.categories.matrix, specs, history, neighbours(), svd)
