"""Turning a staged batch into typed rows, each with the reason for its rejection if it has one."""

from collections.abc import Collection, Mapping

import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.core.ids import WHOLE_NUMBER
from nightmill.lib.core.masking import mask_quoted
from nightmill.lib.ingest.ledger import rows_by_file
from nightmill.lib.ingest.normalize.date_order import FUTURE_DAYS
from nightmill.lib.ingest.normalize.features import Column
from nightmill.lib.ingest.normalize.numbers import is_number
from nightmill.lib.ingest.normalize.shapes import HALF_DAY
from nightmill.lib.ingest.normalize.staging import Batch
from nightmill.lib.ingest.rejects import TOLERATED_ROWS, too_many
from nightmill.lib.ingest.settings import DateOrder
from nightmill.lib.ingest.tables import SQL_TYPES, Kind, plain
from nightmill.lib.store.lake_writer import integers

STREAMED_FROM = 20_000
"""Rows per column. Beyond this, storing the typed rows costs more than planning their conversion for each query."""
EXPECTED: Mapping[Kind, str] = {"number": "a number", "time": "a time", "label": "1 or 0"}
YES = ("true", "t", "yes", "y", "1", "1.0", "1,0", "wahr", "ja", "vrai", "oui")
NO = ("false", "f", "no", "n", "0", "0.0", "0,0", "falsch", "nein", "faux", "non")
# In the words of shops' catalogues.
ON_SALE = (
    "available|instock|stocked|active|enabled|published|publish|live|listed|visible|online|on|onsale|forsale|ok|x|j|si"
    "|low|lowstock|limited|limitedstock|limitedavailability|onlineonly|preorder|presale|backorder|onbackorder"
    "|verfugbar|lieferbar|auflager|vorratig|aktiv|disponible|disponibile|enstock|actif|activo|opvoorraad"
)
OFF_SALE = (
    f"(not|un|in|non|nicht|no|nolonger|currentlyun|temporarilyun)({ON_SALE}|stock)|(temporarily)?outofstock|oos|out"
    "|soldout|sold|discontinued|archived|disabled|deleted|removed|retired|withdrawn|delisted|obsolete|expired|eol"
    "|endoflife|draft|hidden|private|offline|off|paused|comingsoon|ausverkauft|vergriffen|epuise|agotado|esaurito"
)


def written_times(batch: Batch) -> str:
    """A query for the `_delivery`, `_line` and `time` of the text that `parse_written_times` must see, if any."""
    rows = {name: f"from {batch.table}" for name in batch.other_times if batch.is_text(name)}
    if "_clock" in batch.quick and not batch.everywhere("_local"):
        rows["time"] = f"from {batch.first_rows('time')}"
    return " union all ".join(f"select _delivery, _line, {sql.name(name)} as time {own}" for name, own in rows.items())


def type_rows(batch: Batch, columns: list[Column], commas: Collection[int], order: DateOrder | None) -> None:
    """Make the view `batch.typed`. `commas` are the files that write a decimal comma."""
    comma = f"staged._delivery in {integers(commas)}" if commas else "false"
    values, checks = [], []
    joins = [_join_written_times(batch, name) for name in batch.other_times if batch.is_text(name)]
    for place, column in enumerate(columns):
        value = f"_{place}"
        values.append(f"({_value(batch, column, comma, order)})::{SQL_TYPES[column.kind]} as {value}")
        checks += _checks(batch, column, value, comma)
        if shapes := _read_shapes(batch, column, comma, order):
            batch.db.execute(f"create or replace table {batch.table}_{column.staged}_shapes as {shapes}")
            joins.append(_join_shapes(batch, column.staged))
    checks = [("_problem is not null", "_problem"), *checks] if batch.delimiter else checks
    raw = _kept_text(batch.columns)
    converted = f"(select staged.*, {', '.join(values)} from {batch.table} as staged {' '.join(joins)})"
    reasons = " ".join(f"when {fault} then {reason}" for fault, reason in checks)
    checked = f"(select *, case when false then '' {reasons} end as _reason from {converted})"
    named = ", ".join(f"_{place} as {sql.name(column.name)}" for place, column in enumerate(columns))
    if not _worth_streaming(batch, columns, commas):
        batch.db.execute(f"""
            create or replace table {batch.table}_stored as
            select {named}, _delivery, _line, _reason, if(_reason is null, null, {raw}) as _raw from {checked};
            create or replace view {batch.typed} as from {batch.table}_stored;
            create or replace table {batch.table}_faults as
            select _delivery, _line, _reason, _raw from {batch.typed} where _reason is not null;
        """)
        return
    # Finding that there is no fault takes few of the columns, and naming one takes them all.
    faulty = sql.has_rows(batch.db, f"from {converted} where {' or '.join(['false', *dict(checks)])}")
    batch.db.execute(f"""
        create or replace table {batch.table}_faults as
        select _delivery, _line, _reason, {raw} as _raw from {checked} where {faulty} and _reason is not null
    """)
    rows = f"select {named}, _delivery, _line, null::varchar as _reason, null::varchar as _raw from {converted}"
    if faulty:
        rows = f"""
            from (select {named}, _delivery, _line from {converted})
            left join {batch.table}_faults using (_delivery, _line)
        """
    batch.db.execute(f"create or replace view {batch.typed} as {rows}")


def _read_shapes(batch: Batch, column: Column, comma: str, order: DateOrder | None) -> str | None:
    """A query for what the first value of each shape says about the others, if the column needs that."""
    name = column.staged
    firsts = batch.first_rows(name)
    if f"_digits_{name}" in batch.quick:
        return f"""
            select _shape_{name}, divisor(text, read_number(text, comma)) as _divisor_{name}
            from (select _shape_{name}, last_one({column.text}) as text, {comma} as comma from {firsts})
        """
    if f"_shape_{name}" not in batch.quick or column.kind != "time":
        return None
    readings = (
        f"select _shape_time, _clock, true as _is_local, _local as wall, local_time(_local) as instant from {firsts}"
    )
    if not batch.everywhere("_local"):
        readings = rf"""
            select
                _shape_time, _clock,
                coalesce("spelled time".is_local, if(
                    is_iso(time), not regexp_matches(time, '(Z|[-+]\d\d:\d\d)$'),
                    counts_local_time(try_cast(replace(time, ',', '.') as double))
                )) as _is_local,
                case when _is_local then
                    if(is_iso(time), try_cast(time as timestamp), "spelled time".{order or "dmy"})
                end as wall,
                {_parsed_time("time", order)} as instant
            from {firsts} {_join_written_times(batch, "time")}
        """
    # `_start` and `_wall` are the shape's times at a clock of 0. It has no `_start` if clocks change in its 12 hours.
    return f"""
        select
            _shape_time, _is_local, epoch_us(wall) - _clock as _wall,
            if(zone_offset(opening) <> zone_offset(closing), null, epoch_us(instant) - _clock) as _start
        from (
            select
                *, time_bucket(interval 12 hours, wall) as opening,
                opening + to_microseconds({HALF_DAY - 1}) as closing
            from ({readings})
        )
    """


def _join_shapes(batch: Batch, column: str) -> str:
    return f"left join {batch.table}_{column}_shapes using (_shape_{column})"


def has_other_labels(batch: Batch) -> bool:
    """Whether `label` mostly holds something else than yes and no, such as the name of a button."""
    given = f"select lower(label::varchar) as text from {batch.table} where not is_blank(label::varchar)"
    other = f"from ({given}) select 1 having avg((text in {YES + NO})::int) < 0.9"
    return "label" in batch.columns and sql.has_rows(batch.db, other)


def check_bad_rows(batch: Batch) -> dict[int, str]:
    """By file, why it has too many bad rows, once the batch is typed."""
    faults = batch.db.execute(f"""
        select _delivery, count(*), min((_line, _reason)) from {batch.table}_faults group by all order by all
    """).fetchall()
    if not faults:
        return {}
    sizes, causes = rows_by_file(batch.db, batch.table), {}
    files = {file.number: file for file in batch.files}
    headers = f"""
        select _delivery, min((_line, _raw)) from {batch.table} semi join {batch.table}_faults using (_delivery, _line)
        where regexp_full_match(_raw, '\\D*') group by all
    """
    for number, (line, raw) in batch.db.execute(headers).fetchall() if batch.delimiter else ():
        names, header = {plain(name.strip('" ')) for name in raw.split(batch.delimiter)}, files[number].dialect.header
        if 2 * len(names.intersection(header)) > len(header):
            causes[number] = f"line {line} is a second header with other columns; split the file there"
    for number, bad, (line, reason) in faults:
        # A query's result comes in parts, and one that has only a stray row says nothing against the query.
        if too_many(bad, sizes[number]) and not (files[number].partition and bad <= TOLERATED_ROWS):
            cause = f"{bad:,} of its {sizes[number]:,} rows are bad, the first in line {line}: {mask_quoted(reason)}"
            causes.setdefault(number, cause)
    return causes


def local_times(batch: Batch, rows: str) -> str:
    """A query for the `_delivery` and `_line` of the staged `rows` whose time has no offset."""
    kind, joined = batch.arrow_schema.field("time").type, ""
    if batch.is_text("time"):
        joined = _join_shapes(batch, "time") if "_shape_time" in batch.quick else ""
        ways = {"_local": "true", "_instant": "false", "_shape_time": "_is_local"}
        local = _first_way(batch, ways, "counts_local_time(try_cast(time as double))")
    else:
        local = "counts_local_time(time::double)" if is_number(kind) else str(not getattr(kind, "tz", None))
    return f"select staged._delivery, _line from {rows} as staged {joined} where {local}"


def as_text(number: str) -> str:
    """SQL for a number of the SQL `number` in a column of text: 12001, not 12001.0."""
    return f"coalesce(if({number} = trunc({number}), try_cast({number} as hugeint)::varchar, null), {number}::varchar)"


def as_id(text: str) -> str:
    return rf"if(ends_with({text}, '.0'), regexp_replace({text}, '{WHOLE_NUMBER}', '\1'), {text})"


def _kept_text(columns: list[str]) -> str:
    """SQL for a bad row's `raw`: the columns that the table takes. A line that could not be split has none."""
    cells = [f"coalesce({sql.name(name)}::varchar, '')" for name in columns]
    quoted = """if(contains(cell, ','), '"' || replace(cell, '"', '""') || '"', cell)"""
    return f"rtrim(array_to_string(list_transform([{', '.join(cells)}], lambda cell: {quoted}), ','), ',')"


def _join_written_times(batch: Batch, column: str) -> str:
    spelled = sql.name(f"spelled {column}")
    return f"""left join {batch.table}_odd_times as {spelled}
        on {spelled}._delivery = staged._delivery and {spelled}.text = staged.{sql.name(column)}"""


def _worth_streaming(batch: Batch, columns: list[Column], commas: Collection[int]) -> bool:
    """A view converts its rows for each query, which beats storing them if they are many and quick to convert."""
    if batch.rows < STREAMED_FROM * len(columns) or batch.other_times:
        return False
    if commas and batch.marked - batch.schema.columns.keys():
        return False
    if "time" not in batch.columns or batch.quick.keys() & {"_local", "_instant", "_clock"}:
        return True
    zoned = getattr(batch.arrow_schema.field("time").type, "tz", None)
    return bool(zoned) or sql.column(batch.db, "select current_setting('TimeZone')") == ["UTC"]


def _first_way(batch: Batch, ways: Mapping[str, str], otherwise: str) -> str:
    """SQL for the one of `ways` whose quick column a row has."""
    if only := next(filter(batch.everywhere, ways), None):
        return ways[only]
    cases = " ".join(f"when {name} is not null then {value}" for name, value in ways.items() if name in batch.quick)
    return f"case {cases} else {otherwise} end" if cases else otherwise


def _parsed_time(column: str, order: DateOrder | None) -> str:
    given, spelled = f"staged.{sql.name(column)}", sql.name(f"spelled {column}")
    reading = f"{spelled}.{order or 'dmy'}"
    return f"""case
        when {spelled}.is_local then local_time({reading})
        when {spelled}.text is not null then make_timestamptz(epoch_us({reading}))
        when is_iso({given}) then iso_time({given})
        else counted_time(try_cast(replace({given}, ',', '.') as double))
    end"""


def _value(batch: Batch, column: Column, comma: str, order: DateOrder | None) -> str:
    given, kind = f"staged.{sql.name(column.staged)}", batch.arrow_schema.field(column.staged).type
    text = f"{given}::varchar"
    match column.kind:
        case "id" | "text" if pa.types.is_floating(kind):
            return as_text(given)
        case "id":
            return as_id(text)
        case "number" if is_number(kind):
            return given
        case "number" if _is_plain(batch, column, comma):
            return f"_plain_{column.staged}"
        case "number":
            name = column.staged
            ways = {
                f"_plain_{name}": f"if({comma} and contains({text}, '.'), null, _plain_{name})",
                f"_digits_{name}": f"_digits_{name} / _divisor_{name}",
            }
            return f"""coalesce(
                {"".join(f"{value}, " for quick, value in ways.items() if quick in batch.quick)}
                read_number({column.text}, {comma}),
                list_position(['false', 'true'], lower({text})) - 1
            )"""
        case "flag":  # An unknown word takes an item off sale.
            return f"coalesce(on_sale({text}), if(is_blank({text}), null, false))"
        case "label":
            return f"case when lower({text}) in {YES} then true when lower({text}) in {NO} then false end"
        case "list":
            written = f"if({text} like '[%]', try_cast({text} as varchar[]), null)"
            listed = hasattr(kind, "value_field") and not pa.types.is_map(kind)
            parts = f"{given}::varchar[]" if listed else f"coalesce({written}, split({text}, '|'))"
            trimmed = f"list_transform({parts}, lambda part: nfc_normalize(trim(part)))"
            return f"list_filter({trimmed}, lambda part: part <> '')"
        case "time" if column.staged in batch.other_times and batch.is_text(column.staged):
            return _parsed_time(column.staged, order)
        case "time" if column.staged == "time" and (batch.is_text("time") or "_local" in batch.quick):
            shaped = "coalesce(make_timestamptz(_start + _clock), local_time(make_timestamp(_wall + _clock)))"
            ways = {"_clock": shaped, "_local": "local_time(_local)", "_instant": "_instant"}
            return _first_way(batch, ways, f"counted_time(try_cast({given} as double))")
        case "time" if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return given if getattr(kind, "tz", None) else f"local_time({given}::timestamp)"
        case "time" if is_number(kind):
            return f"counted_time({given}::double)"
        case "time":
            return "null"
    return f"nfc_normalize({text})"


def _is_plain(batch: Batch, column: Column, comma: str) -> bool:
    """Whether Arrow has read all of the column, so that its text is not needed."""
    if column.kind == "time":
        return column.name == "time" and any(map(batch.everywhere, ("_local", "_instant")))
    return batch.everywhere(f"_plain_{column.staged}") and (comma == "false" or column.staged not in batch.marked)


def _checks(batch: Batch, column: Column, value: str, comma: str) -> list[tuple[str, str]]:
    """SQL for each fault that the value may have, and for the reason to give."""
    given = f"{sql.name(column.staged)}::varchar"

    def quoting(fault: str) -> str:
        return f"{sql.literal(column.name)} || ' ''' || left({given}, 60) || ''' {fault}'"

    checks = []
    if column.name in batch.schema.filled:
        reason = sql.literal(f"{column.name} is empty")
        if column.kind in EXPECTED:
            reason = f"if(is_blank({given}), {reason}, {quoting(f'is not {EXPECTED[column.kind]}')})"
        checks.append((f"{value} is null", reason))
    elif column.kind in EXPECTED and not _is_plain(batch, column, comma):
        unread = f"{value} is null and not is_blank({given})"
        if column.kind == "time" and column.name != "time":
            unread += f" and {given} not like '0000-00-00%'"  # MySQL's word for no date.
        expected = EXPECTED[column.kind] + (f" in {column.unit}" if column.unit else "")
        checks.append((unread, quoting(f"is not {expected}")))
    if column.kind == "number":
        checks.append((f"isinf({value})", quoting("is infinite")))
    if column.kind == "time" and column.name == "time":
        checks.append((f"{value} > now() + interval {FUTURE_DAYS} days", quoting("is far in the future")))
        checks.append((f"{value} < '1900-01-01'::timestamptz", quoting("is before 1900")))
    return checks


def define_availability(db: sql.Connection) -> None:
    """`on_sale` is null for an unknown word. A number is the stock, as is the 3 of `only 3 left`."""
    db.execute(rf"""
        create macro stock_word(text) as
            regexp_replace(lower(strip_accents(text)), '^https?://schema.org/|[\s_.!-]', '', 'g');
        create macro on_sale(text) as case
            when lower(text) in {YES} then true
            when lower(text) in {NO} then false
            when regexp_full_match(stock_word(text), '{ON_SALE}') then true
            when regexp_full_match(stock_word(text), '{OFF_SALE}') then false
            else read_number(regexp_replace(
                lower(text), '^(only |>=? ?|in stock\W*)|(\+|\)| ?(left|available|in stock|pcs|units))+$', '', 'g'
            ), false) > 0
        end;
    """)


def unknown_words(batch: Batch) -> list[tuple[int, int, int, int]]:
    """For each file that has any: its number, its rows, those with an unknown word, and the line of the first."""
    return batch.db.execute(f"""
        select _delivery, sum(n), sum(n) filter (unknown), min(line) filter (unknown)
        from (
            select
                _delivery, available::varchar as text, count(*) as n, min(_line) as line,
                on_sale(text) is null and not is_blank(text) as unknown
            from {batch.table} group by _delivery, text
        )
        group by _delivery having bool_or(unknown) order by _delivery
    """).fetchall()
