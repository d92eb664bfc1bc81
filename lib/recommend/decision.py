"""The nightly decision between a newly tuned recipe, the one in service and recent popularity.

The model in service has seen the latest window, so recipes are compared and not fitted models: each is fitted afresh
on the rows before that window, and its ranker on the windows before that.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.memory import release_memory
from nightmill.lib.recommend.effort import Effort
from nightmill.lib.recommend.metrics import Quality, resamples
from nightmill.lib.recommend.models import fit_models, refit_changed
from nightmill.lib.recommend.ranker import Ranker
from nightmill.lib.recommend.ranker_training import Examples, fit_ranker
from nightmill.lib.recommend.recipe import RANKER, Recipe
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.sources import build_sources
from nightmill.lib.recommend.validation import Trial
from nightmill.lib.recommend.windows import Window

CONFIDENCE = 0.8
"""The share of bootstrap samples in which the new recipe must win to replace the one in service."""


@dataclass(frozen=True)
class Contender:
    recipe: Recipe
    trial: Trial
    """On the latest window."""
    rankings: dict[str, Quality]
    """Every way of ordering that window's candidates."""
    examples: list[Examples]
    """From all windows, the latest first."""

    @property
    def quality(self) -> Quality:
        return self.rankings[self.recipe.rank_by]


@dataclass(frozen=True)
class Decision:
    new: Contender
    in_service: Contender | None
    """None on a first night, and where the data or the settings no longer allow that recipe."""
    wins: float
    """The share of bootstrap samples in which the new recipe is the better."""

    @property
    def winner(self) -> Contender:
        return self.in_service if self.in_service and self.wins < CONFIDENCE else self.new


def decide(
    windows: Sequence[Window],
    tuned: Recipe,
    in_service: Recipe | None,
    settings: RecommendSettings,
    effort: Effort,
    seed: int,
    advance: Callable[[float], None] = lambda _: None,
) -> Decision:
    """`windows` run from the latest back. `advance` is called once for each."""
    recipes = [tuned]
    if in_service and in_service.ranked_by(tuned.rank_by) != tuned:
        recipes.append(in_service)
    earlier = []
    # The latest comes last, since its trials are kept. So only one history is held at a time.
    for window in windows[1:] if settings.rank_by in ("auto", RANKER) else []:
        earlier.append([Examples.of(trial) for trial in _trials(copy(window), recipes, settings, effort, seed)])
        advance(1)
    latest = _trials(copy(windows[0]), recipes, settings, effort, seed)
    examples = [[Examples.of(trial), *(found[place] for found in earlier)] for place, trial in enumerate(latest)]
    advance(1)
    rankings = [_rankings(trial, found[1:], effort, seed) for trial, found in zip(latest, examples, strict=True)]

    new = Contender(tuned.ranked_by(_best(rankings[0], settings)), latest[0], rankings[0], examples[0])
    if (
        in_service is None
        or in_service.rank_by not in rankings[-1]
        or settings.rank_by not in ("auto", in_service.rank_by)
    ):
        return Decision(new, None, 1.0)
    # Not even a ranker that is in service stays where one of its own sources does better alone.
    rank_by = _best(rankings[-1], settings) if in_service.rank_by == RANKER else in_service.rank_by
    old = Contender(in_service.ranked_by(rank_by), latest[-1], rankings[-1], examples[-1])
    gains = new.quality.ndcg - old.quality.ndcg
    return Decision(new, old, float(np.mean([gains[users].mean() > 0 for users in resamples(len(gains))])))


def final_ranker(winner: Contender, effort: Effort, seed: int) -> Ranker | None:
    """Fitted on the latest window too, now that it has served for the decision."""
    return fit_ranker(winner.examples, effort.ranker_steps, seed) if winner.recipe.rank_by == RANKER else None


def _trials(
    window: Window, recipes: Sequence[Recipe], settings: RecommendSettings, effort: Effort, seed: int
) -> list[Trial]:
    release_memory()
    history, trials = window.history, []
    shared = fit_models(history, recipes[0], settings, effort, seed)
    for recipe in recipes:
        models = refit_changed(shared, history, recipes[0], recipe, seed)
        sources = build_sources(history, models, recipe, settings.sources, history.data.available)
        trials.append(Trial(window, sources, effort.depth))
    return trials


def _rankings(trial: Trial, earlier: Sequence[Examples], effort: Effort, seed: int) -> dict[str, Quality]:
    rankings = trial.single_sources()
    if ranker := fit_ranker(earlier, effort.ranker_steps, seed):
        rankings[RANKER] = trial.quality(ranker.score(trial.columns, trial.candidates.pairs.starts))
    return rankings


def _best(rankings: dict[str, Quality], settings: RecommendSettings) -> str:
    """A tie goes to the simpler: `trending` is the first of `rankings`, and the ranker the last."""
    if settings.rank_by in rankings:
        return settings.rank_by
    if settings.rank_by not in ("auto", RANKER):
        raise ConfigError(
            f"recommend.rank_by is '{settings.rank_by}', but this data can only feed {', '.join(rankings)}."
        )
    return max(rankings, key=lambda name: rankings[name].ndcg.mean())
