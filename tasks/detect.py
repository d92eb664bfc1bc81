"""The detect flow's tasks."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.flows.engine.context import Result, RunContext
from nightmill.flows.engine.parallel import parallel_map
from nightmill.lib.core import sql
from nightmill.lib.core.errors import UserError
from nightmill.lib.core.memory import release_memory
from nightmill.lib.core.now import find_now
from nightmill.lib.detect.features.shape import Shape
from nightmill.lib.detect.freshness import Days, Freshness
from nightmill.lib.detect.model.detector import DetectorModel
from nightmill.lib.detect.run.fitting import read_and_fit
from nightmill.lib.detect.run.incident_series import incident_series, with_carried
from nightmill.lib.detect.run.incidents import update_incidents
from nightmill.lib.detect.run.inputs import DetectorRun, define_history
from nightmill.lib.detect.run.outages import find_outages
from nightmill.lib.detect.run.pace import find_pace
from nightmill.lib.detect.run.preparing import prepare
from nightmill.lib.detect.run.scoring import carried_scores, recent_releases, score_new_rows
from nightmill.lib.detect.settings import HISTORY, DetectSettings
from nightmill.lib.detect.tables import INCIDENT_SERIES, INCIDENTS, REPEATING, SCORES, as_table
from nightmill.lib.report.detect_plots import plot_timeline
from nightmill.lib.serving.detect import load_detectors, save_detectors
from nightmill.lib.store.detect_state import DetectState

Context = RunContext[DetectSettings]
MEMORY = "450MB"
"""Beyond this DuckDB spills to the draft, and it clears that away when it closes."""
TOTALS = ("rows_scored", "rows_flagged", "new_incidents")


@dataclass(frozen=True)
class PreviousRelease:
    incidents: pd.DataFrame
    series: pa.Table
    models: dict[str, DetectorModel]
    state: DetectState


@dataclass(frozen=True)
class Detection:
    """What one detector's run leaves, beside its scores."""

    model: DetectorModel
    incidents: pd.DataFrame
    series: pa.Table
    days: Days
    freshness: Freshness | None


Run = tuple[Result, Detection | None]


@task(name="Read the release in service", cache_policy=NO_CACHE)
def read_previous(context: Context) -> PreviousRelease:
    """A trial builds on no release, so that it scores and evaluates the whole table."""
    release = None if context.trial else context.previous
    files = release.tables() if release else {}
    incidents, series = (
        pq.read_table(files[name]) if name in files else schema.empty_table()
        for name, schema in {"incidents": INCIDENTS, "incident_series": INCIDENT_SERIES}.items()
    )
    models = load_detectors(release.model) if release else {}
    incidents = pa.concat_tables([INCIDENTS.empty_table(), incidents], promote_options="default")
    return PreviousRelease(incidents.to_pandas(), series.cast(INCIDENT_SERIES), models, DetectState.read(release))


def open_scores(context: Context) -> pq.ParquetWriter:
    return pq.ParquetWriter(context.draft.table("anomaly_scores"), SCORES, use_dictionary=REPEATING)


@task(name="Run a detector", task_run_name="Detector {name}", cache_policy=NO_CACHE)
def run_detector(context: Context, name: str, previous: PreviousRelease, out: pq.ParquetWriter) -> Run:
    """Fitting and scoring are one task, since Prefect would keep the features in memory until the flow ends."""
    served, state, notes = previous.models.get(name), previous.state, []
    with _open_run(context, name, state, served) as run:
        try:
            fit = read_and_fit(run, served, state.days.get(name, {}))
        except UserError as error:
            raise type(error)(f"detect.{name}: {error}") from None
        if fit is None:
            return Result("", notes=(f"{name}: the table '{run.settings.table}' has no row to fit on yet.",)), None
        model, days, scores = fit.model, fit.days, score_new_rows(run, fit)
        del fit  # Its features take most of the memory.
        release_memory()

        known = previous.incidents[previous.incidents["detector"] == name]
        pace = find_pace(scores, model.detector)
        outages, freshness = find_outages(run, model.spec.numeric, pace, state.watches.get(name), context.scheduled)
        incident_ids, incidents = update_incidents(known, scores, outages, pace)
        series = incident_series(run, model, incidents, known)
        out.write_table(carried := carried_scores(run, state.lineage))
        for batch in scores.batches(incident_ids):
            out.write_table(batch)
    if len(carried) or len(scores.rows):
        timeline = plot_timeline(name, carried, scores.rows, context.config.timezone)
        context.save_plot("timeline_" + re.sub(r"[^\w-]", "_", name), timeline)

    if served and served.spec.settings != run.settings:
        notes.append(f"{name}: new settings apply to new rows. To score the past too, rename the detector.")
    if scores.in_sample and len(incidents):
        notes.append(f"{name}: it learned what is normal from the same rows that it checked, so they send no alerts.")
    metrics = scores.metrics | {"new_incidents": int((~incidents["incident_id"].isin(known["incident_id"])).sum())}
    problems = tuple(f"{name}: {problem}" for problem in scores.problems)
    result = Result("", {f"{name}.{metric}": value for metric, value in metrics.items()}, tuple(notes), problems)
    return result, Detection(model, incidents, series, days, freshness)


@task(name="Write incidents and models", cache_policy=NO_CACHE)
def write_incidents(context: Context, previous: PreviousRelease, runs: dict[str, Run]) -> Result:
    result = Result.joined(*(result for result, _ in runs.values()))
    if not (found := {name: detection for name, (_, detection) in runs.items() if detection}):
        raise UserError(" ".join(result.notes) or "The `detect` section names no detector.")
    untouched = previous.incidents[~previous.incidents["detector"].isin(found)]
    incidents = pd.concat([untouched, *(detection.incidents for detection in found.values())], ignore_index=True)
    incidents["label"] = incidents["incident_id"].map(context.extra).astype("str")
    pq.write_table(as_table(incidents, INCIDENTS), context.draft.table("incidents"))
    fresh = pa.concat_tables(detection.series for detection in found.values())
    series = with_carried(fresh, previous.series, recent_releases(previous.state.lineage))
    pq.write_table(series, context.draft.table("incident_series"))
    if not context.trial:
        kept = [_checkpoint(context, name) for name in found]
        for file in set(kept[0].parent.glob("*")).difference(kept):
            file.unlink()
    save_detectors(context.draft.model, {name: detection.model for name, detection in found.items()})
    DetectState(
        lineage=previous.state.lineage | {context.number: datetime.now(UTC)},
        watches={name: detection.freshness for name, detection in found.items() if detection.freshness},
        days={name: detection.days for name, detection in found.items()},
    ).write(context.draft)
    context.mlflow.log_table("worst_incidents", incidents.nlargest(50, "peak_score").astype({"start": str, "end": str}))
    totals = {total: sum(result.metrics[f"{name}.{total}"] for name in found) for total in TOTALS}
    checked, unusual, new = totals.values()
    past = int((incidents["hindsight"].astype(bool) & (incidents["release"] == context.number)).sum())
    headline = f"{new - past:,} new incident{'s' * (new - past != 1)}"
    headline += f", and {past:,} from before monitoring began" if past else ""
    headline += f"; {unusual:,} of {checked:,} new rows are unusual"
    return Result.joined(Result(headline, totals), result)


@contextmanager
def _open_run(context: Context, name: str, state: DetectState, served: DetectorModel | None) -> Iterator[DetectorRun]:
    config, settings, lake = context.config, context.settings[name], context.workspace.lake
    history = {} if (version := lake.version(HISTORY)) is None else {HISTORY: version}
    with (
        TemporaryDirectory(dir=context.draft.path) as scratch,
        lake.connect({**context.inputs, **history}, context.as_of) as db,
    ):
        db.execute(f"set memory_limit = '{MEMORY}'; set temp_directory = {sql.literal(f'{scratch}/spill')}")
        define_history(db, state.lineage, context.extra)
        settings, shape = prepare(db, name, settings, served.spec.shape if served else Shape())
        yield DetectorRun(
            db,
            name,
            settings,
            config.timezone,
            config.seed,
            context.number,
            context.as_of,
            find_now(db, [settings.table], settings.machine),
            parallel_map(config, "Fit detectors"),
            Path(scratch),
            shape,
            None if context.trial else _checkpoint(context, name),
        )


def _checkpoint(context: Context, name: str) -> Path:
    """It is no part of a release, since it checks itself against the lake. `forget` deletes the folder."""
    return context.workspace.releases(context.flow).cache / f"{sha256(name.encode()).hexdigest()[:16]}.npz"
