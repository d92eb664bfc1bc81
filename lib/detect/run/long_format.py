"""Recognising a table in long format, and the columns that tell its series apart."""

from collections.abc import Mapping, Sequence

from nightmill.lib.core import sql
from nightmill.lib.core.errors import UserError
from nightmill.lib.core.metric_columns import HOST, METRIC, MINOR_VALUE, called, value_columns
from nightmill.lib.detect.features.shape import Shape, samples
from nightmill.lib.detect.run.keys import OPTIONAL, table_columns

STATUS = ("(.+ )?(status|state|health|quality|severity)",)
MOST_SERIES, MOST_CODES = 2_000, 256
FEWEST_SAMPLES = 5
"""A column with fewer rows for each of its values, such as a serial number, is no label."""


def find_long_format(db: sql.Connection, tables: Sequence[str], entity: str | None) -> tuple[Shape, str | None] | None:
    """The shape's columns and series, with the entity, which is the host if none is given. None for a wide table."""
    columns = table_columns(db, table := tables[0])
    free = {name: kind for name, kind in columns.items() if name not in (*OPTIONAL, entity)}
    numeric = [name for name, kind in free.items() if kind == "DOUBLE"]
    # A status among the metrics makes their values text.
    called_values = value_columns(numeric) or value_columns([name for name in free if free[name] == "VARCHAR"])[:1]
    values = called_values or (numeric if len(numeric) == 1 else [])
    if "time" not in columns or not values:
        return None
    entity = entity or next(iter(called(HOST, free)), None)
    spoken_for = {entity, *values, *called(MINOR_VALUE, numeric)}
    others = [name for name, kind in free.items() if kind in ("VARCHAR", "DOUBLE") and name not in spoken_for]
    metric = next(iter(called(METRIC, [name for name in others if name not in numeric])), None)
    further = [name for name in others if name in numeric]
    # A wide table may have a `name` and a `max` too.
    named = metric and ("metric" in metric.lower() or (called_values and _are_codes(db, table, further)))
    if not named and (not others or further or not _has_series(db, table, entity, others)):
        return None
    labels = _labels(db, table, entity, metric, {name: free[name] for name in others if name != metric})
    if not metric and not labels:
        return None
    if not metric and len(labels) == 1:
        metric = labels.pop()
    shape = Shape(values=values, metric=metric, labels=labels)
    for other in tables[1:]:
        if lacking := [name for name in (*shape.inputs([]), "time") if name not in table_columns(db, other)]:
            raise UserError(f"'{table}' is in long format, so '{other}' needs its columns too: {', '.join(lacking)}.")
    every = " union all ".join(f"select _series, _value from ({samples(shape, one, entity)})" for one in tables)
    numbers = f"select _series, 2 * count(_value) > count(*) from ({every}) where _series <> '' group by 1 order by 1"
    kinds = dict(db.sql(numbers).fetchall())
    names = [name for name in kinds if kinds[name]]
    if len(names) > MOST_SERIES:
        raise UserError(
            f"The table '{table}' has {len(names):,} series by {', '.join(filter(None, [metric, *labels]))}, and the "
            f"limit is {MOST_SERIES:,}. Make the column that names a machine the `entity`, or sum over a label in the "
            "source's `query`."
        )
    taken, series = {name.lower() for name in (*OPTIONAL, entity or "", *called(STATUS, others))}, {}
    for name in names:
        column = name.lstrip("_")
        while not column or column.lower() in taken:
            column += "'"
        series[name] = column
        taken.add(column.lower())
    taken |= {name.lower() for name in columns}
    worded = [name for name in kinds if not kinds[name] and name.lower() not in taken and not name.startswith("_")]
    return (shape.model_copy(update={"series": series, "worded": worded[:MOST_SERIES]}), entity) if series else None


def _are_codes(db: sql.Connection, table: str, columns: Sequence[str]) -> bool:
    """Whether the numbers are few, as those of a processor or a response are, and those of a measurement are not."""
    return not any(
        sql.has_rows(db, f"select distinct {sql.name(name)} from {sql.name(table)} offset {MOST_CODES}")
        for name in columns
    )


def _listed(*columns: str | None) -> str:
    return sql.names(filter(None, columns)) or "null::int"


def _has_series(db: sql.Connection, table: str, entity: str | None, labels: Sequence[str]) -> bool:
    """Whether an entity's rows take turns among series that each keep a step. A status lasts, and events keep none."""
    query = f"""
        with moves as (
            select *, row({_listed(*labels)}) as _series,
                _series is distinct from
                    lag(_series) over (partition by {_listed(entity)} order by time, _series) as _turn,
                epoch(time) - lag(epoch(time)) over (partition by {_listed(entity, *labels)} order by time) as _pause
            from (from {sql.name(table)} order by time, {_listed(entity, *labels)} limit 100000)
        )
        select avg(_turn::int) > 0.25 and avg(_regular::int) > 0.8
        from (
            select _turn,
                abs(_pause / median(_pause) over (partition by {_listed(entity, *labels)}) - 1) < 0.2 as _regular
            from moves
        )
    """
    return bool(db.sql(query).fetchall()[0][0])


def _labels(
    db: sql.Connection, table: str, entity: str | None, metric: str | None, others: Mapping[str, str]
) -> list[str]:
    """Those of the `others` without which two series would be taken for one. A unit or a host's region is not."""
    if not others:
        return []
    counts = ", ".join(f"count(distinct {sql.name(name)})" for name in others)
    [(rows, *different)] = db.sql(f"select count(*), {counts} from {sql.name(table)}").fetchall()
    sizes = dict(zip(others, different, strict=True))
    labels = [name for name in others if sizes[name] <= min(max(rows / FEWEST_SAMPLES, 10), 10 * MOST_SERIES)]
    # A status or a number may come and go within one series. It is a label only where two values share a moment.
    passing = {*called(STATUS, labels), *(name for name in labels if others[name] == "DOUBLE")}
    for name in sorted(labels, key=lambda name: (name not in passing, sizes[name])):
        rest = _listed(entity, metric, *(other for other in labels if other != name))
        clashes = f"""
            select 1 from (select min(time) as _first, max(time) as _last, {rest} from {sql.name(table)}
                group by {rest}, {sql.name(name)})
            qualify _first <= lag(_last) over (partition by {rest} order by _first)
        """
        if name in passing:
            clashes = (
                f"select 1 from {sql.name(table)} group by {rest}, time having count(distinct {sql.name(name)}) > 1"
            )
        if not sizes[name] or not sql.has_rows(db, clashes):
            labels.remove(name)
    return labels
