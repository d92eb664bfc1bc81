"""lake → models fitted on earlier rows → evaluation on later rows → models fitted on all rows"""

from nightmill import tasks
from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.spec import FlowSpec
from nightmill.lib.recommend.settings import LIST_RULES, RecommendSettings
from nightmill.lib.report.section import ReportSection, Trend


def train(context: RunContext[RecommendSettings]) -> Result:
    """Train and evaluate the recommenders."""
    with tasks.train.read_dataset(context) as dataset, tasks.train.split_by_time(context, dataset) as training:
        standing, tonight = tasks.continuing.standing_validation(context, dataset)
        if standing:
            chosen, validation = tasks.continuing.carry_over(context, training, standing)
        else:
            chosen, validation = tasks.train.select(context, training, *tasks.train.tune_sources(context, training))
        ratings = tasks.train.train_ratings(context, training)
        tasks.train.fit_recommender(context, training, chosen)
        tasks.continuing.record(context, training, tonight)
        lists = tasks.train.make_lists(context, dataset, training)
        return Result.joined(validation, ratings, lists, tasks.train.check_lists(context, dataset, lists))


TRAIN = FlowSpec(
    train,
    RecommendSettings,
    section="recommend",
    tables=lambda settings, config: settings.tables(config.tables),
    params=lambda settings, config: settings.params(config.has_whole_catalogue, exclude=LIST_RULES),
    model="nightmill.lib.serving.train",
    erase_from_model="nightmill.lib.serving.train_files:erase_from_recommender",
    report=ReportSection(
        "Recommenders",
        "train.html",
        None,
        Trend("Lists against bestsellers", "accuracy_against_bestsellers", "{:.1f}×"),
    ),
)
