"""All that a request needs of one night's sources, as arrays that can be saved.

For `forget`, an array named `user_…` has a row for each of `user_ids`, and may end with one for a visitor. A group
under `by_user` has any number of entries for each, ordered by its array `user`.
"""

from dataclasses import asdict, dataclass
from typing import Any

from scipy import sparse

from nightmill.lib.recommend.arrays import Arrays, Floats, Ints, flattened
from nightmill.lib.recommend.kernels.scorers import VectorScorer
from nightmill.lib.recommend.ranking.retrieval import Sources
from nightmill.lib.recommend.recommender import Recommender, reserved_places
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.sources.user_sides import USER_SIDES


def snapshot(recommender: Recommender, sources: Sources, settings: RecommendSettings, seed: int) -> Arrays:
    history, data = sources.history, sources.data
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
        "first_day": data.first_day,
        "category_names": data.categories.names,
        "categories": _packed(data.categories.matrix),
        "content": _packed(history.item_profiles),
        "sources": {name: _source(sources, name) for name in sources.by_name},
        "by_user": {},
    }
    for name in sources.by_name.keys() - USER_SIDES.keys():
        keys = sparse.csr_array(sources.by_name[name].keys).tocoo()
        tree["by_user"][f"keys_{name}"] = {"user": keys.row, "key": keys.col, "value": keys.data}
    if recommender.ranker:
        tree |= {"ranker": recommender.ranker.to_arrays(), "features": vars(sources.shared_features)}
    rows: dict[str, Any] = {
        f"by_user/rows/{name}": _Taken(values, data.by_user[0]) for name, values in vars(data.rows).items()
    }
    return flattened(tree) | rows


@dataclass(frozen=True)
class _Taken:
    """`values[order]`, made only while it is being saved."""

    values: Floats
    order: Ints

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return self.values[self.order]


def _source(sources: Sources, name: str) -> dict[str, Any]:
    scorer, arrays = sources.by_name[name], {"depth": sources.specs[name].depth or 0, **sources.given.get(name, {})}
    if isinstance(scorer, VectorScorer):
        return arrays | {"item_vectors": scorer.item_vectors}
    return arrays | {"table": _packed(scorer.table)}


def _packed(matrix: sparse.csr_array) -> dict[str, Any]:
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "shape": matrix.shape}
