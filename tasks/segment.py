"""The segment flow's task: read features, fit, and write the draft's tables, model and plots."""

import math
from datetime import UTC, datetime

import duckdb
import pandas as pd
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.flows.engine.context import Result, RunContext
from nightmill.lib.report import segment_plots
from nightmill.lib.segment import moves, purchases, review
from nightmill.lib.segment.behaviour import Hindsight, behaviour, hindsight, user_columns
from nightmill.lib.segment.identity import Previous
from nightmill.lib.segment.model import MODEL_FILE, SegmentModel
from nightmill.lib.segment.segmentation import Segmentation, segment_users
from nightmill.lib.segment.settings import SegmentSettings
from nightmill.lib.store.arrays import load_arrays, save_arrays


@task(name="Fit segments", cache_policy=NO_CACHE)
def fit_segments(context: RunContext[SegmentSettings]) -> Result:
    settings, previous = context.settings, _previous(context)
    with context.connect() as db:
        features, earlier = _features(db, context, settings)
        found = segment_users(features, settings, context.config.seed, previous, earlier)
        tables = _tables(db, context, found, features, previous)
    for name, table in tables.items():
        table.to_parquet(context.draft.table(name), index=False)
    save_arrays(context.draft.model / MODEL_FILE, found.model.arrays())
    _show(context, settings, found, features, tables)

    moved = tables["segment_moves"].groupby("cause")["users"].sum()
    k, kept = len(found.segments), review.kept_share(found)
    return Result(
        headline=f"{len(features):,} users in {k} segments" + ("" if math.isnan(kept) else f"; {kept:.0%} kept theirs"),
        metrics={
            "users": len(features),
            "k": k,
            "distortion": found.distortion,
            "textbook_distortion": found.textbook_distortion,
            "silhouette": found.curves["silhouette"][k],
            "foresight": found.curves["foresight"][k],
            "stability": found.segments["stability"].mean(),
            "kept_share": kept,
            **{f"moved_by_{cause}": int(moved.get(cause, 0)) for cause in moves.CAUSES},
            "next_segment_id": max(found.model.ids.max() + 1, previous.next_id if previous else 1),
        },
        notes=tuple(review.notes(found, features, settings.names)),
        problems=tuple(review.problems(found, features, previous if _same_subject(context, settings) else None)),
    )


def _features(
    db: duckdb.DuckDBPyConnection, context: RunContext[SegmentSettings], settings: SegmentSettings
) -> tuple[pd.DataFrame, Hindsight | None]:
    table = settings.tables(context.inputs)[0]
    if table == "users":
        return user_columns(db, settings.features), None
    features = behaviour(db, table, context.now, context.config.timezone)
    return features, None if features.empty else hindsight(db, table, features, context.now, context.config.timezone)


def _tables(
    db: duckdb.DuckDBPyConnection,
    context: RunContext[SegmentSettings],
    found: Segmentation,
    features: pd.DataFrame,
    previous: Previous | None,
) -> dict[str, pd.DataFrame]:
    before = pd.read_parquet(context.previous.table("user_segments")) if context.previous else None
    users = found.user_segments.assign(change_cause=moves.causes(found.user_segments, features, previous))
    users["changed_at"] = moves.changed_at(users, before, context.now or datetime.now(UTC))
    tables = {"user_segments": users, "segments": found.segments, "segment_moves": moves.count(users, previous)}
    if "events" in context.inputs:
        habits = (
            behaviour(db, "events", context.now, context.config.timezone) if "users" in context.inputs else features
        )
        if "spend" in habits:
            shares = purchases.revenue_shares(users, habits["spend"])
            tables["segments"] = found.segments.join(shares, on="segment_id")
    for log in {"events", "ratings"} & set(context.inputs):
        tables["segment_items"] = purchases.typical_items(db, log, users)
    return tables


def _previous(context: RunContext[SegmentSettings]) -> Previous | None:
    if context.previous is None:
        return None
    model = SegmentModel.from_arrays(load_arrays(context.previous.model / MODEL_FILE))
    users = pd.read_parquet(context.previous.table("user_segments"), columns=["user_id", "segment_id"])
    # After a rollback, the newest release has used ids that the one in service never saw.
    releases = context.workspace.releases(context.flow)
    next_id = releases.folder(releases.numbers()[-1]).manifest().metrics["next_segment_id"]
    return Previous(model, users.set_index("user_id")["segment_id"], int(next_id))


def _same_subject(context: RunContext[SegmentSettings], settings: SegmentSettings) -> bool:
    """Whether a big change since the release in service can only have come from the data."""
    if context.previous is None:
        return False
    before = context.previous.manifest()
    same_settings = (before.settings["features"], before.settings["scale"]) == ([*settings.features], settings.scale)
    return same_settings and settings.tables(before.inputs)[0] == settings.tables(context.inputs)[0]


def _show(
    context: RunContext[SegmentSettings],
    settings: SegmentSettings,
    found: Segmentation,
    features: pd.DataFrame,
    tables: dict[str, pd.DataFrame],
) -> None:
    for name, curve in found.curves.items():
        context.mlflow.log_curve(f"{name}_by_k", curve.items())
    segments, scaler = tables["segments"], found.model.scaler
    context.mlflow.log_table("segments", segments)
    context.save_plot("elbow", segment_plots.elbow(found.curves, len(segments), settings.scale == "standard"))
    context.save_plot("profiles", segment_plots.profiles(segments, scaler))
    context.save_plot("map", segment_plots.user_map(segments, found.model, features))
    if len(tables.get("segment_items", ())):
        context.save_plot("typical_items", segment_plots.typical_items(segments, tables["segment_items"]))
    if len(moved := tables["segment_moves"][tables["segment_moves"]["cause"].isin(moves.CAUSES)]):
        context.save_plot("moves", segment_plots.moves(segments, moved))
