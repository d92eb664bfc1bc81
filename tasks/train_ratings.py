"""Training the model behind `predict` and `predicted_rating`."""

import numpy as np
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.flows.engine.context import Result, RunContext
from nightmill.lib.recommend.effort import Effort
from nightmill.lib.recommend.history import History, decide_goal
from nightmill.lib.recommend.ratings import BASELINE, choose_rating_model
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.report.recommend_plots import rating_errors
from nightmill.lib.store.arrays import save_arrays
from nightmill.lib.store.recommender_files import RATINGS
from nightmill.tasks.recommend_data import read_dataset


@task(name="Train the rating models", cache_policy=NO_CACHE)
def train_ratings(context: RunContext[RecommendSettings]) -> Result | None:
    if "ratings" not in context.inputs:
        return None
    data, settings = read_dataset(context), context.settings
    history = History(data, decide_goal(data, settings))
    choice = choose_rating_model(history, settings, Effort.for_rows(max(len(history.ratings), 1)), context.config.seed)
    if choice is None:
        return None
    save_arrays(context.draft.model / RATINGS, choice.model.to_arrays())
    context.mlflow.log_params({"rating_model": choice.name})
    finite = np.isfinite(choice.model.user_vectors).all() and np.isfinite(choice.model.item_vectors).all()
    problems = () if finite else (f"The {choice.name} rating model has values that are not finite.",)
    if choice.errors.empty:
        return Result(f"ratings by {choice.name}, too few to validate", {}, problems=problems)
    context.mlflow.log_table("rating_errors", choice.errors.reset_index(names="model"))
    context.save_plot("rating_errors", rating_errors(choice.errors, choice.name))
    rmse = choice.errors.rmse
    metrics = {"rmse": rmse[choice.name], **{f"rmse_{name}": value for name, value in rmse.items()}}
    return Result(f"rating RMSE {rmse[choice.name]:.3f} (item means {rmse[BASELINE]:.3f})", metrics, problems=problems)
