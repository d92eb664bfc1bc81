"""The trained models behind the candidate sources."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.core.threads import usable_cpus
from nightmill.lib.recommend.als import fit_als
from nightmill.lib.recommend.arrays import Floats, Named, Texts, nested, under
from nightmill.lib.recommend.collaborative import fit_collaborative
from nightmill.lib.recommend.ease import fit_ease
from nightmill.lib.recommend.effort import Effort
from nightmill.lib.recommend.history import History
from nightmill.lib.recommend.patterns import fit_patterns
from nightmill.lib.recommend.rating_model import RatingModel, Scale
from nightmill.lib.recommend.recipe import Recipe
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.tower_training import Curve, fit_retrieval_towers
from nightmill.lib.recommend.towers import TwoTower

PATTERNS = 96


@dataclass(frozen=True)
class Models:
    """Each is None where it is turned off or the data cannot feed it."""

    item_ids: Texts
    als: Floats | None = None
    ease: sparse.csr_array | None = None
    towers: TwoTower | None = None
    cf: RatingModel | None = None
    patterns: Floats | None = None
    """Item vectors for the ranker's features alone."""
    tower_losses: Curve | None = None

    def to_arrays(self) -> Named:
        arrays = {"item_ids": self.item_ids.astype(str)}
        if self.als is not None:
            arrays["als"] = self.als
        if self.patterns is not None:
            arrays["patterns"] = self.patterns
        if self.ease is not None:
            arrays |= nested("ease", {"data": self.ease.data, "indices": self.ease.indices, "indptr": self.ease.indptr})
        if self.towers:
            arrays |= nested("towers", self.towers.to_arrays())
        if self.cf:
            arrays |= nested("cf", self.cf.to_arrays())
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Named) -> "Models":
        ease, towers, cf = (under(name, arrays) for name in ("ease", "towers", "cf"))
        shape = (len(arrays["item_ids"]),) * 2
        return cls(
            item_ids=arrays["item_ids"],
            als=arrays.get("als"),
            patterns=arrays.get("patterns"),
            ease=sparse.csr_array((ease["data"], ease["indices"], ease["indptr"]), shape) if ease else None,
            towers=TwoTower.from_arrays(towers) if towers else None,
            cf=RatingModel.from_arrays(cf) if cf else None,
        )


def fit_models(history: History, recipe: Recipe, settings: RecommendSettings, effort: Effort, seed: int) -> Models:
    models, wanted = Models(history.data.item_ids), set(settings.models)
    if "cf" in wanted and len(history.ratings):
        scale = Scale.of(history.ratings.rating)
        models = replace(models, cf=fit_collaborative(history, scale, settings.normalise, seed))
    if len(np.unique(history.likes.item)) < 2:
        return models

    def factorised() -> Models:
        with threadpool_limits(max(usable_cpus() - ("two_tower" in wanted), 1), "openmp"):
            return replace(
                models,
                patterns=fit_patterns(history, PATTERNS, seed)[1],
                als=fit_als(history, recipe.als, seed) if "als" in wanted else None,
                ease=fit_ease(history, recipe.ease) if "ease" in wanted else None,
            )

    # The towers' steps are too small to gain from a second thread, so the other models use the other CPUs meanwhile.
    with thread_pool() as threads:
        others = threads.submit(factorised)
        if "two_tower" not in wanted:
            return others.result()
        towers, losses = threads.submit(fit_retrieval_towers, history, effort.tower_steps, seed).result()
    return replace(others.result(), towers=towers, tower_losses=losses)


def refit_changed(models: Models, history: History, fitted: Recipe, recipe: Recipe, seed: int) -> Models:
    """The models of `recipe`, from those of `fitted` on the same history."""
    if models.als is not None and recipe.als != fitted.als:
        models = replace(models, als=fit_als(history, recipe.als, seed))
    if models.ease is not None and recipe.ease != fitted.ease:
        models = replace(models, ease=fit_ease(history, recipe.ease))
    return models
