"""Evaluating the recommenders on the latest window, and fitting the best on all rows."""

from dataclasses import asdict

import numpy as np
import pandas as pd
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.lib.progress import progress
from nightmill.lib.recommend.effort import Effort
from nightmill.lib.recommend.history import History, decide_goal
from nightmill.lib.recommend.models import fit_models
from nightmill.lib.recommend.recipe import Recipe
from nightmill.lib.recommend.recommender import Recommender
from nightmill.lib.recommend.sources import build_sources
from nightmill.lib.recommend.validation import ALL_TIME, Trial
from nightmill.lib.recommend.windows import latest_windows
from nightmill.lib.report.recommend_plots import leaderboard
from nightmill.lib.store.arrays import save_arrays
from nightmill.lib.store.recommender_files import LISTS, RECOMMENDER
from nightmill.tasks.job import Job, Result
from nightmill.tasks.recommend_data import read_dataset, settings_of


@task(name="Evaluate on the latest window", cache_policy=NO_CACHE)
def choose_recipe(job: Job) -> tuple[Recipe, Result]:
    data, settings, recipe = read_dataset(job), settings_of(job), Recipe()
    goal, effort = decide_goal(data, settings), Effort.for_rows(len(data.rows))
    job.run.log_params({"goal": asdict(goal)})
    windows = latest_windows(data, goal, 1, effort.window_users, job.config.seed)
    if not windows:
        return recipe, Result("too little history to validate: lists fall back to popularity", {})
    history = windows[0].history
    models = fit_models(history, recipe, settings, effort, job.config.seed)
    trial = Trial(
        windows[0], build_sources(history, models, recipe, settings.sources, history.data.available), effort.depth
    )
    qualities = trial.single_sources()
    best = (
        max(qualities, key=lambda name: qualities[name].ndcg.mean()) if settings.rank_by == "auto" else settings.rank_by
    )
    qualities[ALL_TIME] = trial.all_time_popular()
    board = pd.DataFrame({"ndcg": {name: quality.ndcg.mean() for name, quality in qualities.items()}})
    job.run.log_table("leaderboard", board.reset_index(names="ranking"))
    job.save_plot("leaderboard", leaderboard(board, best))
    metrics = {"ndcg": board.ndcg[best], **{f"ndcg_{name}": value for name, value in board.ndcg.items()}}
    headline = f"nDCG@10 {board.ndcg[best]:.3f} by {best} (recent popularity {board.ndcg['trending']:.3f})"
    return recipe.model_copy(update={"rank_by": best}), Result(headline, metrics)


@task(name="Fit on all rows", cache_policy=NO_CACHE)
def fit_recommender(job: Job, recipe: Recipe) -> Result:
    data, settings = read_dataset(job), settings_of(job)
    goal, effort = decide_goal(data, settings), Effort.for_rows(len(data.rows))
    models = fit_models(History(data, goal), recipe, settings, effort, job.config.seed)
    job.run.log_params({"recipe": recipe.model_dump()})
    job.run.log_curve("two_tower_loss", models.tower_losses or ())
    recommender = Recommender(goal, recipe, models, effort.depth)
    save_arrays(job.draft.model / RECOMMENDER, recommender.to_arrays())

    sources, lists, broken = recommender.sources(data, settings), [], 0
    with progress("Making the registered model's lists", len(data.user_ids)) as advance:
        for block in recommender.recommend(sources, settings):
            lists.append(block.lists.items)
            broken += int((~np.isfinite(block.scores)).sum())
            advance(len(block.lists.items))
    popular = sources.popular.order[: settings.n]
    lists.append(np.pad(popular, (0, settings.n - len(popular)), constant_values=-1)[None])
    ids = {"user_ids": data.user_ids.astype(str), "item_ids": data.item_ids.astype(str)}
    save_arrays(job.draft.model / LISTS, {**ids, "lists": np.concatenate(lists)})
    metrics = {"rows": len(data.rows), "users": len(data.user_ids), "items": len(data.item_ids)}
    return Result("", metrics, problems=(f"{broken:,} scores are not finite.",) if broken else ())
