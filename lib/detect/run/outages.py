"""Outages that no row's score shows: a machine that is silent, whose values are frozen, or that lacks a metric.

Each is a pause between two signs of life, which is far longer than that machine's other pauses of the same kind.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pandas as pd

from nightmill.lib.core import sql
from nightmill.lib.detect.features.matrix import entity_names
from nightmill.lib.detect.freshness import Freshness
from nightmill.lib.detect.model.baseline import FEWEST_ROWS
from nightmill.lib.detect.model.reasons import MOST_NAMED
from nightmill.lib.detect.run.incidents import incident_id
from nightmill.lib.detect.run.inputs import DetectorRun
from nightmill.lib.detect.run.keys import table_columns
from nightmill.lib.detect.run.pace import Pace

ROUTINE = 4
"""A pause that recurs this often in the window is no outage. The machine may be off at night, for example."""
FAR, FEWEST_IRREGULAR = 5, 100
"""Pauses of random length are judged once there are so many, and an outage lasts FAR times the routine one."""
FEWEST_STEPS = 200
"""The window holds at least this many steps, which matters for daily rows."""
MOST_STEPS = 300
"""After this many steps, frozen or missing values need not last for `silent_minutes`. It matters for rows at 1 Hz."""


def find_outages(
    run: DetectorRun, metrics: Sequence[str], pace: Pace, before: Freshness | None, scheduled: bool
) -> tuple[pd.DataFrame, Freshness | None]:
    """An incident for each outage in the window, and the table's new freshness. An outage that goes on keeps its id.

    `before` is the freshness at the last release.
    """
    newest = run.now
    if newest is None or run.settings.table == "events":
        return pd.DataFrame(), None
    window = _window(
        run, newest - max(timedelta(days=run.settings.window_days), timedelta(0, FEWEST_STEPS * pace.step))
    )
    if (pauses := _pauses(run, window, pace)).empty:
        return pd.DataFrame(), None
    clock, limit = datetime.now(UTC), timedelta(seconds=pauses["longest"].median())
    freshness = (before or Freshness(newest, limit)).after(newest, limit, clock)
    now = run.as_of or newest
    if freshness.is_overdue(scheduled, run.as_of):
        now, freshness = clock, replace(freshness, reported=True)
    pauses = pauses.assign(end=pauses["next"].fillna(now), kind="silent")
    silences = pauses[(pauses["end"] - pauses["time"]).dt.total_seconds() > pauses["longest"]]
    stalls = _stalls(run, window, metrics)
    found = pd.concat([silences, stalls[stalls["entity"].isin(pauses["entity"])]], ignore_index=True)

    entities = entity_names(found["entity"])
    seeds = [
        f"{run.name} {entity} {time.isoformat()}{'' if kind == 'silent' else kind}"
        for entity, time, kind in zip(entities, found["time"], found["kind"], strict=True)
    ]
    incidents = {
        "detector": run.name,
        "incident_id": [incident_id(run.name, seed) for seed in seeds],
        "entity": entities,
        "start": found["time"],
        "end": found["end"],
        "rows": 0,
        "peak_score": 0.0,
        "reason": [_reason(outage, run.timezone) for _, outage in found.iterrows()],
        # An old pause may stand out only now, as longer ones leave the window.
        "hindsight": found["next"] <= (before.newest if before else newest),
        "release": run.release,
    }
    return pd.DataFrame(incidents), freshness


def _reason(outage: pd.Series, timezone: str) -> str:
    since = f"since {outage['time'].tz_convert(timezone):%Y-%m-%d %H:%M %Z}"
    if outage["kind"] == "silent":
        pace = "one comes every" if outage["regular"] else "pauses seldom pass"
        return f"silent: no row {since}, where {pace} {_duration(outage['step' if outage['regular'] else 'routine'])}"
    if outage["kind"] == "frozen":
        return f"frozen: no value has changed {since}, though one usually does within {_duration(outage['routine'])}"
    names, more = outage["metrics"][:MOST_NAMED], len(outage["metrics"]) - MOST_NAMED
    return f"missing: no {', '.join(names)}{f' and {more} more' if more > 0 else ''} {since}, while rows still come"


def _duration(seconds: float) -> str:
    size, unit = next((one for one in ((86_400, "d"), (3_600, "h"), (60, "min")) if seconds >= one[0]), (1, "s"))
    return f"{round(seconds / size, 1) or seconds:g} {unit}"


def _window(run: DetectorRun, since: datetime) -> str:
    """A query for the table's rows from `since` to now, with their `_entity`."""
    entity = sql.name(run.settings.entity) if run.settings.entity else "null::varchar"
    first, last = (f"{sql.literal(str(time))}::timestamptz" for time in (since, run.now))
    return f"select *, {entity} as _entity from {sql.name(run.settings.table)} where time > {first} and time <= {last}"


def _pauses(run: DetectorRun, window: str, pace: Pace) -> pd.DataFrame:
    """For entities whose pauses are known, the last row and each row after which came a pause beyond `longest`."""
    # Customers and payments come at random too, and may stay away.
    machines = pace.machines > 0 and run.settings.entity != "user_id"
    rows = run.db.sql(
        f"""
        with steps as (
            select *, lead(time) over (partition by entity order by time) as next, epoch(next) - epoch(time) as pause
            from (select distinct _entity as entity, time from ({window}))
        ), usual as (
            select entity, median(pause) as step, max(pause, {ROUTINE})[-1] as routine,
                quantile_disc(pause, 0.8) <= 1.5 * step as regular,
                greatest($least, 3 * step, if(regular, 1.5, {FAR}) * routine) as longest
            from steps group by entity
            having count(pause) >= {FEWEST_ROWS} and (regular or ($machines and count(pause) >= {FEWEST_IRREGULAR}))
        )
        select steps.entity, time, next, step, routine, regular, longest
        from steps join usual on steps.entity is not distinct from usual.entity
        where next is null or pause > longest
        """,
        params={"least": run.settings.silent_minutes * 60, "machines": machines},
    )
    return rows.to_arrow_table().to_pandas()


def _stalls(run: DetectorRun, window: str, metrics: Sequence[str]) -> pd.DataFrame:
    """Where an entity's rows went on, but no value changed or some `metrics` were missing.

    Pauses are counted in rows, so a silence is not among them. Metrics that vanish together are one outage.
    A machine whose values are all 0 is idle, not frozen, and its scores tell whether it should be.
    """
    measured = table_columns(run.db, run.settings.table).keys() - run.shape.indicators()
    columns = {metric: sql.name(metric) for metric in metrics if metric in measured}
    if not columns:
        return pd.DataFrame(columns=["entity"])
    lacking = ", ".join(f"count({column}) < count(*)" for column in columns.values())
    gaps = run.db.sql(f"select [{lacking}]::bool[] from ({window})").fetchall()[0][0]
    gappy = [metric for metric, has_gaps in zip(columns, gaps, strict=True) if has_gaps]
    # Metrics may come at different moments, so a gap stands for the value before it.
    held = [f"last_value({name} ignore nulls) over own" if one in gappy else name for one, name in columns.items()]
    present = ", ".join(f"if(count({columns[metric]}) > 0, {sql.literal(metric)}, null)" for metric in gappy)
    rows = run.db.sql(
        f"""
        with moments as (
            select _entity as entity, time, [{present}]::varchar[] as present, sum(_state) as state,
                max(greatest({", ".join(f"abs({name})" for name in columns.values())})) as size
            from (
                select *, hash({", ".join(held)}) as _state from ({window})
                window own as (partition by _entity order by time)
            )
            group by _entity, time
        ), placed as (
            select *, row_number() over own as place, count(size) over own as filled,
                -- The first values in the window are no change, or an outage would get a new id as it leaves.
                state != lag(state) over own and place > {len(gappy)} as changed
            from moments window own as (partition by entity order by time)
        ), ends as (
            select entity, max(time) as last_time, max(place) as last_place, max(filled) as last_filled,
                epoch(max(time) - min(time)) / count(*) as step
            from placed group by entity
        ), signs as (
            select entity, time, filled as place, null as metric, size = 0 as idle from placed where changed
            union all
            select * from (select entity, time, place, unnest(present) as metric, false from placed)
            where metric is not null
        ), pauses as (
            select signs.entity, metric, time, step, idle,
                lead(time) over own as next, coalesce(next, last_time) as "end",
                coalesce(lead(place) over own, if(metric is null, last_filled, last_place) + 1) - place as pause
            from signs join ends on signs.entity is not distinct from ends.entity
            window own as (partition by signs.entity, metric order by time)
        ), usual as (
            select entity as _entity, metric as _metric, max(pause, {ROUTINE})[-1] as routine
            from pauses group by entity, metric having count(*) >= {FEWEST_ROWS}
        )
        select entity, time, if(metric is null, 'frozen', 'missing') as kind, list(metric order by metric) as metrics,
            max("end") as "end", if(count(next) = count(*), max(next), null) as next, max(routine * step) as routine
        from pauses join usual on (entity, metric) is not distinct from (_entity, _metric)
        where pause > {FAR} * routine and epoch("end" - time) > least($least, {MOST_STEPS} * step) and not idle
        group by entity, time, kind
        """,
        params={"least": run.settings.silent_minutes * 60},
    )
    return rows.to_arrow_table().to_pandas()
