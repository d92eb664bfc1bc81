"""lake and the model in service → candidates → ranking → lists"""

from nightmill import tasks
from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.spec import FlowSpec
from nightmill.lib.recommend import views
from nightmill.lib.recommend.data.handle import Handle
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.report import queries
from nightmill.lib.report.section import ReportSection, Trend
from nightmill.lib.store.outputs import Output, View


def refresh(context: RunContext[RecommendSettings]) -> Result:
    """Refresh candidates, rankings, similar items and popular lists from the model in service."""
    with tasks.refresh.build_sources(context) as model, Handle(model.value[1].data) as dataset:
        lists = tasks.refresh.write_lists(context, model)
        related = tasks.related.write_related(context, model)
        published = tasks.refresh.evaluate_published(context, model)
        lift = tasks.lift.measure_lift(context, dataset)
        return Result.joined(lists, related, published, lift, tasks.train.check_lists(context, dataset, lists))


REFRESH = FlowSpec(
    refresh,
    RecommendSettings,
    section="recommend",
    tables=lambda settings, config: settings.tables(config.tables),
    upstream="train",
    params=lambda settings, config: settings.params(config.has_whole_catalogue),
    outputs={
        "candidates": Output(key=("user_id",), order="score desc, item_id"),
        "recommendations": Output(key=("user_id",), order="rank", show=View("user", "List", views.LIST)),
        "similar_items": Output(key=("item_id",), order="rank", show=View("item", "Similar items", views.SIMILAR)),
        "bought_together": Output(key=("item_id",), order="rank", show=View("item", "Bought together", views.TOGETHER)),
        "popular_items": Output(key=("scope", "value"), order="rank"),
        "list_quality": Output(),
        "list_lift": Output(key=("measure",), order='"start"'),
    },
    model="nightmill.lib.serving.refresh",
    erase_from_model="nightmill.lib.serving.train_files:erase_from_recommender",
    report=ReportSection("Lists", "refresh.html", queries.lists, Trend("Catalogue in lists", "coverage", "{:.0%}")),
)
