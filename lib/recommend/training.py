"""What the steps of `train` share, and the fit of the candidate sources."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from functools import cached_property, partial
from typing import Any

from threadpoolctl import threadpool_limits

from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.core.threads import usable_cpus
from nightmill.lib.recommend.arrays import positions
from nightmill.lib.recommend.budget import Budget
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.data.history import History, Target
from nightmill.lib.recommend.data.svd import fit_svd
from nightmill.lib.recommend.data.windows import Window, latest_windows
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.ranking.ranker import Ranker
from nightmill.lib.recommend.ranking.ranker_training import Examples, fit_ranker
from nightmill.lib.recommend.ranking.retrieval import SVD, Models
from nightmill.lib.recommend.recommender import Recommender, fitting_sample
from nightmill.lib.recommend.settings import RANKER, RecommendSettings
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, FitContext

SVD_RANK = 96
CONTINUED = 1 / 3
"""The share of its steps that a network takes when it continues from an earlier window."""
FROM_A_SAMPLE, UPDATED = 1 / 2, 1 / 10
"""The same from a window of a sample of the users, and from last night."""


class Training:
    def __init__(self, data: Dataset, settings: RecommendSettings, seed: int, budget: Budget | None = None) -> None:
        self.data, self.settings, self.seed = fitting_sample(data, settings), settings, seed
        self.budget = budget or Budget.for_rows(len(data.rows))
        self.sample = self.data.sample(self.budget.validation_rows, self.budget.window_users)
        self.target = Target.infer(self.sample, settings.horizon_days, settings.repeats, settings.like_at)
        self.idle: tuple[str, ...] = ()
        steps = min(self.budget.tower_steps, Budget.for_rows(len(self.sample.rows)).tower_steps)
        self.fit_context = partial(FitContext, seed=seed, steps=steps, normalise=settings.normalise, share=CONTINUED)
        self.validated: Models | None = None
        """The models of the latest window, once there are some."""
        self.in_service: Models | None = None
        """Last night's models, on a night that does not validate."""
        self.rating_model: str | None = None
        self._early: dict[float, Future[Models]] | None = None

    @property
    def specs(self) -> list[CandidateSourceSpec]:
        return [spec for name, spec in self.settings.source_specs().items() if self.settings.trains(name)]

    def leave_out(self, idle: Sequence[str]) -> None:
        self.settings, self.idle = self.settings.without(idle), tuple(idle)

    def continue_from(self, recommender: Recommender, rating_model: str | None = None) -> None:
        self.leave_out(recommender.idle)
        self.target, self.in_service, self.rating_model = recommender.target, recommender.models, rating_model

    @cached_property
    def windows(self) -> list[Window]:
        return latest_windows(self.sample, self.target, self.budget.windows, self.budget.window_users, self.seed)

    @cached_property
    def history(self) -> History:
        """For the last fit. It is large, so nothing asks for it before validation has ended."""
        return History(self.data, self.target)

    @cached_property
    def backtested(self) -> list[Window]:
        """The earliest first. Only a ranker needs more than the latest."""
        return self.windows[::-1] if self.settings.rank_by in ("auto", RANKER) else self.windows[:1]

    def fit_early(self) -> None:
        """Start the fits that take one CPU and need no tuning, for one window after the other, beside all else."""
        if self._early is not None:
            return
        specs, models = [spec for spec in self.specs if _fits_early(spec)], Models()

        def fit(window: Window) -> Models:
            nonlocal models
            if needed := [spec for spec in specs if self.settings.trains(spec.name)]:
                models = fit_sources(needed, copy(window).history, SourceHyperparameters(), self.fit_context, models)
            return models

        thread = ThreadPoolExecutor(1)
        self._early = {window.start: thread.submit(fit, window) for window in self.backtested}
        thread.shutdown(wait=False)

    def fit_before(self, window: Window, params: SourceHyperparameters, start: Models | None) -> Models:
        """`window` is one of `backtested`."""
        self.fit_early()
        assert self._early
        models = self.fit(window.history, params, start, [spec for spec in self.specs if not _fits_early(spec)])
        early, needed = self._early[window.start].result(), {spec.model_key for spec in self.specs}
        return models | {key: model for key, model in early.items() if key in needed}

    def fit(
        self,
        history: History,
        params: SourceHyperparameters,
        start: Models | None = None,
        specs: Sequence[CandidateSourceSpec] | None = None,
        **extra: Any,
    ) -> Models:
        """`start` must not have seen later rows than `history` has. `extra` goes into each `FitContext`."""
        context, specs = partial(self.fit_context, **extra), self.specs if specs is None else specs
        fit = partial(fit_sources, history=history, params=params, context=context, start=start)
        alone, single, rest = ([spec for spec in specs if spec.cpus == cpus] for cpus in ("all", "one", "rest"))

        def fit_rest() -> Models:
            with threadpool_limits(max(usable_cpus() - 1, 1), "openmp"):
                return fit(rest)

        models = fit(alone)
        with thread_pool() as threads:
            first = threads.submit(fit, single)
            svd = threads.submit(lambda: fit_svd(history, SVD_RANK, self.seed)[1]) if history.learnable else None
            models |= threads.submit(fit_rest).result() | first.result()
        return models | ({SVD: svd.result()} if svd else {})

    def fit_all_rows(self, params: SourceHyperparameters, **extra: Any) -> Recommender:
        """It continues from the models `in_service` if there are some, and else from the latest window's."""
        start = self.in_service or self.validated
        share = UPDATED if self.in_service else CONTINUED if self.sample is self.data else FROM_A_SAMPLE
        models = self.fit(self.history, params, start, steps=self.budget.tower_steps, share=share, **extra)
        return Recommender(self.target, params, models, self.budget.depth, idle=self.idle)

    def fit_ranker(self, examples: Sequence[Examples], start: Ranker | None = None) -> Ranker | None:
        return fit_ranker(examples, self.budget.ranker_steps, self.seed, start)


def _fits_early(spec: CandidateSourceSpec) -> bool:
    return spec.cpus == "one" and not spec.hyperparameters


def fit_sources(
    specs: Iterable[CandidateSourceSpec],
    history: History,
    params: SourceHyperparameters,
    context: Callable[..., FitContext],
    start: Models | None = None,
) -> Models:
    earlier, items = start or {}, positions(start["item_ids"], history.data.item_ids) if start else None
    models = {
        spec.model_key: spec.fit(
            context(history, params.of(spec), start=earlier.get(spec.model_key), start_items=items)
        )
        for spec in specs
        if spec.fit
    }
    return {"item_ids": history.data.item_ids} | {name: model for name, model in models.items() if model is not None}
