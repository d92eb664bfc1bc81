"""How a table of measurements becomes one row per entity and moment, with a column of numbers per feature."""

import re
from collections.abc import Collection

import pandas as pd
from pydantic import BaseModel

from nightmill.lib.core import sql
from nightmill.lib.core.ids import WHOLE_NUMBER

IDENTITY = "_identity"
"""A prepared table's column with the values that identify a row, which preparing it another way does not change."""
EARLY = 0.04
"""A sample that comes this share of a step early, as those on the full minute may, belongs to the step."""
OTHER = "other"


class Shape(BaseModel, frozen=True):
    """The default leaves a table as it is."""

    values: list[str] = []
    """In long format, the columns with the samples."""
    metric: str | None = None
    labels: list[str] = []
    """The further columns that tell an entity's series apart."""
    series: dict[str, str] = {}
    """For each series' name, its column in the prepared table."""
    worded: list[str] = []
    """The series whose samples are text, such as a status."""
    step: float = 0
    """Seconds. A row of long format spans this long, and a rate is the increase in this time."""
    counters: dict[str, float] = {}
    """With the usual seconds between their samples."""
    gauges: list[str] = []
    """Those that were seen to fall as no counter does."""
    sparse: list[str] = []
    """Counts that the export leaves out where they are 0, as CloudWatch does."""
    states: dict[str, list[str]] = {}
    """For each text column, its common values, the most common first."""

    @property
    def changes_rows(self) -> bool:
        return bool(self.values or self.counters or self.states)

    def inputs(self, numeric: Collection[str]) -> list[str]:
        """The table's own columns, from which the `numeric` ones are made."""
        measured = [*filter(None, [self.metric]), *self.labels, *self.values] if self.values else numeric
        return [column for column in (*measured, *self.states) if column not in (*self.indicators(), *self.worded)]

    def indicators(self) -> dict[str, str]:
        """The features that are 1 for a value of a text column, or for all its rare values, each with that column."""
        return {
            f"{column}={value}": column
            for column, common in self.states.items()
            for value in (*map(repr, common[1:]), OTHER)
        }


def prepared_rows(shape: Shape, table: str, columns: Collection[str], entity: str | None) -> str:
    """A query for the rows of `table`, which has these `columns`. No row depends on a later one."""
    owner = sql.name(entity) if entity else "null::int"
    if shape.values:
        rows = _pivoted(shape, table, columns, entity)
    else:
        identity = ", ".join(f"{name} := {name}" for name in map(sql.name, sorted(set(columns) - {"label"})))
        rates = [
            f"{_rate(name, repr(own), shape.step)} as {name}"
            for name, own in ((sql.name(column), own) for column, own in shape.counters.items() if column in columns)
        ]
        rows = f"select *, struct_pack({identity}) as {IDENTITY} from {sql.name(table)}"
        if rates:
            earlier = f"partition by {owner} order by time, {IDENTITY}"
            rows = f"select * replace ({', '.join(rates)}) from ({rows}) window earlier as ({earlier})"
    tests = []
    for column, common in shape.states.items():
        text = f"{sql.name(column)}::varchar" if column in (*columns, *shape.worded) else "null::varchar"
        tests += [f"{text} in {sql.one_of([value])}" for value in common[1:]]
        tests.append(f"{text} not in {sql.one_of(common)}")
    named = zip(tests, shape.indicators(), strict=True)
    return f"select *{''.join(f', ({test})::double as {sql.name(name)}' for test, name in named)} from ({rows})"


def samples(shape: Shape, table: str, entity: str | None) -> str:
    """A query for a long table's `_entity`, `time`, `_series` and `_value`, with the row's other columns."""
    pairs = ", ".join(f"{sql.literal(f'{label}=')} || {as_name(label)}" for label in shape.labels) or "null"
    metric = as_name(shape.metric) if shape.metric else "null"
    name = f"concat({metric}, '{{' || nullif(concat_ws(',', {pairs}), '') || '}}')"
    words = "".join(
        f", if(_series = {sql.literal(series)}, {sql.name(shape.values[0])}::varchar, null) as {sql.name(series)}"
        for series in shape.worded
    )
    return " union all ".join(
        f"""
        select *, {sql.name(entity) if entity else "null::int"} as _entity,
            concat_ws(' ', nullif({name}, ''), {sql.literal(value) if len(shape.values) > 1 else "null"}) as _series,
            coalesce(try({sql.name(value)}::double), try(replace({sql.name(value)}::text, ',', '.')::double))
                as _value{words}
        from {sql.name(table)}
        where time is not null and coalesce(not isnan(_value), {sql.name(value)} is not null)
        """
        for value in shape.values
    )


def step_start(shape: Shape) -> str:
    micros = round(shape.step * 1e6)
    return f"make_timestamptz((epoch_us(time) + {round(EARLY * micros)}) // {micros} * {micros})"


def as_name(column: str) -> str:
    """Processor 0 is not called 0.0."""
    return rf"nullif(regexp_replace({sql.name(column)}::varchar, '{WHOLE_NUMBER}', '\1'), '')"


def _pivoted(shape: Shape, table: str, columns: Collection[str], entity: str | None) -> str:
    """The mean of each series in each step. `_samples` counts what went into the row."""
    kept = [sql.name(column) for column in ("label", *shape.states) if column in (*columns, *shape.worded)]
    names = ", ".join(map(sql.literal, [*shape.series, *shape.worded]))
    steps = ", ".join(f"{shape.counters.get(column, 'null')}" for column in shape.series.values())
    merged = {name: f"string_agg(distinct {name}::varchar, ', ' order by {name}::varchar)" for name in kept}
    merged |= {name: f"max({name})" for name in kept if name == sql.name("label")}
    identity = [f"{sql.name(entity)} := _entity"] if entity else []
    others = "".join(f", {name}" for name in kept)
    means = ", ".join(
        f"coalesce(_means[{place}], {0 if column in shape.sparse else 'null'}) as {sql.name(column)}"
        for place, column in enumerate(shape.series.values(), start=1)
    )
    joined = "".join(f", {how} as {name}" for name, how in merged.items())
    # A sum in whichever order the threads meet the samples would differ in its last digits from run to run.
    return f"""
        with known as (
            select unnest([{names}]::varchar[]) as _series, unnest([{steps}]::double[]) as _own,
                unnest(range(1, {len(shape.series) + len(shape.worded) + 1})) as _place
        ), numbered as not materialized (
            select _entity, time, _place, _own, _value{others}
            from ({samples(shape, table, entity)}) join known using (_series)
        ), rated as (
            from numbered where _own is null
            union all
            select * replace ({_rate("_value", "_own", shape.step)} as _value) from numbered where _own is not null
            window earlier as (partition by _entity, _place order by time, _value)
        ), cells as (
            select _entity, {step_start(shape)} as _start, _place, count(*) as _samples,
                list_avg(list_sort(list(_value))) as _mean{joined}
            from rated group by all
        ), steps as (
            select _entity, _start, sum(_samples)::bigint as _samples, map(list(_place), list(_mean)) as _means{joined}
            from cells group by all
        )
        select {f"_entity as {sql.name(entity)}," if entity else ""} _start as time, {means}{others}, _samples,
            struct_pack({", ".join([*identity, "time := _start"])}) as {IDENTITY}
        from steps
    """


def _rate(value: str, own_step: str, step: float) -> str:
    """A counter's increase per `step`, over the window `earlier`.

    It is unknown where the counter falls, as at a reboot or a wrap, and where it is back from a false reading of 0.
    Nor is it known after a regular sample that was dropped, since its mean over two steps would not fit the others.
    """
    last, before = (f"lag({value}, {back} ignore nulls) over earlier" for back in (1, 2))
    pause, three_pauses = (
        f"(epoch(time) - lag(if({value} is null, null, epoch(time)), {back} ignore nulls) over earlier)"
        for back in (1, 3)
    )
    # A sample that was stamped right after the last would turn an ordinary increase into a spike.
    seconds = f"greatest({pause}, least({own_step}, {three_pauses} / 3))"
    dropped = f"{pause} > 1.75 * {own_step} and abs({three_pauses} - {pause} - 2 * {own_step}) < 0.1 * {own_step}"
    return f"""
        if({value} >= {last} and {pause} > 0 and not coalesce({dropped}, false)
            and not coalesce({before} > {last} and {value} >= {before}, false),
            ({value} - {last}) * ({step!r} / if({seconds} > 10, round({seconds}), {seconds})), null)
    """


def prepare_input(shape: Shape, rows: pd.DataFrame, entity: str | None) -> tuple[pd.DataFrame, pd.Series]:
    """The prepared form of a model's input `rows`, and for each of these the place of the row that stands for it."""
    if not shape.changes_rows:
        return rows, pd.Series(range(len(rows)))
    given = rows.assign(time=pd.to_datetime(rows["time"], utc=True, format="mixed"), _row=range(len(rows)))
    given = given.astype(dict.fromkeys(given.columns.intersection(list(shape.counters)), float))
    given = given.astype(dict.fromkeys(shape.values, "str"))
    with sql.connect() as db:
        db.from_df(given).create("given")
        db.execute(f"create table prepared as {prepared_rows(shape, 'given', list(given.columns), entity)}")
        same = "given._row = prepared._row"
        if shape.values:
            same = f"_start = prepared.time and given.{sql.name(entity or '_start')} is not distinct from "
            same += f"prepared.{sql.name(entity or 'time')}"
        start = step_start(shape) if shape.values else "null"
        places = db.sql(f"""
            select prepared.rowid as place from (select *, {start} as _start from given) as given
            left join prepared on {same} order by given._row
        """).df()["place"]
        prepared = db.sql(f"select * exclude ({IDENTITY}) from prepared order by rowid").df()
    # Rows that give no sample, such as those of an unknown metric, share one row without values.
    return prepared.reindex(range(len(prepared) + places.hasnans)), places.fillna(len(prepared)).astype(int)


def in_plain_words(reasons: pd.Series, rows: pd.DataFrame, shape: Shape) -> pd.Series:
    """The `reasons` of the prepared `rows`, with a rate's unit, and with a text column's value in place of 0 or 1."""
    if not (shape.counters or shape.states):
        return reasons
    indicators = shape.indicators()
    names = "|".join(map(re.escape, [*indicators, *shape.counters]))
    figures = re.compile(rf"({names}) \S+ \(expected [^)]*\)")
    unit, size = next((unit for unit in (("h", 3600), ("min", 60)) if shape.step % unit[1] == 0), ("s", 1))

    def reworded(part: str, place: int) -> str:
        if not (found := figures.fullmatch(part)):
            return part
        if not (column := indicators.get(found[1])):
            return f"{part} per {shape.step / size:g} {unit}"
        value, usual = rows[column].iloc[place], shape.states[column][0]
        return f"{column} is {value}, " + ("which is unusual here" if value == usual else f"where it is mostly {usual}")

    written = reasons.reset_index(drop=True).dropna()
    plain = [
        "; ".join(dict.fromkeys(reworded(part, place) for part in reason.split("; ")))
        for place, reason in zip(written.index, written, strict=True)
    ]
    return pd.Series(plain, written.index, "str").reindex(range(len(reasons))).set_axis(reasons.index)
