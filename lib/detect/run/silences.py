"""Machines that stopped reporting, as incidents."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pandas as pd

from nightmill.lib.core import sql
from nightmill.lib.detect.features.matrix import entity_names
from nightmill.lib.detect.freshness import Freshness
from nightmill.lib.detect.model.baseline import FEWEST_ROWS
from nightmill.lib.detect.run.incidents import incident_id
from nightmill.lib.detect.run.inputs import DetectorRun

ROUTINE = 4
"""A pause that recurs this often in the window is no silence. The machine may be off at night, for example."""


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
    ended = pauses["next"].notna()
    pauses = pauses.assign(end=pauses["next"].fillna(now), ended=ended)
    pauses = pauses[(pauses["end"] - pauses["time"]).dt.total_seconds() > pauses["longest"]]
    entities = entity_names(pauses["entity"])
    seeds = [f"{name} {entity} {time.isoformat()}" for entity, time in zip(entities, pauses["time"], strict=True)]
    reasons = [
        f"silent: no row since {time:%Y-%m-%d %H:%M} UTC, where one comes every {step / 60:.3g} min"
        for time, step in zip(pauses["time"], pauses["step"], strict=True)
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
        "hindsight": pauses["ended"] & first_release,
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
