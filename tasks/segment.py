"""The segment flow's task: read features, fit, and write the draft's tables, model and plots."""

import math
from datetime import UTC, datetime

import duckdb
import pandas as pd
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.lib.report import segment_plots
from nightmill.lib.segment import moves, purchases, review
from nightmill.lib.segment.behaviour import Hindsight, behaviour, hindsight, user_columns
from nightmill.lib.segment.identity import Previous
from nightmill.lib.segment.model import MODEL_FILE, SegmentModel
from nightmill.lib.segment.segmentation import Segmentation, segment_users
from nightmill.lib.segment.settings import SegmentSettings
from nightmill.lib.store.arrays import load_arrays, save_arrays
from nightmill.tasks.job import Job, Result


@task(name="Fit segments", cache_policy=NO_CACHE)
def fit_segments(job: Job) -> Result:
    settings = job.config.segment
    assert settings is not None
    previous = _previous(job)
    with job.connect() as db:
        features, earlier = _features(db, job, settings)
        found = segment_users(features, settings, job.config.seed, previous, earlier)
        tables = _tables(db, job, found, features, previous)
    for name, table in tables.items():
        table.to_parquet(job.draft.table(name), index=False)
    save_arrays(job.draft.model / MODEL_FILE, found.model.arrays())
    _show(job, settings, found, features, tables)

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
        problems=tuple(review.problems(found, features, previous if _same_subject(job, settings) else None)),
    )


def _features(
    db: duckdb.DuckDBPyConnection, job: Job, settings: SegmentSettings
) -> tuple[pd.DataFrame, Hindsight | None]:
    table = settings.tables(job.inputs)[0]
    if table == "users":
        return user_columns(db, settings.features), None
    features = behaviour(db, table, job.now, job.config.timezone)
    return features, None if features.empty else hindsight(db, table, features, job.now, job.config.timezone)


def _tables(
    db: duckdb.DuckDBPyConnection, job: Job, found: Segmentation, features: pd.DataFrame, previous: Previous | None
) -> dict[str, pd.DataFrame]:
    before = pd.read_parquet(job.previous.table("user_segments")) if job.previous else None
    users = found.user_segments.assign(change_cause=moves.causes(found.user_segments, features, previous))
    users["changed_at"] = moves.changed_at(users, before, job.now or datetime.now(UTC))
    tables = {"user_segments": users, "segments": found.segments, "segment_moves": moves.count(users, previous)}
    if "events" in job.inputs:
        habits = behaviour(db, "events", job.now, job.config.timezone) if "users" in job.inputs else features
        if "spend" in habits:
            shares = purchases.revenue_shares(users, habits["spend"])
            tables["segments"] = found.segments.join(shares, on="segment_id")
    for log in {"events", "ratings"} & set(job.inputs):
        tables["segment_items"] = purchases.typical_items(db, log, users)
    return tables


def _previous(job: Job) -> Previous | None:
    if job.previous is None:
        return None
    model = SegmentModel.from_arrays(load_arrays(job.previous.model / MODEL_FILE))
    users = pd.read_parquet(job.previous.table("user_segments"), columns=["user_id", "segment_id"])
    # After a rollback, the newest release has used ids that the one in service never saw.
    releases = job.workspace.releases(job.flow)
    next_id = releases.folder(releases.numbers()[-1]).manifest().metrics["next_segment_id"]
    return Previous(model, users.set_index("user_id")["segment_id"], int(next_id))


def _same_subject(job: Job, settings: SegmentSettings) -> bool:
    """Whether a big change since the release in service can only have come from the data."""
    if job.previous is None:
        return False
    before = job.previous.manifest()
    same_settings = (before.settings["features"], before.settings["scale"]) == ([*settings.features], settings.scale)
    return same_settings and settings.tables(before.inputs)[0] == settings.tables(job.inputs)[0]


def _show(
    job: Job, settings: SegmentSettings, found: Segmentation, features: pd.DataFrame, tables: dict[str, pd.DataFrame]
) -> None:
    for name, curve in found.curves.items():
        job.run.log_curve(f"{name}_by_k", curve.items())
    segments, scaler = tables["segments"], found.model.scaler
    job.run.log_table("segments", segments)
    job.save_plot("elbow", segment_plots.elbow(found.curves, len(segments), settings.scale == "standard"))
    job.save_plot("profiles", segment_plots.profiles(segments, scaler))
    job.save_plot("map", segment_plots.user_map(segments, found.model, features))
    if len(tables.get("segment_items", ())):
        job.save_plot("typical_items", segment_plots.typical_items(segments, tables["segment_items"]))
    if len(moved := tables["segment_moves"][tables["segment_moves"]["cause"].isin(moves.CAUSES)]):
        job.save_plot("moves", segment_plots.moves(segments, moved))
