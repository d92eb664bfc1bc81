"""Tuning each source on earlier windows than the validation's, by steps from last night's hyperparameters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from nightmill.lib.core.parallel import Map
from nightmill.lib.recommend.arrays import Floats
from nightmill.lib.recommend.budget import Budget
from nightmill.lib.recommend.data.windows import Window
from nightmill.lib.recommend.hyperparameters import RecommenderHyperparameters, Values
from nightmill.lib.recommend.kernels.scorers import Eligible
from nightmill.lib.recommend.ranking.metrics import K, evaluate
from nightmill.lib.recommend.ranking.retrieval import scorer_of, source_context
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.sources import BUILT_IN, FALLBACK
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, FitContext, Normalise, Tunable

MIN_GAIN = 0.5
"""A step must gain this many standard errors, so that the values do not wander with the noise."""


@dataclass(frozen=True)
class TuningTrial:
    source: str
    values: Values
    ndcg: float


@dataclass(frozen=True)
class Search:
    """One source's trials. Each depends on those before it, so together they are one partition of the work."""

    spec: CandidateSourceSpec
    windows: Sequence[Window]
    start: RecommenderHyperparameters
    seed: int
    budget: Budget
    normalise: Normalise

    def run(self) -> tuple[Values, list[TuningTrial]]:
        trials, timed = [], self.windows[0].data.timed

        def gains(values: Values) -> Floats:
            ndcg = np.concatenate([self._ndcg(values, window) for window in self.windows])
            if not np.isnan(ndcg).all():
                trials.append(TuningTrial(self.spec.name, values, float(np.nan_to_num(ndcg).mean())))
            return np.nan_to_num(ndcg)

        space = {name: one for name, one in self.spec.hyperparameters.items() if timed or not one.needs_times}
        start = self.start.of(self.spec)
        return coordinate_search(start, space, gains, self.budget.trials) if space else start, trials

    def _ndcg(self, values: Values, window: Window) -> Floats:
        """NaN where the window cannot feed the source."""
        spec, history, allowed = self.spec, window.history, window.history.data.available
        model = spec.fit and spec.fit(FitContext(history, values, self.seed, self.budget, self.normalise))
        context = source_context(history, self.start.with_values({spec.name: values}), allowed)
        if not (scorer := scorer_of(spec, replace(context, params=values, model=model, users=window.users))):
            return np.full(len(window.users), np.nan)
        lists = scorer.retrieve(window.users, Eligible(allowed, history.excluded), K)
        return evaluate(lists, window.relevant, np.zeros(history.items)).ndcg


def tune(
    windows: Sequence[Window],
    start: RecommenderHyperparameters,
    settings: RecommendSettings,
    budget: Budget,
    seed: int,
    report: Callable[[TuningTrial], None],
    each: Map = map,
) -> RecommenderHyperparameters:
    """`windows` run from the latest back. A source with a fit is tuned on the first, and the others on all."""
    windows = [copy(window) for window in windows]
    # More hyperparameters mostly go with a slower fit, and the slowest should start first.
    searches = [
        Search(spec, windows[:1] if spec.fit else windows, start, seed, budget, settings.normalise)
        for spec in sorted(settings.source_specs().values(), key=lambda spec: -len(spec.hyperparameters))
        if windows and spec.hyperparameters and (settings.trains(spec.name) or spec.name == FALLBACK)
    ]
    # A worker may lack a plug-in's module, so its searches run in this process.
    remote, local = ([one for one in searches if (one.spec.name in BUILT_IN) == built] for built in (True, False))
    results = chain(each(Search.run, remote) if remote else (), map(Search.run, local))
    for search, (values, trials) in zip(remote + local, results, strict=True):
        start = start.with_values({search.spec.name: values})
        for trial in trials:
            report(trial)
    return start


def coordinate_search(
    start: Values, space: Mapping[str, Tunable], gains: Callable[[Values], Floats], trials: int
) -> Values:
    """Move one value at a time for as long as that helps. `gains` are per user, and asked `trials` times at most."""
    best, best_gains, tried = start, gains(start), [start]
    moves = [(name, way) for name in space for way in (-1, 1)]

    def untried() -> Iterator[tuple[tuple[str, int], Values]]:
        for name, way in moves:
            value = np.clip(best[name] * space[name].step ** way, space[name].low, space[name].high)
            candidate = best | {name: type(space[name].default)(float(f"{value:.3g}"))}
            # Steps are rounded, so one there and back does not end at the very same value.
            if not any(np.allclose([*candidate.values()], [*other.values()], rtol=0.05) for other in tried):
                yield (name, way), candidate

    while len(tried) < trials and (step := next(untried(), None)):
        move, candidate = step
        tried.append(candidate)
        found = gains(candidate)
        if (found - best_gains).mean() > MIN_GAIN * (found - best_gains).std() / np.sqrt(len(found)):
            best, best_gains = candidate, found
        else:
            moves.append(moves.pop(moves.index(move)))
    return best
