"""The nightly choice between newly tuned hyperparameters, those in service and recent popularity.

The model in service has seen the latest window, so hyperparameters are compared and not fitted models: each set is
fitted afresh on the rows before that window, and its ranker on the windows before that.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.memory import release_memory
from nightmill.lib.recommend.budget import Budget
from nightmill.lib.recommend.data.windows import Window
from nightmill.lib.recommend.evaluation.backtest import Backtest
from nightmill.lib.recommend.hyperparameters import RecommenderHyperparameters
from nightmill.lib.recommend.ranking.metrics import ListMetrics, resamples
from nightmill.lib.recommend.ranking.ranker import Ranker
from nightmill.lib.recommend.ranking.ranker_training import Examples, fit_ranker
from nightmill.lib.recommend.ranking.retrieval import build_sources, fit_models, fit_sources
from nightmill.lib.recommend.settings import RANKER, RecommendSettings
from nightmill.lib.recommend.sources.spec import FitContext

CONFIDENCE = 0.8
"""The share of bootstrap samples in which new hyperparameters must win to replace those in service."""


@dataclass(frozen=True)
class Contender:
    params: RecommenderHyperparameters
    backtest: Backtest
    """On the latest window."""
    rankings: dict[str, ListMetrics]
    """Every way of ordering that window's candidates."""
    examples: list[Examples]
    """From all windows, the latest first."""

    @property
    def quality(self) -> ListMetrics:
        return self.rankings[self.params.rank_by]


@dataclass(frozen=True)
class Decision:
    new: Contender
    in_service: Contender | None
    """None on a first night, and where the data or the settings no longer allow those hyperparameters."""
    wins: float
    """The share of bootstrap samples in which the new hyperparameters do better."""

    @property
    def winner(self) -> Contender:
        return self.in_service if self.in_service and self.wins < CONFIDENCE else self.new

    def notes(self) -> Iterator[str]:
        if self.in_service and self.in_service.params != self.new.params:
            figures = f"nDCG@10 {self.new.quality.ndcg.mean():.3f} against {self.in_service.quality.ndcg.mean():.3f}"
            if self.winner is self.new:
                yield f"New hyperparameters beat those in service: {figures}."
            else:
                yield f"The hyperparameters in service stay, as the new ones were not clearly better: {figures}."


def decide(
    windows: Sequence[Window],
    tuned: RecommenderHyperparameters,
    in_service: RecommenderHyperparameters | None,
    settings: RecommendSettings,
    budget: Budget,
    seed: int,
    advance: Callable[[float], None] = lambda _: None,
) -> Decision:
    """`windows` run from the latest back. `advance` is called once for each."""
    choices = [tuned]
    if in_service and in_service.ranked_by(tuned.rank_by) != tuned:
        choices.append(in_service)
    earlier = []
    # The latest comes last, since its backtests are kept. So only one history is held at a time.
    for window in windows[1:] if settings.rank_by in ("auto", RANKER) else []:
        earlier.append([backtest.examples() for backtest in _backtests(copy(window), choices, settings, budget, seed)])
        advance(1)
    latest = _backtests(copy(windows[0]), choices, settings, budget, seed)
    examples = [[backtest.examples(), *(found[place] for found in earlier)] for place, backtest in enumerate(latest)]
    advance(1)
    rankings = [_rankings(backtest, found[1:], budget, seed) for backtest, found in zip(latest, examples, strict=True)]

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


def final_ranker(winner: Contender, budget: Budget, seed: int) -> Ranker | None:
    """Fitted on the latest window too, now that it has served for the decision."""
    return fit_ranker(winner.examples, budget.ranker_steps, seed) if winner.params.rank_by == RANKER else None


def _backtests(
    window: Window,
    choices: Sequence[RecommenderHyperparameters],
    settings: RecommendSettings,
    budget: Budget,
    seed: int,
) -> list[Backtest]:
    release_memory()
    history, specs, backtests = window.history, settings.source_specs().values(), []
    context = FitContext(history, {}, seed, budget, settings.normalise)
    shared = fit_models(context, choices[0], settings)
    for params in choices:
        changed = [spec for spec in specs if spec.model_key in shared and params.of(spec) != choices[0].of(spec)]
        models = shared | fit_sources(changed, context, params)
        backtests.append(
            Backtest(window, build_sources(history, models, params, settings, history.data.available), budget.depth)
        )
    return backtests


def _rankings(backtest: Backtest, earlier: Sequence[Examples], budget: Budget, seed: int) -> dict[str, ListMetrics]:
    rankings = backtest.single_sources()
    if ranker := fit_ranker(earlier, budget.ranker_steps, seed):
        rankings[RANKER] = backtest.quality(ranker.score(backtest.columns, backtest.candidates.pairs.starts))
    return rankings


def _best(rankings: dict[str, ListMetrics], settings: RecommendSettings) -> str:
    """A tie goes to the simpler: popularity is the first of `rankings`, and the ranker the last."""
    if settings.rank_by in rankings:
        return settings.rank_by
    if settings.rank_by not in ("auto", RANKER):
        raise ConfigError(
            f"recommend.rank_by is '{settings.rank_by}', but this data can only feed {', '.join(rankings)}."
        )
    return max(rankings, key=lambda name: rankings[name].ndcg.mean())
