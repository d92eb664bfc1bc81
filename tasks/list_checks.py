"""The checks that the lists of `train` and of `refresh` must pass, against the flow's release in service."""

from nightmill.lib.config.plan import WHOLE_CATALOGUE, has_whole_catalogue, plans
from nightmill.lib.recommend.damage import same_list_rules, shrinkage, strangers
from nightmill.lib.recommend.dataset import day_of
from nightmill.lib.recommend.recipe import Recipe
from nightmill.lib.recommend.tally import Tally
from nightmill.tasks.job import Job
from nightmill.tasks.recommend_data import settings_of


def comparable_metrics(job: Job) -> dict[str, float]:
    """Those of the release in service, or none where the user has changed the settings since."""
    manifest = job.previous and job.previous.manifest()
    settings = next(plan.settings for flow, plan in plans(job.config).items() if flow == job.flow)
    return dict(manifest.metrics) if manifest and manifest.settings == settings else {}


def check_lists(job: Job, tally: Tally, recipe: Recipe) -> tuple[dict[str, float], tuple[str, ...]]:
    """The lists' metrics, and the problems that hold them back."""
    data = tally.sources.history.data
    metrics = tally.metrics() | {"personalised": recipe.rank_by not in ("trending", "country", "category")}
    metrics["category_cap"] = settings_of(job).max_per_category or 0
    problems = [f"{tally.broken_scores:,} scores are not finite."] if tally.broken_scores else []
    if job.previous:
        manifest = job.previous.manifest()
        before = dict(manifest.metrics)
        # Other settings, or popularity winning the validation, explain a narrower choice.
        if not comparable_metrics(job) or not metrics["personalised"] or not same_list_rules(before, metrics):
            before.pop("listed_items")
        if has_whole_catalogue(job.config) and WHOLE_CATALOGUE not in manifest.settings:
            before.pop("available_items")
        problems += shrinkage(before, metrics)
        if manifest.as_of and data.timed:
            problems += strangers(data, day_of(manifest.as_of))
    return metrics, tuple(problems)
