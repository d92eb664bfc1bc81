"""Numbers as exports write them, and which decimal mark a file uses."""

from collections.abc import Sequence
from dataclasses import dataclass

import duckdb

from nightmill.lib.ingest.settings import DecimalMark
from nightmill.lib.ingest.sheet import Refusal
from nightmill.lib.store import sql

GAP = r" '’\x{a0}\x{202f}\x{2009}"  # noqa: RUF001
WITH_POINT = rf"[-+]?((\d+|[1-9]\d{{0,2}}(([,{GAP}]\d{{3}})+|(,\d\d)+,\d{{3}}))(\.\d*)?|\.\d+)([eE][-+]?\d+)?"
WITH_COMMA = rf"[-+]?((\d+|[1-9]\d{{0,2}}([.{GAP}]\d{{3}})+)(,\d*)?|,\d+)([eE][-+]?\d+)?"
CURRENCY = r"[\s\x{a0}]*[$€£¥][\s\x{a0}]*"
MOST_SCANS = 4


def define_numbers(db: duckdb.DuckDBPyConnection) -> None:
    db.execute(rf"""
        create macro is_blank(text) as
            text is null or lower(text) in ('na', 'n/a', '#n/a', 'nan', 'null', 'none', '<na>', '\n', '-', '?');
        create macro bare_number(text) as regexp_replace(
            regexp_replace(replace(text, '−', '-'), '{CURRENCY}', ''), '^\((.*)\)$|^([^-]*)-$', '-\1\2'
        );
        create macro with_point(text) as regexp_full_match(bare_number(text), {sql.literal(WITH_POINT)});
        create macro with_comma(text) as regexp_full_match(bare_number(text), {sql.literal(WITH_COMMA)});
        create macro read_number(text, comma) as case
            when not comma and not contains(text, '_') and try_cast(text as double) is not null
                then nullif(try_cast(text as double), 'nan'::double)
            when not comma and with_point(text)
                then try_cast(regexp_replace(bare_number(text), {sql.literal(f"[,{GAP}]")}, '', 'g') as double)
            when comma and with_comma(text) then try_cast(
                replace(regexp_replace(bare_number(text), {sql.literal(f"[.{GAP}]")}, '', 'g'), ',', '.') as double
            )
        end;
    """)


@dataclass(frozen=True)
class MarkSigns:
    """What one file's numbers say about its decimal mark."""

    points: int
    commas: int
    doubtful: tuple[int, str] | None
    """The first line and value that reads differently under each mark, such as 1,200."""

    @property
    def shown(self) -> DecimalMark | None:
        return None if self.points == self.commas else "." if self.points > self.commas else ","


def mark_signs(db: duckdb.DuckDBPyConnection, table: str, columns: Sequence[str]) -> dict[int, MarkSigns]:
    """The signs in each delivery that has numbers with a point or comma."""
    if not columns:
        return {}
    # A scan for each column runs twice as fast as one that unnests them, but many scans are slow to plan.
    names = list(map(sql.name, columns))
    scans = names if len(names) <= MOST_SCANS else [f"unnest([{', '.join(names)}])"]
    found = db.execute(f"""
        with cells as ({" union all ".join(f"select _delivery, _line, {text} as text from {table}" for text in scans)}),
        marked as (
            select
                _delivery, text, min(_line) as line, count(*) as n,
                with_point(text) as point, with_comma(text) as comma
            from cells where contains(text, '.') or contains(text, ',') group by _delivery, text
        )
        select
            _delivery,
            coalesce(sum(n) filter (point and not comma), 0),
            coalesce(sum(n) filter (comma and not point), 0),
            min((line, text)) filter (point and comma)
        from marked group by _delivery
    """).fetchall()
    return {delivery: MarkSigns(*signs) for delivery, *signs in found}


def decimal_mark(signs: MarkSigns, usual: DecimalMark | None, delimiter: str | None) -> DecimalMark:
    """A file's own numbers decide, and then the mark that is `usual` for its source."""
    if mark := signs.shown or usual:
        return mark
    if signs.doubtful and ("," in signs.doubtful[1] or delimiter == ";"):
        line, value = signs.doubtful
        raise Refusal(f'\'{value}\' in line {line} may have decimals or thousands; set `decimal` to "." or ","')
    return "."
