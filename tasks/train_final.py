"""Fitting the chosen recipe on all rows, and checking the lists that it makes."""

import numpy as np
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.parallel import parallel_map
from nightmill.lib.core.progress import progress
from nightmill.lib.recommend.effort import Effort
from nightmill.lib.recommend.history import History, decide_goal
from nightmill.lib.recommend.models import fit_models
from nightmill.lib.recommend.recipe import Recipe
from nightmill.lib.recommend.recommender import Recommender
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.tally import Tally
from nightmill.lib.store.arrays import save_arrays
from nightmill.lib.store.recommender_files import LISTS, RECOMMENDER
from nightmill.tasks.list_checks import check_lists
from nightmill.tasks.recommend_data import load_recommender, read_dataset


@task(name="Fit on all rows", cache_policy=NO_CACHE)
def fit_recommender(context: RunContext[RecommendSettings], recipe: Recipe) -> Result:
    data, settings = read_dataset(context), context.settings
    goal, effort = decide_goal(data, settings), Effort.for_rows(len(data.rows))
    models = fit_models(History(data, goal), recipe, settings, effort, context.config.seed)
    context.mlflow.log_params({"recipe": recipe.model_dump()})
    context.mlflow.log_curve("two_tower_loss", models.tower_losses or ())
    save_arrays(context.draft.model / RECOMMENDER, Recommender(goal, recipe, models, effort.depth).to_arrays())

    # The lists come from the saved files, as those of `refresh` will.
    recommender = load_recommender(context.draft.model)
    sources, lists = recommender.sources(data, settings), []
    tally = Tally(sources, settings.n)
    with progress("Making the registered model's lists", len(data.user_ids)) as advance:
        for shard in recommender.recommend(sources, settings, parallel_map(context.config, "Score a shard")):
            lists.append(shard.lists.items)
            tally.add(shard)
            advance(len(shard.lists.items))
    popular = sources.popular.order[: settings.n]
    lists.append(np.pad(popular, (0, settings.n - len(popular)), constant_values=-1)[None])
    ids = {"user_ids": data.user_ids.astype(str), "item_ids": data.item_ids.astype(str)}
    save_arrays(context.draft.model / LISTS, {**ids, "lists": np.concatenate(lists)})
    metrics, problems = check_lists(context, tally, recipe)
    return Result("", metrics, problems=problems)
