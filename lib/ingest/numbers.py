"""Numbers as exports write them."""

import re
from collections.abc import Sequence

import duckdb
import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.ingest.missing import NO_ID

GAP = r" '’\x{a0}\x{202f}\x{2009}"  # noqa: RUF001
WITH_POINT = rf"[-+]?((\d+|[1-9]\d{{0,2}}(([,{GAP}]\d{{3}})+|(,\d\d)+,\d{{3}}))(\.\d*)?|\.\d+)([eE][-+]?\d+)?"
WITH_COMMA = rf"[-+]?((\d+|[1-9]\d{{0,2}}([.{GAP}]\d{{3}})+)(,\d*)?|,\d+)([eE][-+]?\d+)?"
SPACE = r"[\s\x{a0}\x{202f}]*"
CURRENCY = rf"{SPACE}(?:[A-Z]{{0,2}}\p{{Sc}}|EUR|USD|GBP|CHF|Rs\.?|Rp|zł|Kč|kr\.?){SPACE}"
UNITS = (
    "%|‰|[nuµμm]?s|sec|min|h|[kKMGT]i?B(?:/s)?|[kKMG]?bps|[kMG]?Hz|rpm|°[CF]?|[mk]?V|mAh?|[mkM]?Wh?|[hkM]?Pa|m?bar|psi"
    "|dBm?|ppm|[mk]?g|[mck]?m|km/h|m/s|ml"
)
UNIT = rf"(\d){SPACE}({UNITS})$"
"""The groups are a number's last digit and its unit."""
BLANKS = {"na", *map(str.lower, NO_ID)}
"""In lower case, what is empty where a number, a time or a flag is expected."""
MOST_SCANS = 4


def define_numbers(db: duckdb.DuckDBPyConnection) -> None:
    db.execute(rf"""
        create macro is_blank(text) as
            text is null or list_contains([{", ".join(map(sql.literal, sorted(BLANKS)))}], lower(text));
        create macro bare_number(text) as regexp_replace(
            -- 12,- is a price without cents, and 12- is negative.
            regexp_replace(regexp_replace(replace(text, '−', '-'), '{CURRENCY}', ''), '(\d[.,])[-–]+$', '\100'),
            '^\((.*)\)$|^([^-]*)-$', '-\1\2'
        );
        create macro with_point(text) as regexp_full_match(bare_number(text), {sql.literal(WITH_POINT)});
        create macro with_comma(text) as regexp_full_match(bare_number(text), {sql.literal(WITH_COMMA)});
        -- `comma` decides only where a value can be read either way.
        create macro read_number(text, comma) as case
            when not comma and not contains(text, '_') and try_cast(text as double) is not null
                then nullif(try_cast(text as double), 'nan'::double)
            when with_comma(text) and (comma or not with_point(text)) then try_cast(
                replace(regexp_replace(bare_number(text), {sql.literal(f"[.{GAP}]")}, '', 'g'), ',', '.') as double
            )
            when with_point(text)
                then try_cast(regexp_replace(bare_number(text), {sql.literal(f"[,{GAP}]")}, '', 'g') as double)
            when not contains(text, '_') then nullif(try_cast(text as double), 'nan'::double)
        end;
    """)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def without_unit(text: str, unit: str | None) -> str:
    """SQL for the SQL `text`, where 45 % is 45."""
    return f"regexp_replace({text}, {sql.literal(f'{SPACE}{re.escape(unit)}$')}, '')" if unit else text


def scan(table: str, columns: Sequence[str]) -> str:
    """A query for the `text` of every cell, with its column's `place` among `columns`, which are SQL over `staged`."""
    # A scan for each column runs twice as fast as one that unnests them, but many scans are slow to plan.
    scans: list[tuple[object, str]] = list(enumerate(columns))
    if len(columns) > MOST_SCANS:
        scans = [(f"unnest(range({len(columns)}))", f"unnest([{', '.join(columns)}])")]
    return " union all ".join(
        f"select _delivery, _line, {place} as place, {text} as text from {table} as staged" for place, text in scans
    )
