"""Scoring each detector's new rows, and grouping the flagged ones into incidents."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.lib.detect.baseline import FEWEST_ROWS
from nightmill.lib.detect.features import entity_names
from nightmill.lib.detect.incidents import group_incidents, merge_silences, reporting_step
from nightmill.lib.detect.settings import DetectorSettings
from nightmill.lib.detect.tables import INCIDENTS, SCORES
from nightmill.lib.detect.watch import Watch
from nightmill.lib.errors import UserError
from nightmill.lib.report.detect_plots import plot_timeline
from nightmill.lib.serving.detect import Detectors, load_detectors
from nightmill.lib.store import sql
from nightmill.tasks.detect_fit import Fit, fit_from_lake
from nightmill.tasks.detect_rows import Past, connect, newest_time, published_peaks
from nightmill.tasks.detect_silence import find_silences
from nightmill.tasks.detect_watch import read_watches, write_watches
from nightmill.tasks.job import Job, Result

CARRIED = timedelta(days=7)
TOTALS = ("rows_scored", "rows_flagged", "new_incidents")


@task(name="Score rows", cache_policy=NO_CACHE)
def score_rows(job: Job) -> Result:
    past = Past.of(job)
    incidents = (
        pq.read_table(past.release.table("incidents")) if past.release else INCIDENTS.empty_table()
    ).to_pandas()
    served = load_detectors(past.release.model).by_name if past.release else {}
    detectors, watches, tables, notes, problems = {}, dict[str, Watch](), [], [], []
    metrics: dict[str, float] = dict.fromkeys(TOTALS, 0)
    with connect(job, past) as db:
        for name, settings in (job.config.detect or {}).items():
            try:
                fit = fit_from_lake(job, db, name, settings, served.get(name))
            except UserError as error:
                raise type(error)(f"detect.{name}: {error}") from None
            if fit is None:
                notes.append(f"{name}: the table '{settings.table}' has no row to fit on yet.")
                continue
            if name in served and served[name][0].settings != settings:
                notes.append(f"{name}: new settings apply to new rows. To score the past too, rename the detector.")

            scores = _score(db, name, fit).assign(detector=name, release=job.number)
            problems += [f"{name}: {problem}" for problem in _problems(fit, scores)]
            known = incidents["detector"] == name
            gap = _gap(db, name, settings, scores)
            silent = incidents["rows"] == 0
            scores["incident_id"], mine = group_incidents(scores[scores["flagged"]], incidents[known & ~silent], gap)
            silences, watch = find_silences(job, db, name, settings, read_watches(past.release).get(name))
            watches |= {name: watch} if watch else {}
            mine = pd.concat([mine, merge_silences(silences, incidents[known & silent])], ignore_index=True)
            incidents = pd.concat([incidents[~known], mine], ignore_index=True)
            if fit.hindsight and len(mine):
                notes.append(f"{name}: the past was judged by a model fitted on it, so its incidents are `hindsight`.")
            table = pa.concat_tables([_carried(job, past, db, name, settings), _as_table(scores, SCORES)])
            tables.append(table)
            detectors[name] = fit.recipe, fit.detector

            figures = _figures(fit, scores) | {"new_incidents": len(mine) - int(known.sum())}
            metrics |= {f"{name}.{figure}": value for figure, value in figures.items()}
            metrics |= {figure: metrics[figure] + figures[figure] for figure in TOTALS}
            if table.num_rows:
                timeline = plot_timeline(name, table.select(["time", "score", "flagged"]).to_pandas(), mine)
                job.save_plot("timeline_" + re.sub(r"[^\w-]", "_", name), timeline)
    if not detectors:
        raise UserError(" ".join(notes) or "The `detect` section names no detector.")

    pq.write_table(pa.concat_tables(tables), job.draft.table("anomaly_scores"))
    incidents["label"] = incidents["incident_id"].map(job.verdicts).astype("str")
    write_watches(job.draft, watches)
    pq.write_table(_as_table(incidents, INCIDENTS), job.draft.table("incidents"))
    Detectors(detectors).save(job.draft.model)
    past.hand_on(job)
    job.run.log_table("worst_incidents", incidents.nlargest(50, "peak_score").astype({"start": str, "end": str}))
    headline = "{:,} rows scored, {:,} flagged, new incidents: {:,}".format(*(metrics[figure] for figure in TOTALS))
    return Result(headline, metrics, tuple(notes), tuple(problems))


def _score(db: duckdb.DuckDBPyConnection, name: str, fit: Fit) -> pd.DataFrame:
    settings, rows, seconds = fit.recipe.settings, fit.rows[fit.new], fit.features.seconds[fit.new]
    follows = np.isfinite(fit.detector.alerts_per_week) and np.isfinite(seconds).any()
    published = published_peaks(db, name, np.nanmin(seconds)) if follows else {}
    nothing = pd.Series(pa.nulls(len(rows), pa.string()), rows.index, "str")
    ids = {column: rows.get(column, nothing) for column in ("row_id", "event_id", "user_id", "order_id", "item_id")}
    made_up = db.from_df(rows[["_key", "_copy"]]).project("printf('%016x-%d', _key, _copy)").to_arrow_table()[0]
    entity = ids["user_id"] if settings.table == "events" else None
    return fit.detector.judge(fit.features, fit.new, published, explain=True)[fit.new].assign(
        row_id=ids["row_id"].fillna(ids["event_id"]).fillna(pd.Series(made_up, rows.index, "str")),
        entity=entity_names(rows[settings.entity]) if settings.entity else entity,
        time=rows["time"],
        order_id=ids["order_id"].astype("str"),
        item_id=ids["item_id"].astype("str"),
        hindsight=fit.hindsight,
        row_key=rows["_key"],
    )


def _problems(fit: Fit, scores: pd.DataFrame) -> Iterator[str]:
    if broken := (~np.isfinite(scores[["log_density", "log_epsilon", "score"]])).any(axis=1).sum():
        yield f"{broken:,} of {len(scores):,} rows have no finite score."
    if len(scores) >= FEWEST_ROWS and fit.detector.blind(fit.features)[fit.new].all():
        yield f"none of the {len(scores):,} new rows has a value that the baseline knows. Were the columns renamed?"


def _figures(fit: Fit, scores: pd.DataFrame) -> dict[str, float]:
    figures = {"rows_scored": len(scores), **fit.label_metrics}
    for prefix, judged in {"": scores, "textbook_": fit.textbook and fit.textbook.judge(fit.features[fit.new])}.items():
        if judged is not None:
            figures[f"{prefix}rows_flagged"] = int(judged["flagged"].sum())
            if len(judged):
                figures[f"{prefix}median_log_density"] = float(judged["log_density"].median())
    return figures


def _gap(db: duckdb.DuckDBPyConnection, name: str, settings: DetectorSettings, scores: pd.DataFrame) -> pd.Timedelta:
    """The longest pause within an incident."""
    if settings.table == "events":
        return pd.Timedelta(minutes=30 if settings.gap_minutes is None else settings.gap_minutes)
    gap = pd.Timedelta(minutes=120 if settings.gap_minutes is None else settings.gap_minutes)
    # One night may bring a single row per machine, so the step is also taken from the latest published rows.
    latest = "select entity, time from _published where detector = ? order by time desc, entity limit 100000"
    rows = pd.concat(
        [db.sql(latest, params=[name]).to_arrow_table().to_pandas(), scores[["entity", "time"]].tail(100_000)]
    )
    return max(gap, 2 * reporting_step(rows))


def _carried(job: Job, past: Past, db: duckdb.DuckDBPyConnection, name: str, settings: DetectorSettings) -> pa.Table:
    """Earlier scores of the last seven days of the detector's table. A row without a time is as old as its release."""
    now = job.as_of or newest_time(db, settings.table)
    young = [number for number, made in past.lineage.items() if datetime.now(UTC) - made <= CARRIED]
    carried = db.sql(
        f"""
        select {", ".join(map(sql.name, SCORES.names))} from _published
        where detector = $name and coalesce(time >= $since::timestamptz, list_contains($young::bigint[], release))
        order by time, row_key, release, row_id
        """,
        params={"name": name, "since": now and now - CARRIED, "young": young},
    )
    return carried.to_arrow_table().cast(SCORES)


def _as_table(rows: pd.DataFrame, schema: pa.Schema) -> pa.Table:
    return pa.Table.from_pandas(rows, schema, preserve_index=False).replace_schema_metadata()
