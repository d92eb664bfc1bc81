"""Tuning each source on earlier windows than the validation's, by steps from last night's hyperparameters."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from functools import partial

import numpy as np

from nightmill.lib.core.partitions import Map
from nightmill.lib.recommend.arrays import Floats
from nightmill.lib.recommend.data.windows import Window
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters, Values
from nightmill.lib.recommend.kernels.scorers import Eligible
from nightmill.lib.recommend.ranking.metrics import K, evaluate
from nightmill.lib.recommend.ranking.retrieval import build_scorer
from nightmill.lib.recommend.sources import BUILT_IN, FALLBACK, built_in
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, FitContext, Tunable
from nightmill.lib.recommend.training import Training, fit_sources

MIN_GAIN = 0.5
"""A step must gain this many standard errors, so that the values do not wander with the noise."""
Trials = list[tuple[Values, float]]
"""The values that were tried, with their nDCG."""


def tune(training: Training, start: SourceHyperparameters, each: Map = map) -> Iterator[tuple[str, Values, Trials]]:
    """Each source's best values. One with a fit is tuned on the window before the latest, the others on all before."""
    windows = [copy(window) for window in training.windows[1:]]
    # More hyperparameters mostly go with a slower fit, and the slowest should start first.
    specs = sorted(dict.fromkeys([*training.specs, built_in(FALLBACK)]), key=lambda spec: -len(spec.hyperparameters))
    searches = [(spec, windows[:1] if spec.fit else windows) for spec in specs if windows and spec.hyperparameters]
    search = partial(_search, start, training.fit_context, training.budget.trials)
    # A worker may lack a plug-in's module, so its sources are tuned in this process.
    if remote := [one for one in searches if one[0].name in BUILT_IN]:
        yield from each(search, remote)
    yield from (search(one) for one in searches if one[0].name not in BUILT_IN)


def _search(
    start: SourceHyperparameters,
    context: Callable[..., FitContext],
    most_trials: int,
    partition: tuple[CandidateSourceSpec, list[Window]],
) -> tuple[str, Values, Trials]:
    """One source's trials. Each depends on those before it, so together they are one partition of the work."""
    (spec, windows), trials = partition, Trials()

    def ndcg(params: SourceHyperparameters, window: Window) -> Floats:
        """NaN where the window cannot feed the source."""
        history, allowed = window.history, window.history.data.available
        models = fit_sources([spec], history, params, context)
        if not (scorer := build_scorer(spec, history, models, params, allowed, users=window.users)):
            return np.full(len(window.users), np.nan)
        lists = scorer.retrieve(window.users, Eligible(allowed, history.excluded), K)
        return evaluate(lists, window.relevant, np.zeros(history.items)).ndcg

    def gains(values: Values) -> Floats:
        found = np.concatenate([ndcg(start.with_values({spec.name: values}), window) for window in windows])
        if not np.isnan(found).all():
            trials.append((values, float(np.nan_to_num(found).mean())))
        return np.nan_to_num(found)

    space = {name: one for name, one in spec.hyperparameters.items() if windows[0].data.timed or not one.needs_times}
    return spec.name, coordinate_search(start.of(spec), space, gains, most_trials) if space else start.of(spec), trials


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
