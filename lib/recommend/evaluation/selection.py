"""The nightly choice between newly tuned hyperparameters, those in service and recent popularity.

The model in service has seen the latest window, so hyperparameters are compared and not fitted models: each set is
fitted afresh on the rows before that window, and its ranker on the windows before that.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.memory import release_memory
from nightmill.lib.recommend.arrays import Columns, Floats, Ints, rank_within
from nightmill.lib.recommend.data.windows import Window
from nightmill.lib.recommend.evaluation.idle_sources import idle_sources
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.kernels.scorers import Pairs
from nightmill.lib.recommend.ranking.candidates import Candidates, gather, source_scores
from nightmill.lib.recommend.ranking.features import build_features
from nightmill.lib.recommend.ranking.lists import assemble
from nightmill.lib.recommend.ranking.metrics import K, ListMetrics, evaluate, relevance, resamples
from nightmill.lib.recommend.ranking.ranker import Ranker, log_totals
from nightmill.lib.recommend.ranking.ranker_training import Examples
from nightmill.lib.recommend.ranking.retrieval import Models, Sources, build_sources
from nightmill.lib.recommend.ranking.untouched import UntouchedExamples
from nightmill.lib.recommend.settings import RANKER, RecommendSettings
from nightmill.lib.recommend.sources import FALLBACK
from nightmill.lib.recommend.training import Training, fit_sources

FEWEST_HITS, MANY_NEWCOMERS = 1_000, 0.02
CONFIDENCE = 0.8
"""The share of bootstrap samples in which new hyperparameters must win to replace those in service."""


@dataclass(frozen=True)
class Backtest:
    """Sources that were fitted before a window, and their candidates for its users."""

    window: Window
    sources: Sources
    depth: int
    models: Models | None = None

    @cached_property
    def candidates(self) -> Candidates:
        return gather(self.sources, self.window.users, self.depth)

    @property
    def columns(self) -> Columns:
        return build_features(self.sources).of(self.sources, self.candidates)

    @cached_property
    def _popularity(self) -> Floats:
        return self.window.history.popularity(np.inf)

    @cached_property
    def _untouched(self) -> UntouchedExamples | None:
        return UntouchedExamples.of(self.window, self.candidates.pairs) if "new" in self.sources.by_name else None

    def examples(self) -> Examples:
        examples = Examples.of(self.candidates.pairs, self.columns, self.window.relevant)
        return replace(examples, untouched=self._untouched)

    def scores(self, ranker: Ranker) -> Floats:
        return ranker.score(self.columns, self.candidates.pairs.starts)

    def rankings(self, scores: Floats | None) -> dict[str, ListMetrics]:
        """The lists that each source's own score makes, the fallback's first, and then those of a ranker's `scores`."""
        names, pairs = dict.fromkeys([FALLBACK, *self.sources.by_name]), self.candidates.pairs
        found = {name: self._evaluate(pairs, source_scores(self.sources, name, pairs)) for name in names}
        return found | ({} if scores is None else {RANKER: self._evaluate(pairs, scores)})

    def idle_sources(self) -> list[str]:
        """Those for users and items without a past always stay, since a window has no such users."""
        pairs = self.candidates.pairs
        liked = relevance(self.window.relevant, pairs.rows, pairs.items) > 0
        found = {name: ~np.isnan(ranks[liked]) for name, ranks in self.candidates.ranks.items()}
        ndcg = {name: float(lists.ndcg.mean()) for name, lists in self.rankings(None).items()}
        data = self.window.data
        newcomers = np.diff(data.user_tags.matrix.indptr)[data.rows.user.max() + 1 :] > 1  # One tag is the country.
        needed = (
            FALLBACK,
            "country",
            "new",
            *["two_tower"] * bool(newcomers.sum() > MANY_NEWCOMERS * len(data.user_ids)),
        )
        return idle_sources(found, ndcg, needed) if liked.sum() >= FEWEST_HITS else []

    def with_untouched(self, ranker: Ranker | None, scores: Floats | None) -> ListMetrics | None:
        """The ranker's lists if untouched items compete for their places. None where it has not learned of those."""
        if scores is None or not (ranker and len(ranker.untouched) and (untouched := self._untouched)):
            return None
        pairs, count = self.candidates.pairs, len(self.window.users)
        lists = assemble(self.sources, pairs, scores, K)
        added = untouched.inputs @ ranker.untouched + log_totals(scores, pairs.rows, count)[untouched.pairs.rows]
        rows = np.append(np.arange(count).repeat(K), untouched.pairs.rows)
        order = np.lexsort((-np.append(np.append(scores, -np.inf)[lists.pairs], added), rows))
        items = np.append(lists.items, untouched.pairs.items)[order][rank_within(rows[order]) < K]
        popularity = np.pad(self._popularity, (0, self.window.data.shape[1] - len(self._popularity)))
        return evaluate(items.reshape(count, K), self.window.relevant, popularity)

    def all_time_popular(self) -> ListMetrics:
        nothing = Pairs.of(self.window.users, np.empty(0, np.int64), np.empty(0, np.int32))
        return self._evaluate(nothing, np.empty(0), np.argsort(-self._popularity, kind="stable").astype(np.int32))

    def _evaluate(self, pairs: Pairs, scores: Floats, filler: Ints | None = None) -> ListMetrics:
        lists = assemble(self.sources, pairs, scores, K, filler=filler)
        return evaluate(lists.items, self.window.relevant, self._popularity)


@dataclass(frozen=True)
class Contender:
    params: SourceHyperparameters
    backtest: Backtest
    """On the latest window."""
    rankings: dict[str, ListMetrics]
    """Every way of ordering that window's candidates."""
    all_examples: list[Examples]
    """From all windows, the latest first."""
    with_untouched: ListMetrics | None
    """It is apart from `rankings`, which need no guess at when an item went on sale."""
    ranker: Ranker | None
    """Fitted without the latest window."""

    @property
    def learns_untouched(self) -> bool:
        lists = self.with_untouched
        return bool(lists and self.params.rank_by == RANKER and lists.ndcg.mean() > self.quality.ndcg.mean())

    @property
    def examples(self) -> list[Examples]:
        """What the final ranker learns from: untouched items too, if they made the lists more accurate."""
        return [one if self.learns_untouched else replace(one, untouched=None) for one in self.all_examples]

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
            figures = f"{self.new.quality.ndcg.mean():.3f} against {self.in_service.quality.ndcg.mean():.3f} (nDCG@10)"
            if self.winner is self.new:
                yield f"Tonight's tuning made the lists more accurate: {figures}."
            else:
                yield f"The earlier tuning stays, as tonight's was not clearly more accurate: {figures}."


def decide(
    training: Training,
    tuned: SourceHyperparameters,
    in_service: SourceHyperparameters | None,
    advance: Callable[[float], None] = lambda _: None,
) -> Decision:
    """`advance` is called once for each window."""
    windows, settings = training.windows, training.settings
    choices = [tuned]
    if in_service and in_service.ranked_by(tuned.rank_by) != tuned:
        choices.append(in_service)
    examples, latest = [list[Examples]() for _ in choices], list[Backtest]()
    may_leave_out = len(windows) > 2 and training.sample is not training.data and settings.sources is None
    # Each window's models continue from those of the window before. Only one history is held at a time.
    for window in training.backtested:
        starts = [backtest.models for backtest in latest] or [None] * len(choices)
        latest.clear()
        latest += _backtests(training, copy(window), choices, starts)
        examples = [[backtest.examples(), *found] for backtest, found in zip(latest, examples, strict=True)]
        if window is windows[-1] and may_leave_out:
            training.leave_out(latest[0].idle_sources())
        advance(1)
    release_memory()
    rankers = [training.fit_ranker(found[1:]) for found in examples]
    release_memory()
    scores = [one.scores(ranker) if ranker else None for one, ranker in zip(latest, rankers, strict=True)]
    rankings = list(map(Backtest.rankings, latest, scores))
    untouched = list(map(Backtest.with_untouched, latest, rankers, scores))

    new = Contender(
        tuned.ranked_by(_best(rankings[0], settings)), latest[0], rankings[0], examples[0], untouched[0], rankers[0]
    )
    if (
        in_service is None
        or in_service.rank_by not in rankings[-1]
        or settings.rank_by not in ("auto", in_service.rank_by)
    ):
        return Decision(new, None, 1.0)
    # The ranker in service is dropped if one of its sources does better alone.
    rank_by = _best(rankings[-1], settings) if in_service.rank_by == RANKER else in_service.rank_by
    old = Contender(in_service.ranked_by(rank_by), latest[-1], rankings[-1], examples[-1], untouched[-1], rankers[-1])
    gains = new.quality.ndcg - old.quality.ndcg
    return Decision(new, old, float(np.mean([gains[users].mean() > 0 for users in resamples(len(gains))])))


def _backtests(
    training: Training, window: Window, choices: Sequence[SourceHyperparameters], starts: Sequence[Models | None]
) -> Iterator[Backtest]:
    release_memory()
    history, shared = window.history, training.fit_before(window, choices[0], starts[0])
    for params, start in zip(choices, starts, strict=True):
        changed = [spec for spec in training.specs if params.of(spec) != choices[0].of(spec)]
        models = shared | fit_sources(changed, history, params, training.fit_context, start)
        sources = build_sources(history, models, params, training.settings, history.data.available, users=window.users)
        yield Backtest(window, sources, training.budget.depth, models)


def _best(rankings: dict[str, ListMetrics], settings: RecommendSettings) -> str:
    """A tie goes to the simpler: popularity is the first of `rankings`, and the ranker the last."""
    if settings.rank_by in rankings:
        return settings.rank_by
    if settings.rank_by not in ("auto", RANKER):
        raise ConfigError(
            f"recommend.rank_by is '{settings.rank_by}', but this data can only feed {', '.join(rankings)}."
        )
    return max(rankings, key=lambda name: rankings[name].ndcg.mean())
