"""All that a request needs of one night's sources, as arrays that can be saved.

For `forget`, an array named `user_…` has a row for each of `user_ids`, and may end with one for a visitor. A group
under `by_user` has any number of entries for each, ordered by its array `user`.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.arrays import Arrays, flattened, positions
from nightmill.lib.recommend.kernels.scorers import VectorScorer
from nightmill.lib.recommend.ranking.features import item_directions, item_features, user_features, visits_of
from nightmill.lib.recommend.ranking.retrieval import Sources
from nightmill.lib.recommend.recommender import Recommender, reserved_places
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.sources.user_sides import USER_SIDES


def snapshot(recommender: Recommender, sources: Sources, settings: RecommendSettings, seed: int) -> Arrays:
    history, data = sources.history, sources.history.data
    members = np.flatnonzero(data.rows.user >= 0)
    tree: dict[str, Any] = {
        "rules": {"n": settings.n, "cap": settings.max_per_category or 0, "holdout": settings.holdout, "seed": seed},
        "rank_by": recommender.params.rank_by,
        "depth": recommender.depth,
        "target": asdict(history.target),
        "now": data.now,
        "timed": data.timed,
        "user_ids": data.user_ids,
        "item_ids": data.item_ids,
        "allowed": sources.eligible.allowed,
        "popular": {"overall": sources.popular.overall, "order": sources.popular.order},
        "reserved": {one.name: {"items": one.items, "ranks": one.ranks} for one in reserved_places(history, settings)},
        "first_day": history.first_day,
        "category_names": data.categories.names,
        "categories": _packed(data.categories.matrix),
        "content": _packed(history.item_profiles),
        "sources": {name: _source(recommender, sources, name) for name in sources.by_name},
        "by_user": {"rows": vars(data.rows[members[np.argsort(data.rows.user[members], kind="stable")]])},
    }
    for name in sources.by_name.keys() - USER_SIDES.keys():
        keys = sparse.csr_array(sources.by_name[name].keys).tocoo()
        tree["by_user"][f"keys_{name}"] = {"user": keys.row, "key": keys.col, "value": keys.data}
    if recommender.ranker:
        items, means = item_features(history), dict[str, float]()
        user_features(history, items, visits_of(history), means)
        tree["ranker"] = recommender.ranker.to_arrays()
        tree["features"] = {"items": items, "means": means, "directions": item_directions(sources)}
    return flattened(tree)


def _source(recommender: Recommender, sources: Sources, name: str) -> dict[str, Any]:
    spec, scorer, models = sources.specs[name], sources.by_name[name], recommender.models
    arrays: dict[str, Any] = {"depth": spec.depth or 0, "params": recommender.params.of(spec)}
    if spec.request_arrays:
        fitted_items = positions(models["item_ids"], sources.history.data.item_ids)
        arrays |= spec.request_arrays(sources.history, models[spec.model_key], fitted_items)
    if isinstance(scorer, VectorScorer):
        return arrays | {"item_vectors": scorer.item_vectors}
    return arrays | {"table": _packed(scorer.table)}


def _packed(matrix: sparse.csr_array) -> dict[str, Any]:
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "shape": matrix.shape}
