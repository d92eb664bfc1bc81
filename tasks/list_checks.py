"""The checks that the lists of `train` and of `refresh` must pass, against the flow's release in service."""

from nightmill.flows.engine.context import RunContext
from nightmill.lib.recommend.damage import same_list_rules, shrinkage, strangers
from nightmill.lib.recommend.dataset import day_of
from nightmill.lib.recommend.recipe import Recipe
from nightmill.lib.recommend.settings import WHOLE_CATALOGUE, RecommendSettings
from nightmill.lib.recommend.tally import Tally


def comparable_metrics(context: RunContext[RecommendSettings]) -> dict[str, float]:
    """Those of the release in service, or none where the user has changed the settings since."""
    manifest = context.previous and context.previous.manifest()
    return dict(manifest.metrics) if manifest and manifest.settings == context.params else {}


def check_lists(
    context: RunContext[RecommendSettings], tally: Tally, recipe: Recipe
) -> tuple[dict[str, float], tuple[str, ...]]:
    """The lists' metrics, and the problems that hold them back."""
    data = tally.sources.history.data
    metrics = tally.metrics() | {"personalised": recipe.rank_by not in ("trending", "country", "category")}
    metrics["category_cap"] = context.settings.max_per_category or 0
    problems = [f"{tally.broken_scores:,} scores are not finite."] if tally.broken_scores else []
    if context.previous:
        manifest = context.previous.manifest()
        before = dict(manifest.metrics)
        # Other settings, or popularity winning the validation, explain a narrower choice.
        if not comparable_metrics(context) or not metrics["personalised"] or not same_list_rules(before, metrics):
            before.pop("listed_items")
        if context.config.has_whole_catalogue and WHOLE_CATALOGUE not in manifest.settings:
            before.pop("available_items")
        problems += shrinkage(before, metrics)
        if manifest.as_of and data.timed:
            problems += strangers(data, day_of(manifest.as_of))
    return metrics, tuple(problems)
