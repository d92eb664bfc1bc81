"""Tuning a recipe for the lists, and deciding between it and the one in service."""

from dataclasses import asdict

from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.parallel import parallel_map
from nightmill.lib.core.progress import progress
from nightmill.lib.recommend import review
from nightmill.lib.recommend.damage import quality_drop
from nightmill.lib.recommend.decision import Decision, decide, final_ranker
from nightmill.lib.recommend.effort import Effort
from nightmill.lib.recommend.history import decide_goal
from nightmill.lib.recommend.recipe import RANKER, Recipe
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.tuning import Attempt, tune
from nightmill.lib.recommend.validation import ALL_TIME
from nightmill.lib.recommend.windows import Window, latest_windows
from nightmill.lib.report import recommend_plots
from nightmill.lib.store.arrays import save_arrays
from nightmill.lib.store.recommender_files import RANKER_WEIGHTS
from nightmill.tasks.list_checks import comparable_metrics
from nightmill.tasks.recommend_data import load_recommender, read_dataset

UNVALIDATED = "There is too little history to compare recommenders, so the lists fall back to popularity."


@task(name="Tune and compare recipes", cache_policy=NO_CACHE)
def choose_recipe(context: RunContext[RecommendSettings]) -> tuple[Recipe, Result]:
    """Leaves the ranker in the draft, where the winning recipe has one."""
    data, settings, seed = read_dataset(context), context.settings, context.config.seed
    goal, effort = decide_goal(data, settings), Effort.for_rows(len(data.rows))
    context.mlflow.log_params({"goal": asdict(goal), "effort": asdict(effort)})
    in_service = load_recommender(context.previous.model).recipe if context.previous else None
    windows = latest_windows(data, goal, effort.windows, effort.window_users, seed)
    if not windows:
        problems = tuple(quality_drop(comparable_metrics(context), {}))
        if settings.rank_by not in ("auto", RANKER):
            return Recipe(rank_by=settings.rank_by), Result(f"by {settings.rank_by}, not validated", {}, (), problems)
        return Recipe(), Result("by popularity, not validated", {}, (UNVALIDATED,), problems)

    tuned = _tune(context, windows[1:], in_service or Recipe(), effort)
    with progress("Fitting before each window", len(windows)) as advance:
        decision = decide(windows, tuned, in_service, settings, effort, seed, advance)
    recipe = decision.winner.recipe
    if ranker := final_ranker(decision.winner, effort, seed):
        save_arrays(context.draft.model / RANKER_WEIGHTS, ranker.to_arrays())
    metrics = _review(context, decision)
    headline = f"nDCG@10 {metrics['ndcg']:.3f} by {recipe.rank_by} (recent popularity {metrics['ndcg_trending']:.3f})"
    notes = _verdict(decision)
    if settings.rank_by == RANKER != recipe.rank_by:
        notes += (f"There is too little history for a ranker, so {recipe.rank_by} orders the lists.",)
    return recipe, Result(headline, metrics, notes, tuple(quality_drop(comparable_metrics(context), metrics)))


def _tune(context: RunContext[RecommendSettings], windows: list[Window], start: Recipe, effort: Effort) -> Recipe:
    if not windows:
        return start

    def report(attempt: Attempt) -> None:
        values = attempt.settings.model_dump()
        name = ", ".join(f"{setting} {value:g}" for setting, value in values.items())
        with context.mlflow.child(f"{attempt.source}: {name}") as run:
            run.log_params({"source": attempt.source, **values})
            run.log_metrics({"tuning_ndcg": attempt.ndcg})

    each = parallel_map(context.config, "Tune a source")
    with progress("Tuning", None):
        return tune(windows, start, context.settings, effort.trials, context.config.seed, report, each)


def _review(context: RunContext[RecommendSettings], decision: Decision) -> dict[str, float]:
    """Log the tables and plots, and return the metrics."""
    winner, window = decision.winner, decision.winner.trial.window
    rankings = review.leaderboard(winner.rankings | {ALL_TIME: winner.trial.all_time_popular()})
    contenders = {"new": decision.new.quality, "recent_popularity": decision.new.rankings["trending"]}
    if decision.in_service:
        contenders["in_service"] = decision.in_service.quality
    recipes, activity = review.leaderboard(contenders), review.by_activity(contenders, window)
    sources = review.source_recall(winner.trial)
    context.mlflow.log_table("leaderboard", rankings.reset_index(names="ranking"))
    context.mlflow.log_table("decision", recipes.reset_index(names="recipe"))
    context.mlflow.log_table("by_activity", activity)
    context.mlflow.log_table("sources", sources.reset_index(names="source"))
    context.save_plot("leaderboard", recommend_plots.leaderboard(rankings, winner.recipe.rank_by))
    context.save_plot("sources", recommend_plots.source_recall(sources))
    won = activity[activity.ranking == ("new" if winner is decision.new else "in_service")]
    return {
        **rankings.loc[winner.recipe.rank_by].to_dict(),
        **rankings.ndcg.add_prefix("ndcg_").to_dict(),
        **recipes.ndcg.add_prefix("recipe_ndcg_").to_dict(),
        **won.set_index("activity").ndcg.add_prefix("activity_ndcg_").to_dict(),
        **sources.recall.add_prefix("source_recall_").to_dict(),
        **sources.recall_alone.drop("all").add_prefix("source_recall_alone_").to_dict(),
        "validation_users": len(window.users),
        "new_recipe_chosen": winner is decision.new,
    }


def _verdict(decision: Decision) -> tuple[str, ...]:
    new, old = decision.new, decision.in_service
    if old is None or new.recipe == old.recipe:
        return ()
    figures = f"nDCG@10 {new.quality.ndcg.mean():.3f} against {old.quality.ndcg.mean():.3f}"
    if decision.winner is new:
        return (f"A new recipe beat the one in service: {figures}.",)
    return (f"The recipe in service was refitted, as the new one was not clearly better: {figures}.",)
