"""Finding how a file was written, from its first rows. The columns that the table leaves out count too."""

import codecs
import hashlib
import re
import time
from collections.abc import Mapping, Sequence

from nightmill.lib.ingest.formats.column_names import map_columns
from nightmill.lib.ingest.formats.raw_table import RawTable, keeps_ascii
from nightmill.lib.ingest.ledger import Dialect
from nightmill.lib.ingest.settings import Input, Source
from nightmill.lib.ingest.tables import NO_ID, PADDING, BadFile, plain, read_id
from nightmill.lib.ingest.usage import Usage

VIEWS = re.compile(r"(?i)(?<![a-z])(page)?(view|click|visit|impression)")
NUMBER = re.compile(r"[-+−(]?\W{0,2}\d[\d.,'\s]*([eE][-+]?\d+)?[^\w:/]{0,2}|[\d.,]+ ?[A-Z]{3}")
CALENDAR = re.compile(
    r"(?i)\b(19|20)\d\d[-/.年 ] ?[wq]?\d|\d[-/.] ?\d\d?[-/.] ?\d\d|\d:\d\d"
    r"|(?<!\d)20\d\d[01]\d[0-3]\d(\d{4}|\d{6})?(?!\d)"
    r"|\b\d\d?[-/. ]+([^\W\d]+[-/., ]+){1,3}20\d\d\b|\b\d\d?[/.]20\d\d\b|/date\(\d"
    r"|(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?[-. ]*\d"
)
NAMES_A_TIME = re.compile(r"(^|_)(date|time|timestamp|ts|datum)(_|$)|_(at|on)$|(date|time|datum|edat)$")
NAMES_A_PLACE = re.compile(r"(id|no|nr|number|code|store|shop|branch|location)$")
NO_VALUE = {"", "NA", *NO_ID}
YEAR_2000 = 946_684_800
COMMA_SIGNS = (
    re.compile(r"\d\d?\. ?\d\d?\. ?(\d\d){1,2}([ T,]+\d\d?:\d\d.*)?"),
    re.compile(r"-?€\s?-?\d[\d.]*|-?\d[\d.]*\s?([$€£¥]|EUR|zł|Kč|kr\.?)"),
)
"""Dates with dots, and money as it is written where the decimal mark is a comma."""


def dialect_of(raw: RawTable, name: str, source: Source) -> Dialect:
    """Once the file's chunks are read. Dates, numbers and the time zone are settled later."""
    given = _settings(source)
    return Dialect(
        comma_signs=comma_signs(raw.first_rows, raw.delimiter),
        clock_parts=clock_parts(raw),
        constants=constants(raw),
        header=tuple(map(plain, raw.header)),
        kinds=kinds(raw),
        views=all(map(VIEWS.search, raw.first_values("type") or [name.rpartition("/")[2]])),
        mapping=_mapping(raw.places),
        needs={key: list(dict.fromkeys([given[key], *same])) for key, same in raw.alike.items()},
    )


def reads_the_same(dialect: Dialect, source: Source, timezone: str) -> bool:
    """Whether these settings would read the file just as it was read. False where that is not known."""
    try:
        places = map_columns(dialect.header, source) if dialect.header else {}
    except BadFile:
        return False
    given = _settings(source) | {"timezone": timezone}
    if "ascii" in dialect.needs.get("encoding", ()) and keeps_ascii(source.encoding):
        given["encoding"] = "ascii"
    return dialect.mapping == _mapping(places) and all(given[key] in same for key, same in dialect.needs.items())


def _settings(source: Source) -> dict[str, str | None]:
    """Each in one spelling."""
    return {
        "delimiter": source.delimiter,
        "encoding": source.encoding and codecs.lookup(source.encoding).name,
        "sheet": source.sheet and plain(source.sheet),
        "header": _digest(list(map(plain, source.header))) if source.header else None,
        "date_order": source.date_order,
        "decimal": source.decimal,
    } | usage_settings(source)


def usage_settings(source: Source) -> dict[str, str | None]:
    """What a query needs of any file of its input, and of one with nested lists."""
    usage = source.usage if isinstance(source, Input) else Usage()
    return {"usage": _digest([usage.reading]), "fields": _digest([*usage.fields, str(usage.keeps_all)])}


def _mapping(places: Mapping[str, int]) -> str:
    return _digest(sorted(f"{plain(column)} {place}" for column, place in places.items()))


def _digest(names: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(names).encode(errors="replace")).hexdigest()[:12]


def kinds(raw: RawTable) -> str:
    """A letter for each column: n for numbers, t for times, x for other text, and - for nothing."""
    return "".join(_kind([cell for cell in cells[:8] if cell] or [*filter(None, cells)]) for cells in raw.first_rows)


def clock_parts(raw: RawTable) -> int:
    """A time that is a number, other than the eight digits of a date, has all three."""

    def parts(text: str) -> int:
        is_number = len(text) > 8 and NUMBER.fullmatch(text) and text.count(".") < 2
        return 3 if is_number else min(text.count(":") + (":" in text), 3)

    return max(map(parts, set(raw.first_values("time"))), default=3)


def _kind(filled: Sequence[str]) -> str:
    if not (filled := [cell for cell in filled if cell.strip(PADDING) not in NO_VALUE]):
        return "-"
    if CALENDAR.search(filled[0]) or _counts_seconds(filled[0]):
        return "t"
    return "n" if 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in filled) > len(filled) else "x"


def constants(raw: RawTable) -> dict[str, str]:
    """A digest for each left-out column whose rows all have one value, unless that is a time."""
    found, kept = {}, set(raw.places.values())
    for place, cells in enumerate(raw.first_rows):
        if place not in kept and (name := plain(raw.header[place])):
            values = (read_id(cell).casefold() for cell in set(cells))
            if (value := next(values)) and all(other == value for other in values) and not _is_time(name, value):
                found[name] = hashlib.sha256(value.encode(errors="replace")).hexdigest()[:8]
    return found


def _is_time(name: str, value: str) -> bool:
    if re.fullmatch(r"\d+([.,]\d+)?(e\+?\d+)?", value):
        if NAMES_A_PLACE.search(name):
            return False
        spreadsheet_days = 25569 + YEAR_2000 / 86400, 25569 + time.time() / 86400 + 365
        if _counts_seconds(value) or spreadsheet_days[0] < float(value.replace(",", ".")) < spreadsheet_days[1]:
            return True
    return bool(NAMES_A_TIME.search(name) or CALENDAR.search(value))


def _counts_seconds(value: str) -> bool:
    """Whether it may be the seconds, or down to nanoseconds, from 1970 to a day of this century."""
    if not re.fullmatch(r"\d+([.,]\d+)?(e\+?\d+)?", value):
        return False
    return any(YEAR_2000 < float(value.replace(",", ".")) / unit < time.time() + 1e8 for unit in (1, 1e3, 1e6, 1e9))


def comma_signs(columns: Sequence[Sequence[str]], delimiter: str | None) -> int:
    """How many of the conventions that go with a decimal comma the rows show. Semicolons are one."""
    cells = {cell for column in columns for cell in column[:8]}
    return (delimiter == ";") + sum(any(map(sign.fullmatch, cells)) for sign in COMMA_SIGNS)
