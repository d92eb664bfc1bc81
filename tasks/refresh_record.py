"""The record of how the published lists did, to which each `refresh` adds the lists that it replaces."""

from datetime import timedelta

import pandas as pd

from nightmill.flows.engine.context import RunContext
from nightmill.lib.recommend.dataset import Dataset, day_of
from nightmill.lib.recommend.history import Goal
from nightmill.lib.recommend.metrics import K
from nightmill.lib.recommend.published import score_published
from nightmill.lib.recommend.recipe import Recipe
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.report.recommend_plots import published_quality

RECORD = "list_quality"


def record_published(
    context: RunContext[RecommendSettings], data: Dataset, goal: Goal, recipe: Recipe
) -> dict[str, float]:
    """Score the lists in service on the rows since they were made, and return those figures as metrics."""
    made = context.previous and context.previous.manifest()
    if not (context.previous and made and made.as_of and context.now and data.timed):
        return {}
    # After a rollback the newest release is not the one in service, but it has the fullest record.
    releases = context.workspace.releases(context.flow)
    newest = releases.folder(releases.numbers()[-1])
    parts = [pd.read_parquet(newest.table(RECORD))] if newest.table(RECORD).exists() else []
    start = max(made.as_of, newest.manifest().as_of or made.as_of)
    end = min(context.now, start + timedelta(days=goal.horizon))
    figures = None
    if start < end:
        columns = ["user_id", "rank", "item_id"]
        lists = pd.read_parquet(context.previous.table("recommendations"), columns=columns, filters=[("rank", "<=", K)])
        half_life = recipe.trending.half_life * goal.horizon
        figures = score_published(lists, data, goal, day_of(start), day_of(end), half_life)
    if figures:
        times = {"start": pd.Timestamp(start).tz_convert("UTC"), "end": pd.Timestamp(end).tz_convert("UTC")}
        parts.append(pd.DataFrame([{"release": made.number, **times, **figures}]))
    if parts:
        record = pd.concat(parts, ignore_index=True)
        record.to_parquet(context.draft.table(RECORD), index=False)
        context.save_plot("published_lists", published_quality(record))
    return {f"published_{name}": value for name, value in (figures or {}).items()}
