"""Giving a detector's tables one row per entity and moment, with rates for counters and numbers for text."""

from collections.abc import Sequence
from statistics import median_low

from nightmill.lib.core import sql
from nightmill.lib.core.metric_columns import HOST, called
from nightmill.lib.core.now import find_now
from nightmill.lib.detect.features.shape import Shape, as_name, prepared_rows, samples, step_start
from nightmill.lib.detect.model.baseline import FEWEST_ROWS
from nightmill.lib.detect.run.counters import Moves, count_moves, is_counter, is_sparse_count
from nightmill.lib.detect.run.keys import OPTIONAL, table_columns
from nightmill.lib.detect.run.long_format import STATUS, find_long_format
from nightmill.lib.detect.run.rows import SHORTEST_WINDOW
from nightmill.lib.detect.settings import ALL_COLUMNS, DetectorSettings

MOST_SAMPLES = 1_000_000
"""So many of the latest show what kind a metric is."""
LEAD_SECONDS = 7 * 86_400
"""Samples from this long before a window are prepared too, for its first levels and rates."""
SLOWEST = 5
"""A row waits for metrics that take up to this many times the usual step. Slower ones are missing in between."""
ROUND_STEPS = (1, 2, 5, 10, 15, 20, 30, 60, 120, 180, 300, 600, 900, 1_200, 1_800, 3_600, 21_600, 43_200, 86_400)
COMMON, MOST_STATES, MOST_RARE = 0.01, 8, 0.05
"""A text column has states if up to 8 values, each in 1% of its rows, make up all but 5% of them."""
NO_STATE = (*HOST, "(.+ )?(id|name|user|customer|e ?mail|ip|address|version|release|build|commit|device|sensor|day)")

LONGEST_WAIT = 12
"""In steps. Once other hosts are this far ahead, a host's last row is all that will come of it."""


def prepare(db: sql.Connection, name: str, settings: DetectorSettings, known: Shape) -> tuple[DetectorSettings, Shape]:
    """From here on, the names of the detector's tables stand for their prepared rows. `known` is the last run's shape.

    The settings come back with the `entity` of a long table that was given none, and with `*` for its `value`.
    """
    tables = settings.tables()
    # A column that the settings name in vain is reported where the rows are read.
    if settings.table == "events" or any({settings.entity} - {None, *table_columns(db, table)} for table in tables):
        return settings, Shape()
    shape, entity = find_long_format(db, tables, settings.entity) or (Shape(), settings.entity)
    features = tuple(ALL_COLUMNS if feature in shape.values else feature for feature in settings.features)
    settings = settings.model_copy(update={"entity": entity, "features": features})
    _define_past(db, name, settings, len(table_columns(db, tables[-1])) if not shape.values else 1)
    if all("time" in table_columns(db, table) for table in tables) and (shape.values or settings.follows_time):
        shape = _with_counters(db, settings, shape, known if bool(known.values) == bool(shape.values) else Shape())
    if ALL_COLUMNS in settings.features and settings.transform == "auto":
        shape = shape.model_copy(update={"states": _states(db, settings, shape)})
    db.execute("drop table _past")
    for table in tables if shape.changes_rows else ():
        source = _define_needed(db, name, settings, shape) if shape.values and table != settings.fit_on else table
        rows = prepared_rows(shape, source, table_columns(db, table), entity)
        if shape.values:
            # An export may end in the middle of a step. The last row waits until it is as full as those before it.
            rows = f"""
                select * exclude (_samples) from ({rows})
                window steps as (partition by {sql.name(entity) if entity else "null::int"} order by time)
                qualify lead(time) over steps is not null
                    or _samples >= max(_samples) over (steps rows between 3 preceding and 1 preceding)
                    or epoch(max(time) over () - time) > {LONGEST_WAIT * shape.step}
            """
        db.execute(f"create temp table {sql.name(table)} as {rows}")  # It hides the lake's view of that name.
    return settings, shape


def _define_needed(db: sql.Connection, name: str, settings: DetectorSettings, shape: Shape) -> str:
    """A view of a long table without the samples that lie far before each entity's new, labelled and latest rows."""
    table, entity = sql.name(settings.table), sql.name(settings.entity) if settings.entity else "null::int"
    labelled = "label is not null" if "label" in table_columns(db, settings.table) else "false"
    db.execute(
        f"""
        create temp table _reach as
        with steps as (
            select distinct _entity, {step_start(shape)} as time, {labelled} as labelled
            from ({samples(shape, settings.table, settings.entity)})
        ), settled as (
            select entity, time from _published anti join _verdicts using (incident_id) where detector = $name
        )
        select _entity,
            least($now, max(steps.time), min(steps.time) filter (labelled or settled.time is null))
                - to_seconds($seconds) as _since
        from steps left join settled on steps.time = settled.time and {as_name("_entity")} is not distinct from entity
        group by _entity
        """,
        {
            "name": name,
            "now": find_now(db, [settings.table]),
            "seconds": max(settings.window_days * 86_400, 2 * SHORTEST_WINDOW * shape.step) + LEAD_SECONDS,
        },
    )
    db.execute(f"""
        create temp view _needed as
        select {table}.* from {table} join _reach on {entity} is not distinct from _entity
        where {step_start(shape)} >= _since
    """)
    return "_needed"


def _define_past(db: sql.Connection, name: str, settings: DetectorSettings, width: int) -> None:
    """`_past` gets the latest rows that the baselines learn from, so that tonight's rows do not decide their shape."""
    rows, order = f"from {sql.name(settings.tables()[-1])}", ""
    if "time" in db.sql(rows).columns:
        scored = f"{rows} where time <= (select max(time) from _published where detector = {sql.literal(name)})"
        if not settings.fit_on and sql.has_rows(db, f"select distinct time from ({scored}) offset {FEWEST_ROWS}"):
            rows = scored
        order = "order by time desc, columns(*)"
    db.execute(f"create temp table _past as {rows} {order} limit {MOST_SAMPLES // width}")


def _with_counters(db: sql.Connection, settings: DetectorSettings, shape: Shape, known: Shape) -> Shape:
    """A gauge stays one even if it goes on to do nothing but rise, and the step stays as it is."""
    entity, columns = settings.entity, shape.series
    if shape.values:
        query = samples(shape, "_past", entity)
    else:
        free = table_columns(db, "_past").items()
        columns = {name: name for name, kind in free if kind == "DOUBLE" and name not in (*OPTIONAL, entity)}
        query = f"""
            select {sql.name(entity) if entity else "null::int"} as _entity, time,
                unnest([{", ".join(map(sql.literal, columns))}]::varchar[]) as _series,
                unnest([{", ".join(map(sql.name, columns))}]::double[]) as _value
            from _past
        """
    settled = ", ".join(
        sql.literal(name) for name, column in columns.items() if column in known.gauges and not shape.values
    )
    query = f"from ({query}) where isfinite(_value) and not list_contains([{settled}]::varchar[], _series)"
    moves = {columns[name]: found for name, found in count_moves(db, query).items() if name in columns}
    gauges = {*known.gauges, *(name for name, found in moves.items() if found.rules_out_a_counter)}
    counters = {name: _rounded(found.step) for name, found in moves.items() if is_counter(name, found)} | known.counters
    counters = {name: own for name, own in counters.items() if name not in gauges}
    sparse = set(known.sparse)
    if shape.values and any(found.regular for found in moves.values()):
        sparse |= {name for name, found in moves.items() if is_sparse_count(name, found)}
    return shape.model_copy(
        update={
            "step": known.step or _step(list(moves.values())) or float(bool(shape.values)),
            "gauges": sorted(gauges),
            "counters": counters if settings.follows_time else {},
            "sparse": sorted(sparse - counters.keys()),
        }
    )


def _step(series: Sequence[Moves]) -> float:
    steps = [_rounded(one.step) for one in [one for one in series if one.regular] or series]
    return max((step for step in steps if step <= SLOWEST * median_low(steps)), default=0)


def _rounded(seconds: float) -> float:
    return float(next((step for step in ROUND_STEPS if abs(seconds / step - 1) < 0.1), f"{seconds:.3g}"))


def _states(db: sql.Connection, settings: DetectorSettings, shape: Shape) -> dict[str, list[str]]:
    """The text columns that have a few common values, and that do not merely describe an entity, as its region does."""
    texts = [name for name, kind in table_columns(db, "_past").items() if kind == "VARCHAR"]
    texts = [name for name in texts if name not in (*OPTIONAL, settings.entity, *shape.inputs([]))]
    statuses, states = called(STATUS, texts), {}
    rows = f"({samples(shape, '_past', settings.entity)})" if shape.worded else "_past"
    statuses += [name for name in shape.worded if not called(NO_STATE, [name])]
    for name in statuses if shape.values else sorted(set(texts) - set(called(NO_STATE, texts))):
        owner = sql.name(settings.entity) if settings.entity else "null::int"
        counted = db.sql(f"""
            select {sql.name(name)}, count(*) / sum(count(*)) over () as share,
                sum(count(distinct row({owner}))) over () = (select count(distinct row({owner})) from _past)
            from {rows} where {sql.name(name)} is not null group by 1 order by share desc, 1 limit {MOST_STATES}
        """).fetchall()
        common = {value: share for value, share, _ in counted if share >= COMMON}
        describes = len(counted) > 1 and counted[0][2] and name not in statuses
        if sum(common.values()) >= 1 - MOST_RARE and not describes:
            states[name] = list(common)
    return states
