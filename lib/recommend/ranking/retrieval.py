"""Fitting the candidate sources, and building their scorers from the fitted models and the current history."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from nightmill.lib.core.errors import UserError
from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.core.threads import usable_cpus
from nightmill.lib.recommend.arrays import Flags, Floats, positions, rows_at
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.data.popular import Popular, popular_items
from nightmill.lib.recommend.data.svd import fit_svd
from nightmill.lib.recommend.hyperparameters import RecommenderHyperparameters
from nightmill.lib.recommend.kernels.neighbours import Neighbours, nearest_in_any
from nightmill.lib.recommend.kernels.scorers import Eligible, Scorer, TableScorer, VectorScorer
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.sources import FALLBACK, built_in
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, FitContext, SourceContext

SVD, SVD_RANK = "patterns", 96
FEWEST_NEIGHBOURS = 10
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


def fit_sources(
    specs: Iterable[CandidateSourceSpec], context: FitContext, params: RecommenderHyperparameters
) -> Models:
    """One after the other."""
    return {spec.model_key: spec.fit(replace(context, params=params.of(spec))) for spec in specs if spec.fit}


def fit_models(context: FitContext, params: RecommenderHyperparameters, settings: RecommendSettings) -> Models:
    history, specs = context.history, [spec for name, spec in settings.source_specs().items() if settings.trains(name)]
    alone, single, rest = ([spec for spec in specs if spec.cpus == cpus] for cpus in ("all", "one", "rest"))

    def fit_rest() -> Models:
        with threadpool_limits(max(usable_cpus() - bool(single), 1), "openmp"):
            svd = fit_svd(history, SVD_RANK, context.seed)[1] if history.learnable else None
            return {SVD: svd} | fit_sources(rest, context, params)

    models = {"item_ids": history.data.item_ids} | fit_sources(alone, context, params)
    with thread_pool() as threads:
        fits = threads.submit(fit_rest), threads.submit(fit_sources, single, context, params)
    return {name: model for name, model in (models | fits[0].result() | fits[1].result()).items() if model is not None}


def scorer_of(spec: CandidateSourceSpec, context: SourceContext) -> Scorer | None:
    if (spec.fit and context.model is None) or (factors := spec.build(context)) is None:
        return None
    (left, right), data = factors, context.history.data
    is_sparse, has_key = sparse.issparse(left) or sparse.issparse(right), "{key}" in str(spec.reason)
    keys = len(spec.key_names(data)) if has_key else left.shape[-1]
    # The compiled loops check no bounds.
    if (left.shape, right.shape) != (shapes := ((len(data.user_ids), keys), (keys, len(data.item_ids)))):
        raise UserError(f"The source {spec.name} gave factors of shapes {left.shape, right.shape}, not {shapes}.")
    if has_key and not is_sparse:
        raise UserError(f"The source {spec.name} has {{key}} in its reason, so one of its factors must be sparse.")
    return TableScorer(sparse.csr_array(left), sparse.csr_array(right)) if is_sparse else VectorScorer(left, right.T)


def popularity_days(params: RecommenderHyperparameters, horizon: float) -> float:
    """The half-life of popularity."""
    return params.of(built_in(FALLBACK))["half_life"] * horizon


def source_context(history: History, params: RecommenderHyperparameters, allowed: Flags) -> SourceContext:
    """For all users, and a source that has no model and no hyperparameters."""
    popular = partial(popular_items, history, popularity_days(params, history.target.horizon), allowed)
    return SourceContext(
        history, {}, None, np.arange(history.items), np.arange(history.users), allowed, popular, lambda: None
    )


def build_sources(
    history: History,
    models: Models,
    params: RecommenderHyperparameters,
    settings: RecommendSettings,
    allowed: Flags,
    similar: int = 0,
) -> Sources:
    """`similar` is how many neighbours of each item to find, if more than the sources need."""
    specs, items = settings.source_specs(), positions(models["item_ids"], history.data.item_ids)
    shared = replace(source_context(history, params, allowed), fitted_items=items)

    def build(name: str) -> Scorer | None:
        spec = specs[name]
        return scorer_of(spec, replace(shared, params=params.of(spec), model=models.get(spec.model_key)))

    # The sources with item embeddings come first, since the others may ask for similar items.
    scorers = {name: build(name) for name, spec in specs.items() if spec.item_embedding}
    spaces = [
        embed(scorer.item_vectors)
        for name, scorer in scorers.items()
        if (embed := specs[name].item_embedding) and isinstance(scorer, VectorScorer)
    ]
    with thread_pool() as threads:
        neighbours = threads.submit(nearest_in_any, spaces, allowed, max(similar, FEWEST_NEIGHBOURS)).result
        popular = threads.submit(shared.popular).result
        shared = replace(shared, popular=popular, neighbours=neighbours if spaces else shared.neighbours)
        others = [name for name in specs if name not in scorers and settings.retrieves(name)]
        scorers |= zip(others, threads.map(build, others), strict=True)
    by_name = {name: scorer for name in specs if settings.retrieves(name) and (scorer := scorers[name])}
    depths, eligible = {name: specs[name].depth for name in by_name}, Eligible(allowed, history.excluded)
    svd = rows_at(models[SVD], items) if SVD in models else None
    return Sources(
        by_name, depths, eligible, popular(), history.data.categories.matrix, specs, history, neighbours(), svd
    )
