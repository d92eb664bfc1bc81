"""Machines that stopped reporting, as incidents."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import duckdb
import pandas as pd

from nightmill.flows.engine.context import RunContext
from nightmill.lib.core import sql
from nightmill.lib.detect.baseline import FEWEST_ROWS
from nightmill.lib.detect.features import entity_names
from nightmill.lib.detect.settings import DetectorSettings, DetectSettings
from nightmill.lib.detect.watch import Watch
from nightmill.lib.store.watches import is_overdue

ROUTINE = 4
"""A pause that a machine has made this often in the window is its routine, as with one that is off at night."""


def find_silences(
    context: RunContext[DetectSettings],
    db: duckdb.DuckDBPyConnection,
    name: str,
    settings: DetectorSettings,
    watch: Watch | None,
    newest: datetime | None,
) -> tuple[pd.DataFrame, Watch | None]:
    """One incident for each long pause in the window, and the watch to hand on. A pause keeps its id as it grows.

    `newest` is the table's "now".
    """
    pauses = _pauses(db, settings, newest) if newest and settings.table != "events" else pd.DataFrame()
    if newest is None or pauses.empty:
        return pd.DataFrame(), None
    clock, limit = datetime.now(UTC), timedelta(seconds=pauses["longest"].median())
    watch = (watch or Watch(newest, limit)).after(newest, limit, clock)
    now = context.as_of or newest
    if is_overdue(watch, context.scheduled, context.as_of):
        now, watch = clock, replace(watch, reported=True)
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
        "incident_id": [f"{name}-{sha256(seed.encode()).hexdigest()[:12]}" for seed in seeds],
        "entity": entities,
        "start": pauses["time"],
        "end": pauses["end"],
        "rows": 0,
        "peak_score": 0.0,
        "reason": reasons,
        "hindsight": pauses["ended"] & (context.previous is None),
        "release": context.number,
    }
    return pd.DataFrame(incidents), watch


def _pauses(db: duckdb.DuckDBPyConnection, settings: DetectorSettings, newest: datetime) -> pd.DataFrame:
    """For entities that report regularly, the last row and each row after which came a pause beyond `longest`."""
    entity = sql.name(settings.entity) if settings.entity else "null::varchar"
    rows = db.sql(
        f"""
        with steps as (
            select *, lead(time) over (partition by entity order by time) as next, epoch(next) - epoch(time) as pause
            from (
                select distinct {entity} as entity, time from {sql.name(settings.table)}
                where time > $newest::timestamptz - to_seconds($window) and time <= $newest::timestamptz
            )
        ), habits as (
            select entity, median(pause) as step, greatest($least, 3 * step, 1.5 * max(pause, {ROUTINE})[-1]) as longest
            from steps group by entity
            having count(pause) >= {FEWEST_ROWS} and quantile_disc(pause, 0.8) <= 1.5 * step
        )
        select steps.entity, time, next, step, longest
        from steps join habits on steps.entity is not distinct from habits.entity
        where next is null or pause > longest
        """,
        params={"newest": newest, "window": settings.window_days * 86_400, "least": settings.silent_minutes * 60},
    )
    return rows.to_arrow_table().to_pandas()
