"""Tuning each source's few settings on earlier windows than the validation's, by steps from last night's values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel

from nightmill.lib.core.parallel import Map
from nightmill.lib.recommend import retrieval
from nightmill.lib.recommend.als import als_users, fit_als
from nightmill.lib.recommend.arrays import Floats
from nightmill.lib.recommend.ease import fit_ease
from nightmill.lib.recommend.history import History
from nightmill.lib.recommend.metrics import K, judge
from nightmill.lib.recommend.popular import popular_items
from nightmill.lib.recommend.recipe import Recipe
from nightmill.lib.recommend.scorers import Eligible, Source, TableSource
from nightmill.lib.recommend.settings import MODELS, RecommendSettings
from nightmill.lib.recommend.windows import Window

STEPS: Mapping[str, tuple[float, float, float]] = {
    "half_life": (3, 1 / 32, 250),
    "regularisation": (3, 0.1, 30_000),
    "confidence": (3, 1, 300),
    "factors": (2, 8, 128),
}
"""The factor of one step, and the lowest and highest value."""
DOUBT = 0.5
"""A step must gain this many standard errors, so that the settings do not wander with the noise."""


@dataclass(frozen=True)
class Attempt:
    source: str
    settings: BaseModel
    ndcg: float


@dataclass(frozen=True)
class Search:
    """One source's trials. Each depends on those before it, so together they are one piece of work."""

    source: str
    windows: Sequence[Window]
    start: BaseModel
    trials: int
    seed: int


def tune(
    windows: Sequence[Window],
    start: Recipe,
    settings: RecommendSettings,
    trials: int,
    seed: int,
    report: Callable[[Attempt], None],
    each: Map = map,
) -> Recipe:
    """`windows` run from the latest back. Models are tuned on the first, and what needs no fit on all."""
    windows, winners = [copy(window) for window in windows], {}
    searches = [
        Search(name, windows[:1] if name in MODELS else windows, getattr(start, name), trials, seed)
        for name in _tuned_sources(windows[0].history, settings)
    ]
    for search, (winner, attempts) in zip(searches, each(_search, searches), strict=True):
        winners[search.source] = winner
        for attempt in attempts:
            report(attempt)
    return start.model_copy(update=winners)


def _search(search: Search) -> tuple[BaseModel, list[Attempt]]:
    attempts = []

    def gains(values: BaseModel) -> Floats:
        ndcg = np.concatenate([_ndcg(search.source, values, window, search.seed) for window in search.windows])
        attempts.append(Attempt(search.source, values, float(ndcg.mean())))
        return ndcg

    return climb(search.start, gains, search.trials, search.windows[0].data.timed), attempts


def _tuned_sources(history: History, settings: RecommendSettings) -> list[str]:
    """The slowest first."""
    learnable = len(np.unique(history.likes.item)) >= 2
    return [
        *(name for name in ("als", "ease") if learnable and name in settings.models),
        *(["trending"] if history.data.timed else []),
        *(["history"] if history.data.timed and history.goal.repeats and "history" in settings.sources else []),
    ]


def climb(start: BaseModel, gains: Callable[[BaseModel], Floats], trials: int, timed: bool = True) -> BaseModel:
    """Move one setting at a time for as long as that helps. `gains` are per user, and asked `trials` times at most."""
    best, best_gains, tried = start, gains(start), {start}
    moves = [(name, way) for name in type(start).model_fields for way in (-1, 1) if timed or name != "half_life"]

    def untried() -> Iterator[tuple[tuple[str, int], BaseModel]]:
        for name, way in moves:
            factor, lowest, highest = STEPS[name]
            value = type(getattr(best, name))(
                float(f"{np.clip(getattr(best, name) * factor**way, lowest, highest):.3g}")
            )
            if not any(_near(candidate := best.model_copy(update={name: value}), other) for other in tried):
                yield (name, way), candidate

    while len(tried) < trials and (step := next(untried(), None)):
        move, candidate = step
        tried.add(candidate)
        found = gains(candidate)
        if (found - best_gains).mean() > DOUBT * (found - best_gains).std() / np.sqrt(len(found)):
            best, best_gains = candidate, found
        else:
            moves.append(moves.pop(moves.index(move)))
    return best


def _near(one: BaseModel, other: BaseModel) -> bool:
    """Steps are rounded, so one there and back does not end at the very same value."""
    return bool(np.allclose(list(one.model_dump().values()), list(other.model_dump().values()), rtol=0.05))


def _ndcg(name: str, values: BaseModel, window: Window, seed: int) -> Floats:
    history = window.history
    eligible = Eligible(history.data.available, history.excluded)
    lists = _source(name, values, window, seed).retrieve(window.users, eligible, K)
    return judge(lists, window.wanted, np.zeros(history.items)).ndcg


def _source(name: str, values: Any, window: Window, seed: int) -> Source:
    history = window.history
    half_life = values.half_life * history.goal.horizon
    match name:
        case "trending":
            return retrieval.trending_source(history, popular_items(history, half_life, history.data.available))
        case "history":
            return retrieval.history_source(history, half_life)
        case "als":
            return als_users(history, values, fit_als(history, values, seed), window.users)
    return TableSource(history.taste(half_life), fit_ease(history, values))
