"""Incidents: runs of flagged rows, and machines that stopped reporting. Their ids hold from release to release."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import pandas as pd

from nightmill.lib.core import sql
from nightmill.lib.detect.features.matrix import entity_names
from nightmill.lib.detect.freshness import Freshness
from nightmill.lib.detect.model.baseline import FEWEST_ROWS
from nightmill.lib.detect.run.inputs import DetectorRun
from nightmill.lib.detect.run.scoring import Scores

PEAK_COLUMNS = ["peak_score", "reason", "order_id"]
ROUTINE = 4
"""A pause that recurs this often in the window is no silence. The machine may be off at night, for example."""


def update_incidents(known: pd.DataFrame, scores: Scores, silences: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame]:
    """The incident id of each newly flagged row, and all the detector's incidents, those already `known` included."""
    silent, flagged = known["rows"] == 0, scores.published(scores.rows[scores.rows["flagged"]])
    ids, incidents = group_incidents(flagged, known[~silent], _longest_gap(scores))
    return ids, pd.concat([incidents, _merge_silences(silences, known[silent])], ignore_index=True)


def incident_id(detector: str, seed: str) -> str:
    return f"{detector}-{sha256(seed.encode()).hexdigest()[:12]}"


def group_incidents(flagged: pd.DataFrame, past: pd.DataFrame, gap: pd.Timedelta) -> tuple[pd.Series, pd.DataFrame]:
    """The incident of each newly flagged row of one detector, and all of its incidents, `past` ones included.

    Rows of one entity, or of one guest's order, belong together while no pause is longer than `gap`. A row without
    a time stands alone. A late row that links two published incidents joins the earlier, so both keep their ids.
    """
    fresh = flagged.assign(start=flagged["time"], end=flagged["time"], rows=1, peak_score=flagged["score"])
    parts = pd.concat([past, fresh.reindex(columns=past.columns).astype(past.dtypes)], ignore_index=True)
    row_names = fresh["row_key"].astype(str) + fresh["row_id"].astype(str)
    parts["seed"] = pd.Series([*past["incident_id"], *row_names], dtype="str")
    parts["owner"] = ("entity " + parts["entity"]).fillna("order " + parts["order_id"]).fillna("")
    parts = parts.sort_values(["owner", "start"], kind="stable")

    reach = parts.groupby("owner")["end"].cummax().groupby(parts["owner"]).shift()
    episode = (~(parts["start"] - reach <= gap)).cumsum()
    published = parts["incident_id"].groupby(episode).ffill().groupby(episode).bfill()
    seeds = parts["detector"] + parts["seed"].groupby(episode).transform("first")
    parts["incident_id"] = published.fillna(pd.Series(map(incident_id, parts["detector"], seeds), parts.index, "str"))

    incidents = parts.groupby("incident_id").agg(
        detector=("detector", "first"),
        entity=("entity", "first"),
        start=("start", "min"),
        end=("end", "max"),
        rows=("rows", "sum"),
        hindsight=("hindsight", "all"),
        release=("release", "min"),
        label=("label", "first"),
    )
    peaks = parts.sort_values("peak_score", ascending=False, kind="stable").drop_duplicates("incident_id")
    incidents = incidents.join(peaks.set_index("incident_id")[PEAK_COLUMNS]).reset_index()
    ids = parts["incident_id"].sort_index().iloc[len(past) :].set_axis(flagged.index)
    return ids, incidents[past.columns].sort_values(["start", "incident_id"], ignore_index=True)


def _merge_silences(found: pd.DataFrame, past: pd.DataFrame) -> pd.DataFrame:
    """Of a silence that was already published, only the end changes."""
    if found.empty:
        return past
    ends = past["incident_id"].map(found.set_index("incident_id")["end"]).astype(past["end"].dtype)
    fresh = found[~found["incident_id"].isin(past["incident_id"])].reindex(columns=past.columns).astype(past.dtypes)
    return pd.concat([past.assign(end=ends.fillna(past["end"])), fresh], ignore_index=True)


def _longest_gap(scores: Scores) -> pd.Timedelta:
    """The longest pause within an incident. For machines it is at least two of their usual steps."""
    run, minutes = scores.run, scores.run.settings.gap_minutes
    if run.settings.table == "events":
        return pd.Timedelta(minutes=30 if minutes is None else minutes)
    # One night may bring a single row per machine, so the step is also taken from the latest published rows.
    latest = "select entity, time from _published where detector = ? order by time desc, entity limit 100000"
    earlier = run.db.sql(latest, params=[run.name]).to_arrow_table().to_pandas()
    rows = pd.concat([earlier, scores.published(scores.rows.tail(100_000))[["entity", "time"]]])
    steps = rows.sort_values("time").groupby("entity", dropna=False)["time"].diff()
    # Without any step the median is NaT, which is never the larger.
    return max(pd.Timedelta(minutes=120 if minutes is None else minutes), 2 * steps[steps > pd.Timedelta(0)].median())


def find_silences(
    run: DetectorRun, freshness: Freshness | None, scheduled: bool, first_release: bool
) -> tuple[pd.DataFrame, Freshness | None]:
    """An incident for each long pause in the window, and the table's new freshness. A growing pause keeps its id."""
    name, newest = run.name, run.now
    pauses = _pauses(run) if newest and run.settings.table != "events" else pd.DataFrame()
    if newest is None or pauses.empty:
        return pd.DataFrame(), None
    clock, limit = datetime.now(UTC), timedelta(seconds=pauses["longest"].median())
    freshness = (freshness or Freshness(newest, limit)).after(newest, limit, clock)
    now = run.as_of or newest
    if freshness.is_overdue(scheduled, run.as_of):
        now, freshness = clock, replace(freshness, reported=True)
    pauses["end"] = pauses["next"].fillna(now)
    pauses = pauses[(pauses["end"] - pauses["time"]).dt.total_seconds() > pauses["longest"]]
    entities = entity_names(pauses["entity"])
    seeds = [f"{name} {entity} {time.isoformat()}" for entity, time in zip(entities, pauses["time"], strict=True)]
    reasons = [
        f"silent: no row since {time:%Y-%m-%d %H:%M %Z}, where one comes every {step / 60:.3g} min"
        for time, step in zip(pauses["time"].dt.tz_convert(run.timezone), pauses["step"], strict=True)
    ]
    incidents = {
        "detector": name,
        "incident_id": [incident_id(name, seed) for seed in seeds],
        "entity": entities,
        "start": pauses["time"],
        "end": pauses["end"],
        "rows": 0,
        "peak_score": 0.0,
        "reason": reasons,
        "hindsight": pauses["next"].notna() & first_release,
        "release": run.release,
    }
    return pd.DataFrame(incidents), freshness


def _pauses(run: DetectorRun) -> pd.DataFrame:
    """For entities that report regularly, the last row and each row after which came a pause beyond `longest`."""
    settings = run.settings
    entity = sql.name(settings.entity) if settings.entity else "null::varchar"
    rows = run.db.sql(
        f"""
        with steps as (
            select *, lead(time) over (partition by entity order by time) as next, epoch(next) - epoch(time) as pause
            from (
                select distinct {entity} as entity, time from {sql.name(settings.table)}
                where time > $newest::timestamptz - to_seconds($window) and time <= $newest::timestamptz
            )
        ), regular as (
            select entity, median(pause) as step, greatest($least, 3 * step, 1.5 * max(pause, {ROUTINE})[-1]) as longest
            from steps group by entity
            having count(pause) >= {FEWEST_ROWS} and quantile_disc(pause, 0.8) <= 1.5 * step
        )
        select steps.entity, time, next, step, longest
        from steps join regular on steps.entity is not distinct from regular.entity
        where next is null or pause > longest
        """,
        params={"newest": run.now, "window": settings.window_days * 86_400, "least": settings.silent_minutes * 60},
    )
    return rows.to_arrow_table().to_pandas()
