"""The segment flow's tasks."""

import pandas as pd
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.flows.engine.context import Result, RunContext
from nightmill.lib.report.segment_plots import all_plots
from nightmill.lib.segment import checks
from nightmill.lib.segment.features import UserFeatures, user_features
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
def read_features(context: Context) -> UserFeatures:
    with context.connect() as db:
        return user_features(db, context.inputs, context.settings.features, context.now, context.config.timezone)


@task(name="Read the forecast", cache_policy=NO_CACHE)
def read_forecast(context: Context) -> tuple[pd.DataFrame | None, tuple[str, ...]]:
    """`customer_value` of the release that the run pinned, or else a note on why the segments go without."""
    if not context.params["value"]:
        return None, ()
    why = "value has no release in service"
    if context.extra is not None:
        release = context.workspace.releases("value").folder(context.extra)
        try:
            made = release.manifest().as_of
            if made and context.now and made <= context.now:
                columns = ["user_id", "expected_spend", "at_risk"]
                return pd.read_parquet(release.table("customer_value"), columns=columns), ()
            why = f"release {context.extra} of value is later than this run's data"
        except (OSError, ValueError):
            why = f"release {context.extra} of value cannot be read"
    return None, (f"Segments have no expected spend or share at risk, since {why}.",)


@task(name="Fit segments", cache_policy=NO_CACHE)
def fit_segments(context: Context, features: UserFeatures, previous: PreviousSegments | None) -> Segmentation:
    return segment_users(features.rows, context.settings, context.config.seed, previous, features.backtest)


@task(name="Write tables and model", cache_policy=NO_CACHE)
def write_segments(
    context: Context,
    found: Segmentation,
    previous: PreviousSegments | None,
    features: UserFeatures,
    forecast: pd.DataFrame | None,
) -> Tables:
    with context.connect() as db:
        tables = output_tables(db, features.chosen, found, previous, context.now, features.spend, forecast)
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
