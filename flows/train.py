"""lake → models fitted on earlier rows → evaluation on later rows → models fitted on all rows"""

from nightmill import tasks
from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.spec import FlowSpec, ReportSection
from nightmill.lib.recommend.settings import LIST_RULES, RecommendSettings


def train(context: RunContext[RecommendSettings]) -> Result:
    """Train and evaluate the recommenders."""
    recipe, evaluation = tasks.train.choose_recipe(context)
    ratings = tasks.train_ratings.train_ratings(context)
    fit = tasks.train_final.fit_recommender(context, recipe)
    return Result.joined(evaluation, ratings, fit)


TRAIN = FlowSpec(
    train,
    RecommendSettings,
    section="recommend",
    tables=lambda settings, config: settings.tables(config.tables),
    params=lambda settings, config: settings.params(config.has_whole_catalogue, exclude=LIST_RULES),
    model="nightmill.lib.serving.train",
    erase_from_model="nightmill.lib.housekeeping.erase_models:erase_from_recommender",
    report=ReportSection("Recommenders", "train.html", None),
)
