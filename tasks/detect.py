"""Scoring each detector's new rows, and grouping the flagged ones into incidents."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from prefect import task
from prefect.cache_policies import NO_CACHE

from nightmill.flows.engine.context import Result, RunContext
from nightmill.lib.core import sql
from nightmill.lib.core.errors import UserError
from nightmill.lib.core.memory import release_memory
from nightmill.lib.core.now import find_now
from nightmill.lib.detect.baseline import FEWEST_ROWS
from nightmill.lib.detect.features import as_text, entity_names
from nightmill.lib.detect.incidents import group_incidents, merge_silences, reporting_step
from nightmill.lib.detect.settings import DetectorSettings, DetectSettings
from nightmill.lib.detect.tables import INCIDENTS, SCORES
from nightmill.lib.detect.watch import Watch
from nightmill.lib.report.detect_plots import plot_timeline
from nightmill.lib.serving.detect import Detectors, load_detectors
from nightmill.lib.store.watches import read_watches, write_watches
from nightmill.tasks.detect_days import Days, read_days, write_days
from nightmill.tasks.detect_fit import Fit, fit_from_lake
from nightmill.tasks.detect_rows import Past, connect, published_peaks
from nightmill.tasks.detect_silence import find_silences

CARRIED = timedelta(days=7)
WRITTEN_ROWS = 250_000
REPEATING = ["detector", "entity", "log_epsilon", "incident_id", "order_id", "item_id", "release"]
PLOTTED = ["time", "score", "flagged"]
IDS = ("row_id", "event_id", "order_id", "item_id", "time", "_key", "_copy")
TOTALS = ("rows_scored", "rows_flagged", "new_incidents")


@task(name="Score rows", cache_policy=NO_CACHE)
def score_rows(context: RunContext[DetectSettings]) -> Result:
    past = Past.of(context)
    incidents = (
        pq.read_table(past.release.table("incidents")) if past.release else INCIDENTS.empty_table()
    ).to_pandas()
    served = load_detectors(past.release.model).by_name if past.release else {}
    detectors, watches, days, notes, problems = {}, dict[str, Watch](), dict[str, Days](), [], []
    metrics: dict[str, float] = dict.fromkeys(TOTALS, 0)
    file = context.draft.table("anomaly_scores")
    with connect(context, past) as db, pq.ParquetWriter(file, SCORES, use_dictionary=REPEATING) as writer:
        for name, settings in context.settings.items():
            now, before = find_now(db, [settings.table], settings.machine), read_days(past.release).get(name, {})
            try:
                fit = fit_from_lake(context, db, name, settings, served.get(name), before, now)
            except UserError as error:
                raise type(error)(f"detect.{name}: {error}") from None
            if fit is None:
                notes.append(f"{name}: the table '{settings.table}' has no row to fit on yet.")
                continue
            if name in served and served[name][0].settings != settings:
                notes.append(f"{name}: new settings apply to new rows. To score the past too, rename the detector.")

            figures = _figures("textbook_", fit.textbook.judge(fit.features, fit.new)) if fit.textbook else {}
            release_memory()
            scores = _score(db, name, fit)
            figures |= {"rows_scored": len(scores), **fit.label_metrics, **_figures("", scores)}
            problems += [f"{name}: {problem}" for problem in _problems(fit, scores)]
            detectors[name], days[name], hindsight = (fit.recipe, fit.detector), fit.days, fit.hindsight
            described = partial(_described, db, context, name, hindsight)
            del fit  # Its features are most of what is held.
            release_memory()

            known = incidents["detector"] == name
            gap = _gap(db, name, settings, described(scores.tail(100_000)))
            silent = incidents["rows"] == 0
            ids, mine = group_incidents(described(scores[scores["flagged"]]), incidents[known & ~silent], gap)
            silences, watch = find_silences(context, db, name, settings, read_watches(past.release).get(name), now)
            watches |= {name: watch} if watch else {}
            mine = pd.concat([mine, merge_silences(silences, incidents[known & silent])], ignore_index=True)
            incidents = pd.concat([incidents[~known], mine], ignore_index=True)
            if hindsight and len(mine):
                notes.append(f"{name}: the past was judged by a model fitted on it, so its incidents are `hindsight`.")

            writer.write_table(carried := _carried(past, db, name, context.as_of or now))
            for start in range(0, len(scores), WRITTEN_ROWS):
                part = described(scores[start : start + WRITTEN_ROWS])
                writer.write_table(_as_table(part.assign(incident_id=ids.reindex(part.index)), SCORES))

            figures["new_incidents"] = len(mine) - int(known.sum())
            metrics |= {f"{name}.{figure}": value for figure, value in figures.items()}
            metrics |= {figure: metrics[figure] + figures[figure] for figure in TOTALS}
            scores = pd.concat([carried.select(PLOTTED).to_pandas(), scores[PLOTTED]], ignore_index=True)
            if len(scores):
                context.save_plot("timeline_" + re.sub(r"[^\w-]", "_", name), plot_timeline(name, scores, mine))
    if not detectors:
        raise UserError(" ".join(notes) or "The `detect` section names no detector.")

    incidents["label"] = incidents["incident_id"].map(context.extra).astype("str")
    write_watches(context.draft, watches)
    write_days(context.draft, days)
    pq.write_table(_as_table(incidents, INCIDENTS), context.draft.table("incidents"))
    Detectors(detectors).save(context.draft.model)
    past.hand_on(context)
    context.mlflow.log_table("worst_incidents", incidents.nlargest(50, "peak_score").astype({"start": str, "end": str}))
    headline = "{:,} rows scored, {:,} flagged, new incidents: {:,}".format(*(metrics[figure] for figure in TOTALS))
    return Result(headline, metrics, tuple(notes), tuple(problems))


def _score(db: duckdb.DuckDBPyConnection, name: str, fit: Fit) -> pd.DataFrame:
    """The new rows, each with what `Detector.judge` says of it."""
    published = {}
    if np.isfinite(fit.detector.alerts_per_week) and np.isfinite(seconds := fit.features.seconds[fit.new]).any():
        published = published_peaks(db, name, np.nanmin(seconds))
    rows = (fit.rows if fit.new.all() else fit.rows[fit.new]).reset_index(drop=True)
    entity = fit.recipe.settings.entity or ("user_id" if fit.recipe.settings.table == "events" else None)
    ids = rows[[column for column in IDS if column in rows]].assign(**{"entity": rows[entity]} if entity else {})
    return pd.concat([ids, fit.detector.judge(fit.features, fit.new, published, explain=True)], axis="columns")


def _described(
    db: duckdb.DuckDBPyConnection, context: RunContext[DetectSettings], name: str, hindsight: bool, scores: pd.DataFrame
) -> pd.DataFrame:
    """Some rows from `_score`, with the columns that are published. As text, the ids take many times the room."""
    nothing = pd.Series(pa.nulls(len(scores), pa.string()), scores.index, "str")
    ids = {column: as_text(scores.get(column, nothing)) for column in ("row_id", "event_id", "order_id", "item_id")}
    made_up = db.from_df(scores[["_key", "_copy"]]).project("printf('%016x-%d', _key, _copy)").to_arrow_table()[0]
    return scores.assign(
        detector=name,
        row_id=ids["row_id"].fillna(ids["event_id"]).fillna(pd.Series(made_up, scores.index, "str")),
        entity=entity_names(scores.get("entity", nothing)),
        order_id=ids["order_id"],
        item_id=ids["item_id"],
        hindsight=hindsight,
        release=context.number,
        row_key=scores["_key"],
    )


def _problems(fit: Fit, scores: pd.DataFrame) -> Iterator[str]:
    finite = np.all([np.isfinite(scores[column]) for column in ("log_density", "log_epsilon", "score")], axis=0)
    if broken := (~finite).sum():
        yield f"{broken:,} of {len(scores):,} rows have no finite score."
    if len(scores) >= FEWEST_ROWS and fit.detector.is_blind(fit.features, fit.new):
        yield f"none of the {len(scores):,} new rows has a value that the baseline knows. Were the columns renamed?"


def _figures(prefix: str, judged: pd.DataFrame) -> dict[str, float]:
    figures: dict[str, float] = {f"{prefix}rows_flagged": int(judged["flagged"].sum())}
    return figures | ({f"{prefix}median_log_density": float(judged["log_density"].median())} if len(judged) else {})


def _gap(db: duckdb.DuckDBPyConnection, name: str, settings: DetectorSettings, scores: pd.DataFrame) -> pd.Timedelta:
    """The longest pause within an incident."""
    if settings.table == "events":
        return pd.Timedelta(minutes=30 if settings.gap_minutes is None else settings.gap_minutes)
    gap = pd.Timedelta(minutes=120 if settings.gap_minutes is None else settings.gap_minutes)
    # One night may bring a single row per machine, so the step is also taken from the latest published rows.
    latest = "select entity, time from _published where detector = ? order by time desc, entity limit 100000"
    rows = pd.concat([db.sql(latest, params=[name]).to_arrow_table().to_pandas(), scores[["entity", "time"]]])
    return max(gap, 2 * reporting_step(rows))


def _carried(past: Past, db: duckdb.DuckDBPyConnection, name: str, now: datetime | None) -> pa.Table:
    """Earlier scores of the last seven days of the detector's table. A row without a time is as old as its release."""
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
