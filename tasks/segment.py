"""The segment flow's tasks."""

import pandas as pd
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.flows.engine.context import Result, RunContext
from nightmill.lib.report.segment_plots import all_plots
from nightmill.lib.segment import checks
from nightmill.lib.segment.behaviour import Backtest, user_features
from nightmill.lib.segment.identity import PreviousSegments
from nightmill.lib.segment.model import MODEL_FILE, SegmentModel
from nightmill.lib.segment.segmentation import Segmentation, segment_users
from nightmill.lib.segment.settings import SegmentSettings
from nightmill.lib.segment.tables import Tables, output_tables
from nightmill.lib.store.arrays import load_arrays, save_arrays

Context = RunContext[SegmentSettings]
NEXT_ID_FILE = "next_segment_id.json"


@task(name="Read the release in service", cache_policy=NO_CACHE)
def read_previous(context: Context) -> PreviousSegments | None:
    if context.previous is None:
        return None
    model = SegmentModel.from_arrays(load_arrays(context.previous.model / MODEL_FILE))
    users = pd.read_parquet(context.previous.table("user_segments")).set_index("user_id")
    # After a rollback, the newest release has used ids that the release in service never saw.
    releases = context.workspace.releases(context.flow)
    newest = releases.folder(releases.numbers()[-1])
    # Older versions of nightmill kept the id among the metrics.
    next_id = newest.store.read(NEXT_ID_FILE) or newest.manifest().metrics["next_segment_id"]
    return PreviousSegments(model, users["segment_id"], int(next_id), users.get("changed_at"))


@task(name="Read features", cache_policy=NO_CACHE)
def read_features(context: Context) -> tuple[pd.DataFrame, Backtest | None]:
    table = context.settings.tables(context.inputs)[0]
    with context.connect() as db:
        return user_features(db, table, context.settings.features, context.now, context.config.timezone)


@task(name="Fit segments", cache_policy=NO_CACHE)
def fit_segments(
    context: Context, features: pd.DataFrame, backtest: Backtest | None, previous: PreviousSegments | None
) -> Segmentation:
    return segment_users(features, context.settings, context.config.seed, previous, backtest)


@task(name="Write tables and model", cache_policy=NO_CACHE)
def write_segments(context: Context, found: Segmentation, previous: PreviousSegments | None) -> Tables:
    with context.connect() as db:
        tables = output_tables(db, context.inputs, found, previous, context.now, context.config.timezone)
    for name, table in tables.items():
        table.to_parquet(context.draft.table(name), index=False)
    save_arrays(context.draft.model / MODEL_FILE, found.model.arrays())
    next_id = max(found.model.ids.max() + 1, previous.next_id if previous else 1)
    (context.draft.path / NEXT_ID_FILE).write_text(str(next_id))
    return tables


@task(name="Plot segments", cache_policy=NO_CACHE)
def plot_segments(context: Context, found: Segmentation, tables: Tables) -> None:
    for name, curve in found.curves.items():
        context.mlflow.log_curve(f"{name}_by_k", curve.items())
    context.mlflow.log_table("segments", tables["segments"])
    for name, figure in all_plots(found, tables, context.settings.scale == "standard"):
        context.save_plot(name, figure)


@task(name="Check segments", cache_policy=NO_CACHE)
def check_segments(context: Context, found: Segmentation, tables: Tables, previous: PreviousSegments | None) -> Result:
    settings, before = context.settings, context.previous and context.previous.manifest()
    # With other features, a big change says nothing about the data.
    comparable = before and settings.has_same_features(context.inputs, before.settings, before.inputs)
    notes, problems = checks.notes(found, settings.names), checks.problems(found, previous if comparable else None)
    return Result(checks.headline(found), checks.metrics(found, tables["segment_moves"]), (*notes,), (*problems,))
