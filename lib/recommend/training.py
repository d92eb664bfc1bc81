"""What the steps of `train` share, and the fit of the candidate sources."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from threadpoolctl import threadpool_limits

from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.core.threads import usable_cpus
from nightmill.lib.recommend.budget import Budget
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.data.history import History, Target
from nightmill.lib.recommend.data.svd import fit_svd
from nightmill.lib.recommend.data.windows import latest_windows
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.ranking.ranker import Ranker
from nightmill.lib.recommend.ranking.ranker_training import Examples, fit_ranker
from nightmill.lib.recommend.ranking.retrieval import SVD, Models
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, FitContext

SVD_RANK = 96


class Training:
    def __init__(self, data: Dataset, settings: RecommendSettings, seed: int, budget: Budget | None = None) -> None:
        self.data, self.settings, self.seed = data, settings, seed
        self.budget = budget = budget or Budget.for_rows(len(data.rows))
        self.target = Target.infer(data, settings.horizon_days, settings.repeats, settings.like_at)
        self.windows = latest_windows(data, self.target, budget.windows, budget.window_users, seed)
        self.specs = [spec for name, spec in settings.source_specs().items() if settings.trains(name)]
        self.fit_context = partial(FitContext, seed=seed, steps=budget.tower_steps, normalise=settings.normalise)

    def fit(self, history: History, params: SourceHyperparameters, **extra: Callable[..., None]) -> Models:
        """`extra` goes into each `FitContext`."""
        fit = partial(fit_sources, history=history, params=params, context=partial(self.fit_context, **extra))
        alone, single, rest = ([spec for spec in self.specs if spec.cpus == cpus] for cpus in ("all", "one", "rest"))

        def fit_rest() -> Models:
            with threadpool_limits(max(usable_cpus() - bool(single), 1), "openmp"):
                return ({SVD: fit_svd(history, SVD_RANK, self.seed)[1]} if history.learnable else {}) | fit(rest)

        models = fit(alone)
        with thread_pool() as threads:
            beside = threads.submit(fit_rest), threads.submit(fit, single)
        return models | beside[0].result() | beside[1].result()

    def fit_ranker(self, examples: Sequence[Examples]) -> Ranker | None:
        return fit_ranker(examples, self.budget.ranker_steps, self.seed)


def fit_sources(
    specs: Iterable[CandidateSourceSpec],
    history: History,
    params: SourceHyperparameters,
    context: Callable[..., FitContext],
) -> Models:
    models = {spec.model_key: spec.fit(context(history, params.of(spec))) for spec in specs if spec.fit}
    return {"item_ids": history.data.item_ids} | {name: model for name, model in models.items() if model is not None}
