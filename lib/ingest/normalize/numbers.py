"""Numbers as exports write them, and a file's decimal mark, which decides whether 1.200 is 1.2 or 1200."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.core.masking import masked
from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.settings import DecimalMark
from nightmill.lib.ingest.tables import NO_ID, BadFile
from nightmill.lib.store.lake_writer import integers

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
MAX_SCANS = 4
CLEAR_MAJORITY = 0.9
ENOUGH_SIGNS = 3
"""Of semicolons, dotted dates, the place of the currency, and whole numbers that look like the smaller ones."""


def define_numbers(db: sql.Connection) -> None:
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
            when comma and not contains(text, '.') and not contains(text, '_') and contains(text, ',')
                and try_cast(replace(text, ',', '.') as double) is not null then replace(text, ',', '.')::double
            when with_comma(text) and (comma or not with_point(text)) then try_cast(
                replace(regexp_replace(bare_number(text), {sql.literal(f"[.{GAP}]")}, '', 'g'), ',', '.') as double
            )
            when with_point(text)
                then try_cast(regexp_replace(bare_number(text), {sql.literal(f"[,{GAP}]")}, '', 'g') as double)
            when not contains(text, '_') then nullif(try_cast(text as double), 'nan'::double)
        end;
        -- What the digits of any number of this shape are to be divided by. The last digit is set so that it is not 0.
        create macro last_one(text) as regexp_replace(text, '\d(\D*)$', '1\1');
        create macro divisor(text, number) as if(
            number <> 0 and not regexp_matches(bare_number(text), '[a-zA-Z]'),
            sign(number) * 10 ** round(log10(try_cast(regexp_replace(text, '\D', '', 'g') as double) / abs(number))),
            null
        );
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
    if len(columns) > MAX_SCANS:
        scans = [(f"unnest(range({len(columns)}))", f"unnest([{', '.join(columns)}])")]
    return " union all ".join(
        f"select _delivery, _line, {place} as place, {text} as text from {table} as staged" for place, text in scans
    )


@dataclass(frozen=True)
class MarkSigns:
    """What one file's numbers say about its decimal mark."""

    points: int
    commas: int
    doubtful: tuple[int, str] | None
    """The first line and value that reads differently under each mark, such as 1,200."""
    grouped: bool = False
    """Whether the doubtful values stand among whole numbers as thousands would: 950, 1.200."""

    @property
    def shown(self) -> DecimalMark | None:
        needed = CLEAR_MAJORITY * (self.points + self.commas)
        return "." if self.points > needed else "," if self.commas > needed else None


def mark_signs(
    db: sql.Connection, table: str, columns: Sequence[str], shapes: Mapping[str, str]
) -> dict[int, MarkSigns]:
    """The signs in each file that has numbers with a point or comma.

    `columns` are SQL for their text. For some, `shapes` has a query for the `_delivery`, `_line` and `text` of one
    cell of each shape, and `n`, their number.
    """
    if not columns:
        return {}
    cells = [shapes[text] for text in columns if text in shapes]
    if others := [text for text in columns if text not in shapes]:
        cells.append(f"select _delivery, _line, text, 1 as n from ({scan(table, others)})")
    found = db.execute(f"""
        with marked as (
            select _delivery, text, min(_line) as line, sum(n) as n
            from ({" union all ".join(cells)}) where contains(text, '.') or contains(text, ',') group by all
        ),
        judged as (
            -- Patterns are slow, and a plain fraction needs none.
            select
                *, text not like '%.___' and try_cast(text as double) is not null as plain_point,
                not contains(text, '.') and not regexp_matches(text, '_|,...([eE]|$)')
                    and try_cast(replace(text, ',', '.') as double) is not null as plain_comma,
                if(plain_point or plain_comma, plain_point, with_point(text)) as point,
                if(plain_point or plain_comma, plain_comma, with_comma(text)) as comma
            from marked
        )
        select
            _delivery,
            coalesce(sum(n) filter (point and not comma), 0),
            coalesce(sum(n) filter (comma and not point), 0),
            min((line, text)) filter (point and comma)
        from judged group by _delivery
    """).fetchall()
    unsettled = [number for number, points, commas, doubtful in found if doubtful and not points + commas]
    grouped = _grouped(db, table, columns, unsettled) if unsettled else set()
    return {row[0]: MarkSigns(row[1], row[2], row[3], row[0] in grouped) for row in found}


def _grouped(db: sql.Connection, table: str, columns: Sequence[str], files: list[int]) -> set[int]:
    """A program that writes 2 for 2.000 writes 1.2 for 1.200, and one that groups digits writes no 1200."""
    found = rf"""
        select _delivery
        from (
            select _delivery, place, bare_number(text) as text, abs(try_cast(bare_number(text) as double)) as size
            from ({scan(table, columns)}) where _delivery in {integers(files)}
        )
        group by _delivery, place
        having bool_or(text like '%.___')
            and max(size) filter (not contains(text, '.')) between if(bool_or(text like '%.__0'), 1, 10) and 999
    """
    return set(sql.column(db, found))


def settle_marks(
    given: DecimalMark | None,
    files: Sequence[IngestedFile],
    signs: Mapping[int, MarkSigns],
    others: Sequence[IngestedFile],
) -> tuple[set[int], dict[int, str]]:
    """The files that write a decimal comma, and why others are refused. `others` are all the source's."""
    marked = [(file, signs[file.number]) for file in files if file.number in signs]
    for file, own in marked:
        file.dialect.decimal = own.shown
    usual = {_has_comma_signs(other): other.dialect.decimal for other in others if other.dialect.decimal}
    for by_customer_day in set(usual):
        if len({own.shown for file, own in marked if own.shown and _has_comma_signs(file) == by_customer_day}) > 1:
            del usual[by_customer_day]
    commas, causes = set(), {}
    for file, own in marked:
        try:
            mark = (given if own.doubtful else None) or decimal_mark(own, file.dialect.comma_signs or 0, usual)
        except BadFile as error:
            causes[file.number] = str(error)
            continue
        if mark == ",":
            commas.add(file.number)
        if own.doubtful:
            file.dialect.needs["decimal"] = [mark] if given and own.shown != mark else [mark, None]
    return commas, causes


def _has_comma_signs(file: IngestedFile) -> bool | None:
    """Whether it has any of the conventions that go with a decimal comma, if that is known."""
    return None if file.dialect.comma_signs is None else file.dialect.comma_signs > 0


def decimal_mark(signs: MarkSigns, comma_signs: int, usual: Mapping[bool | None, DecimalMark]) -> DecimalMark:
    """A file's own numbers decide, then those of the source's files that are written like it, then its conventions."""
    if signs.shown or not signs.doubtful:
        return signs.shown or "."
    line, value = signs.doubtful
    if not signs.points + signs.commas:
        if mark := usual.get(bool(comma_signs)) or usual.get(None):
            return mark
        if "," not in value and comma_signs + signs.grouped >= ENOUGH_SIGNS:
            return ","
        if "," not in value and not comma_signs + signs.grouped and "," not in usual.values():
            return "."
    raise BadFile(f'{masked(value)!r} in line {line} may have decimals or thousands; set `decimal` to "." or ","')
