"""What a file's first rows show of all its columns, those that the table leaves out too."""

import hashlib
import re
import time
from collections.abc import Sequence

from nightmill.lib.ingest.missing import read_id
from nightmill.lib.ingest.sheet import Sheet, plain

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
YEAR_2000 = 946_684_800
COMMA_SIGNS = (
    re.compile(r"\d\d?\. ?\d\d?\. ?(\d\d){1,2}([ T,]+\d\d?:\d\d.*)?"),
    re.compile(r"-?€\s?-?\d[\d.]*|-?\d[\d.]*\s?([$€£¥]|EUR|zł|Kč|kr\.?)"),
)
"""Dates with dots, and money as it is written where the decimal mark is a comma."""


def kinds(sheet: Sheet) -> str:
    """A letter for each column: n for numbers, t for times, x for other text, and - for nothing."""
    return "".join(_kind([cell for cell in cells[:8] if cell] or [*filter(None, cells)]) for cells in sheet.first_rows)


def clock_parts(sheet: Sheet) -> int:
    """A time that is a number, other than the eight digits of a date, has all three."""
    times = sheet.first_rows[sheet.places["time"]] if "time" in sheet.places and sheet.first_rows else ()
    parts = (
        3
        if len(text) > 8 and NUMBER.fullmatch(text) and text.count(".") < 2
        else min(text.count(":") + (":" in text), 3)
        for text in times
    )
    return max(parts, default=3)


def _kind(filled: Sequence[str]) -> str:
    if not (filled := [cell for cell in filled if read_id(cell) not in ("", "NA")]):
        return "-"
    if CALENDAR.search(filled[0]) or _counts_seconds(filled[0]):
        return "t"
    return "n" if 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in filled) > len(filled) else "x"


def constants(sheet: Sheet) -> dict[str, str]:
    """A digest for each left-out column whose rows all have one value, unless that is a time."""
    found, kept = {}, set(sheet.places.values())
    for place, cells in enumerate(sheet.first_rows):
        if place not in kept and (name := plain(sheet.header[place])):
            value, *others = {read_id(cell).casefold() if read_id(cell) else "" for cell in set(cells)}
            if value and not others and not _is_time(name, value):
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
    """How many of the habits that go with a decimal comma the rows show. Semicolons are one."""
    cells = {cell for column in columns for cell in column[:8]}
    return (delimiter == ";") + sum(any(map(sign.fullmatch, cells)) for sign in COMMA_SIGNS)
