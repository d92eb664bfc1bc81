"""Turning a staged batch into typed rows, each with the reason for its rejection if it has one."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from nightmill.lib.ingest.settings import DateOrder
from nightmill.lib.ingest.sheet import plain
from nightmill.lib.ingest.staging import Batch
from nightmill.lib.ingest.tables import SQL_TYPES, WHOLE_NUMBER, Kind, Shape
from nightmill.lib.store import sql
from nightmill.lib.store.lake import HIDDEN
from nightmill.lib.store.lake_writer import integers

FUTURE_DAYS = 30
STREAMED_FROM = 20_000
"""Rows per column. Beyond this, storing the typed rows costs more than planning their conversion for each query."""
NAMES_A_THING = re.compile(r"(?i:^id|[ _-]id)$|[a-z](Id|ID)$")
YES = "('true', 't', 'yes', 'y', '1', '1.0', '1,0', 'wahr', 'ja', 'vrai', 'oui')"
NO = "('false', 'f', 'no', 'n', '0', '0.0', '0,0', 'falsch', 'nein', 'faux', 'non')"
EXPECTED: Mapping[Kind, str] = {"number": "a number", "time": "a time", "flag": "true or false", "label": "1 or 0"}


@dataclass(frozen=True)
class Column:
    staged: str
    name: str
    kind: Kind


def choose_columns(
    db: duckdb.DuckDBPyConnection, batch: Batch, shape: Shape, numeric: Mapping[str, bool], ids: Collection[str]
) -> list[Column]:
    """A feature keeps the name and type that it has in `numeric`. A new one is a number if half of its values are."""
    before = {plain(name): name for name in numeric if name not in HIDDEN}
    columns = []
    for staged in batch.columns:
        if staged in shape.columns:
            columns.append(Column(staged, staged, shape.columns[staged]))
            continue
        name = before.get(plain(staged))
        wording: Kind = "id" if plain(staged) in map(plain, ids) or NAMES_A_THING.search(staged) else "text"
        if name is not None:
            columns.append(Column(staged, name, "number" if numeric[name] else wording))
        elif wording == "id":
            columns.append(Column(staged, staged, "id"))
        elif kind := _feature_kind(db, batch, staged):
            columns.append(Column(staged, staged, kind))
    return columns


def _feature_kind(db: duckdb.DuckDBPyConnection, batch: Batch, column: str) -> Kind | None:
    """None for a column that is empty so far."""
    given = batch.schema.field(column).type
    if _is_number(given) or pa.types.is_boolean(given):
        return "number"
    [(filled, numbers, padded)] = db.execute(f"""
        select
            count(*),
            count(*) filter (with_point(text) or with_comma(text) or lower(text) in ('true', 'false', 'inf')),
            count(*) filter (regexp_full_match(text, '0\\d+'))
        from (from (select {sql.name(column)}::varchar as text from {batch.table}) where not is_blank(text) limit 20000)
    """).fetchall()
    if not filled:
        return None
    return "number" if batch.delimiter and 2 * numbers >= filled and not padded else "text"


def type_rows(
    db: duckdb.DuckDBPyConnection,
    batch: Batch,
    shape: Shape,
    columns: list[Column],
    commas: Collection[int],
    order: DateOrder | None,
) -> None:
    """Make the view `batch.typed`. `commas` are the deliveries that write a decimal comma."""
    comma = f"staged._delivery in {integers(commas)}" if commas else "false"
    values, checks = [], []
    for place, column in enumerate(columns):
        given, value = sql.name(column.staged), f"_{place}"
        values.append(f"({_value(batch, shape, column, comma, order)})::{SQL_TYPES[column.kind]} as {value}")
        checks += _checks(column, given, value, column.name in shape.filled)
    spelled = ""
    if "time" in batch.columns and batch.is_text("time") and "time" in shape.columns:
        spelled = f"""left join {batch.table}_odd_times as spelled
            on spelled._delivery = staged._delivery and spelled.text = staged.time"""
    if batch.delimiter:
        raw, checks = "_raw", ["when _problem is not null then _problem", *checks]
    else:
        raw = f"concat_ws(',', {', '.join(f'''coalesce({sql.name(name)}::varchar, '')''' for name in batch.columns)})"
    converted = f"(select staged.*, {', '.join(values)} from {batch.table} as staged {spelled})"
    checked = f"(select *, case when false then '' {' '.join(checks)} end as _reason from {converted})"
    named = ", ".join(f"_{place} as {sql.name(column.name)}" for place, column in enumerate(columns))
    if commas or not _worth_streaming(db, batch, columns):
        db.execute(f"""
            create or replace table {batch.table}_stored as
            select {named}, _delivery, _line, _reason, if(_reason is null, null, {raw}) as _raw from {checked};
            create or replace view {batch.typed} as from {batch.table}_stored;
        """)
    else:
        db.execute(f"""
            create or replace table {batch.table}_faults as
            select _delivery, _line, _reason, {raw} as _raw from {checked} where _reason is not null;
            create or replace view {batch.typed} as
            from (select {named}, _delivery, _line from {converted})
            left join {batch.table}_faults using (_delivery, _line);
        """)


def _worth_streaming(db: duckdb.DuckDBPyConnection, batch: Batch, columns: list[Column]) -> bool:
    """A view converts its rows for each query, which beats storing them if they are many and nearly all plain."""
    if batch.rows < STREAMED_FROM * len(columns):
        return False
    if not any(column.kind == "time" for column in columns):
        return True
    if not batch.is_text("time"):
        return False
    quick = "_instant is not null or (_local is not null and current_setting('TimeZone') = 'UTC')"
    return bool(db.execute(f"select avg(({quick})::int) > 0.9 from {batch.table}").fetchall()[0][0])


def _value(batch: Batch, shape: Shape, column: Column, comma: str, order: DateOrder | None) -> str:
    given, kind = f"staged.{sql.name(column.staged)}", batch.schema.field(column.staged).type
    text = f"{given}::varchar"
    truth = f"case when lower({text}) in {YES} then true when lower({text}) in {NO} then false end"
    match column.kind:
        case "id" | "text" if pa.types.is_floating(kind):
            return f"if({given} = trunc({given}), coalesce(try_cast({given} as hugeint)::varchar, {text}), {text})"
        case "id":
            return rf"if(ends_with({text}, '.0'), regexp_replace({text}, '{WHOLE_NUMBER}', '\1'), {text})"
        case "number" if _is_number(kind):
            return given
        case "number":
            standard = column.staged in shape.columns and batch.is_text(column.staged)
            return f"""coalesce(
                {f"if({comma}, null, _plain_{column.staged})" if standard else "null"},
                read_number({text}, {comma}),
                list_position(['false', 'true'], lower({text})) - 1
            )"""
        case "flag" | "label":
            return truth
        case "list":
            written = f"if({text} like '[%]', try_cast({text} as varchar[]), null)"
            listed = hasattr(kind, "value_field") and not pa.types.is_map(kind)
            parts = f"{given}::varchar[]" if listed else f"coalesce({written}, split({text}, '|'))"
            return (
                f"list_filter(list_transform({parts}, lambda part: nfc_normalize(trim(part))), lambda part: part <> '')"
            )
        case "time" if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return given if getattr(kind, "tz", None) else f"local_time({given}::timestamp)"
        case "time" if _is_number(kind):
            return f"counted_time({given}::double)"
        case "time" if batch.is_text(column.staged):
            return f"""case
                when _local is not null then local_time(_local)
                when _instant is not null then _instant
                when spelled.text is not null then spelled.{order or "dmy"}
                when is_iso({given}) then iso_time({given})
                else counted_time(try_cast(replace({given}, ',', '.') as double))
            end"""
        case "time":
            return "null"
    return f"nfc_normalize({text})"


def _checks(column: Column, given: str, value: str, filled: bool) -> list[str]:
    def quoting(fault: str) -> str:
        return f"{sql.literal(column.name)} || ' ''' || left({given}::varchar, 60) || ''' {fault}'"

    checks = []
    if column.kind in EXPECTED:
        unread = f"{value} is null and not is_blank({given}::varchar)"
        checks.append(f"when {unread} then {quoting(f'is not {EXPECTED[column.kind]}')}")
    if filled:
        checks.append(f"when {value} is null then {sql.literal(f'{column.name} is empty')}")
    if column.kind == "number":
        checks.append(f"when isinf({value}) then {quoting('is infinite')}")
    if column.kind == "time":
        checks.append(f"when {value} > now() + interval {FUTURE_DAYS} days then {quoting('is far in the future')}")
        checks.append(f"when {value} < '1900-01-01'::timestamptz then {quoting('is before 1900')}")
    return checks


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))
