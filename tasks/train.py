"""The steps of `train`."""

from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.flows.engine import handover
from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.parallel import parallel_map
from nightmill.lib.core.memory import release_memory
from nightmill.lib.core.progress import progress
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.data.handle import Handle
from nightmill.lib.recommend.data.reading import build_dataset, read_table
from nightmill.lib.recommend.evaluation import checks, verdict
from nightmill.lib.recommend.evaluation.rating_selection import BASELINE, choose_rating_model
from nightmill.lib.recommend.evaluation.review import review
from nightmill.lib.recommend.evaluation.selection import decide
from nightmill.lib.recommend.evaluation.tuning import tune
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.settings import RANKER, WHOLE_CATALOGUE, RecommendSettings
from nightmill.lib.recommend.sources import FALLBACK
from nightmill.lib.recommend.training import Training
from nightmill.lib.report import recommend_plots
from nightmill.lib.serving.train_files import load_recommender, save_lists, save_snapshot
from nightmill.lib.store.arrays import save_arrays
from nightmill.lib.store.recommender_files import RANKER_WEIGHTS, RATINGS, RECOMMENDER

Context = RunContext[RecommendSettings]
Params = SourceHyperparameters
SAMPLE = 2_000
"""The earliest users, who are the same on every night."""
UNTESTED = "with too little history to test them"
UNVALIDATED = "There is too little history to compare recommenders, so the lists fall back to popularity."


@task(name="Read the dataset", cache_policy=NO_CACHE)
def read_dataset(context: Context) -> Handle[Dataset]:
    release_memory()
    with context.connect() as db:
        tables = {table: read_table(db, table) for table in context.inputs}
        whole_catalogue = context.config.has_whole_catalogue
        data = build_dataset(tables, context.settings.weights, context.now, whole_catalogue=whole_catalogue)
    release_memory()
    return Handle(data)


@task(name="Split by time", cache_policy=NO_CACHE)
def split_by_time(context: Context, dataset: Handle[Dataset]) -> Handle[Training]:
    training = Training(dataset.value, context.settings, context.config.seed)
    context.mlflow.log_params({"goal": asdict(training.target), "effort": asdict(training.budget)})
    return Handle(training)


def judged(rank_by: str, metrics: dict[str, float]) -> Result:
    accuracies = metrics["ndcg"], metrics[f"ndcg_{FALLBACK}"]
    quality = "the bestsellers" if rank_by == FALLBACK else verdict.against_bestsellers(*accuracies)
    return Result(f"lists are {quality}", metrics, warnings=verdict.list_warnings(*accuracies))


@task(name="Tune the sources", cache_policy=NO_CACHE)
def tune_sources(context: Context, training: Handle[Training]) -> tuple[Params, Params | None]:
    """The new hyperparameters, and those in service that they started from."""
    specs, each = context.settings.source_specs(), parallel_map(context.config, "Tune a source")
    in_service = load_recommender(context.previous.model).params.for_sources(specs) if context.previous else None
    tuned = in_service or Params().for_sources(specs)
    training.value.fit_early()
    with progress("Tuning", None):
        for source, best, trials in tune(training.value, tuned, each):
            tuned = tuned.with_values({source: best})
            for values, ndcg in trials:
                name = ", ".join(f"{setting} {value:g}" for setting, value in values.items())
                with context.mlflow.child(f"{source}: {name}") as run:
                    run.log_params({"source": source, **values})
                    run.log_metrics({"tuning_ndcg": ndcg})
    return tuned, in_service


@task(name="Validate and select", cache_policy=NO_CACHE)
def select(
    context: Context, training: Handle[Training], tuned: Params, in_service: Params | None
) -> tuple[Params, Result]:
    """Saves the ranker in the draft, where the winner has one."""
    windows, settings = training.value.windows, context.settings
    served = context.previous and context.previous.manifest()
    before = served.metrics if served and served.settings == context.params else {}
    if not windows:
        problems = tuple(checks.quality_drop(before, {}))
        if settings.rank_by not in ("auto", RANKER):
            return Params(rank_by=settings.rank_by), Result(
                f"lists are by `{settings.rank_by}`, {UNTESTED}", problems=problems
            )
        return Params(), Result(f"lists are the bestsellers, {UNTESTED}", {}, (UNVALIDATED,), problems)
    with progress("Fitting before each window", len(windows)) as advance:
        decision = decide(training.value, tuned, in_service, advance)
    winner, rank_by = decision.winner, decision.winner.params.rank_by
    training.value.validated = winner.backtest.models
    release_memory()
    # The ranker learns from the latest window too, now that the window has served for the decision.
    if rank_by == RANKER and (ranker := training.value.fit_ranker(winner.examples, winner.ranker)):
        save_arrays(context.draft.model / RANKER_WEIGHTS, ranker.to_arrays())
    (tables, metrics), notes = review(decision), tuple(decision.notes())
    for name, table in tables.items():
        context.mlflow.log_table(name, table)
    titles = {name: spec.title or name for name, spec in settings.source_specs().items()}
    context.save_plot("leaderboard", recommend_plots.leaderboard(tables["leaderboard"], rank_by, titles))
    if idle := training.value.idle:
        notes += (f"Left out until the next validation, as they added next to nothing: {', '.join(idle)}.",)
    context.save_plot("sources", recommend_plots.source_recall(tables["sources"], titles))
    if settings.rank_by == RANKER != rank_by:
        notes += (f"There is too little history for a ranker, so `{rank_by}` orders the lists.",)
    return winner.params, replace(
        judged(rank_by, metrics), notes=notes, problems=(*checks.quality_drop(before, metrics),)
    )


@task(name="Train the rating models", cache_policy=NO_CACHE)
def train_ratings(context: Context, training: Handle[Training]) -> Result | None:
    if "ratings" not in context.inputs:
        return None
    standing = training.value.rating_model
    choice = choose_rating_model(training.value.history, context.settings, context.config.seed, standing)
    if choice is None:
        return None
    training.value.rating_model = choice.name
    save_arrays(context.draft.model / RATINGS, choice.model.to_arrays())
    context.mlflow.log_params({"rating_model": choice.name})
    finite = np.isfinite(choice.model.user_vectors).all() and np.isfinite(choice.model.item_vectors).all()
    problems = () if finite else (f"The {choice.name} rating model has values that are not finite.",)
    if choice.errors.empty:
        return Result("" if standing else "too few ratings to test their predictions", {}, problems=problems)
    context.mlflow.log_table("rating_errors", choice.errors.reset_index(names="model"))
    context.save_plot("rating_errors", recommend_plots.rating_errors(choice.errors, choice.name))
    rmse = choice.errors.rmse
    metrics = {"rmse": rmse[choice.name], **{f"rmse_{name}": value for name, value in rmse.items()}}
    return Result(rating_headline(metrics), metrics, problems=problems)


def rating_headline(metrics: Mapping[str, float]) -> str:
    return f"predicted ratings are {verdict.against_item_averages(metrics['rmse'], metrics[f'rmse_{BASELINE}'])}"


@task(name="Fit on all rows", cache_policy=NO_CACHE)
def fit_recommender(context: Context, training: Handle[Training], params: Params) -> None:
    params = params.for_sources(context.settings.source_specs())
    context.mlflow.log_params(
        {"recipe": {**params.by_source, "rank_by": params.rank_by}, "idle_sources": training.value.idle}
    )
    release_memory()
    with progress("Fitting on all rows", None):
        recommender = training.value.fit_all_rows(params, log_curve=context.mlflow.log_curve)
    save_arrays(context.draft.model / RECOMMENDER, recommender.to_arrays())


@task(name="Make a sample of lists", cache_policy=NO_CACHE)
def make_lists(context: Context, dataset: Handle[Dataset], training: Handle[Training]) -> Result:
    """A sample of lists for the checks, from the saved files. The registered model makes the others when asked."""
    data, settings, recommender = dataset.value, context.settings, load_recommender(context.draft.model)
    release_memory()
    sources, lists = recommender.sources(data, settings, training.value.history), []
    del training.value.history
    release_memory()
    stats = checks.ListStats(sources, settings, recommender.params.rank_by)
    for shard in recommender.recommend(sources, settings, parallel_map(context.config, "Score a shard"), SAMPLE):
        lists.append(shard.lists.items)
        stats.add(shard)
    save_lists(context.draft.model, sources, settings, np.concatenate(lists))
    save_snapshot(context.draft.model, recommender, sources, settings, context.config.seed)
    handover.leave(context.flow, (context.mlflow.run_id, context.inputs, context.now, settings), sources)
    return Result("", stats.metrics(), problems=stats.problems())


@task(name="Check against the release in service", cache_policy=NO_CACHE)
def check_lists(context: Context, dataset: Handle[Dataset], lists: Result) -> Result | None:
    if not context.previous:
        return None
    served, now = context.previous.manifest(), lists.metrics
    before = dict(served.metrics)
    # Other settings, or popularity winning the validation, explain a narrower choice.
    if served.settings != context.params or not now["personalised"] or not checks.same_list_rules(before, now):
        before.pop("listed_items")
    if context.config.has_whole_catalogue and WHOLE_CATALOGUE not in served.settings:
        before.pop("available_items")
    return Result("", problems=(*checks.count_drops(before, now), *checks.unknown_ids(dataset.value, served.as_of)))
