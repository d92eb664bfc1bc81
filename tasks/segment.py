"""The segment flow's task: read features, fit, and write the draft's tables, model and plots."""

import math

import pandas as pd
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.lib.report import segment_plots
from nightmill.lib.segment import review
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
    features, earlier = _features(job, settings)
    previous = _previous(job)
    found = segment_users(features, settings, job.config.seed, previous, earlier)

    found.user_segments.to_parquet(job.draft.table("user_segments"), index=False)
    found.segments.to_parquet(job.draft.table("segments"), index=False)
    save_arrays(job.draft.model / MODEL_FILE, found.model.arrays())
    _show(job, settings, found)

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
            "next_segment_id": max(found.model.ids.max() + 1, previous.next_id if previous else 1),
        },
        notes=tuple(review.notes(found, features)),
        problems=tuple(review.problems(found, features, previous if _same_subject(job, settings) else None)),
    )


def _features(job: Job, settings: SegmentSettings) -> tuple[pd.DataFrame, Hindsight | None]:
    (table,) = job.inputs
    with job.connect() as db:
        if table == "users":
            return user_columns(db, settings.features), None
        features = behaviour(db, table, job.now, job.config.timezone)
        return features, None if features.empty else hindsight(db, table, features, job.config.timezone)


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
    return same_settings and set(before.inputs) == set(job.inputs)


def _show(job: Job, settings: SegmentSettings, found: Segmentation) -> None:
    for name, curve in found.curves.items():
        job.run.log_curve(f"{name}_by_k", curve.items())
    job.run.log_table("segments", found.segments)
    scaler = found.model.scaler
    job.save_plot("elbow", segment_plots.elbow(found.curves, len(found.segments), settings.scale == "standard"))
    job.save_plot("profiles", segment_plots.profiles(found.segments, scaler.column[scaler.level == ""].tolist()))
