"""A query's cursor: whether it is an id, where its range is cut, and how far each interval has been read."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from hashlib import blake2b
from math import isfinite
from typing import Any, Self
from uuid import UUID

from nightmill.lib.core.errors import UserError
from nightmill.lib.ingest.settings import Source

CURSOR_TYPES: Mapping[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "str": str,
    "UUID": UUID,
}
NAMES_A_CHANGE = re.compile(r"version|revision|updat|chang|modif|edited|\b(rev|xmin|lsn|scn)\b")
NAMES_AN_ID = re.compile(r"\b(id|rowid|key|no|nr|num|number|seq|sequence|serial)$")
NAMES_A_TIME = re.compile(r"time|stamp|epoch|\b(date|day|at|ts)\b")
EPOCH_SECONDS = (946_684_800, 4_102_444_800)
"""The years 2000 to 2099."""
EPOCH_UNITS = (1, 10**3, 10**6, 10**9)
DATE_DIGITS = re.compile(r"20\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?")
ISO_MONTH = re.compile(r"\d{4}-\d\d")
SMALLEST_BLOCK = 100_000
BLOCK_DIGITS = 3


@dataclass(frozen=True)
class Bound:
    """A value of the cursor at which an interval starts."""

    text: str
    kind: str
    """The name of the value's Python type."""
    inclusive: bool

    @classmethod
    def of(cls, value: object, inclusive: bool) -> Self:
        kind = type(value).__name__
        if kind not in CURSOR_TYPES:
            raise UserError(f"its cursor holds a {kind}; choose a rising number or time")
        return cls(str(value), kind, inclusive)

    @property
    def value(self) -> Any:
        return CURSOR_TYPES[self.kind](self.text)


@dataclass(frozen=True)
class Interval:
    """A part of the cursor's range, which ends where the next one starts. Its rows are one export."""

    start: Bound | None = None
    """None for the first."""
    rows: int | None = None
    """As last counted. None for a gap, which has never had a row and so may still be divided."""
    grown_at: float | None = None
    """When it last gained rows, in seconds since 1970. None once it has been fetched well after that."""
    moved_in: tuple[str, ...] = ()
    """Digests of the rows that its export leaves out, because they were fetched while their cursor was null."""
    checksum: int = 0
    """Of its rows as last fetched, in any order."""
    fetched_at: float = 0

    @property
    def name(self) -> str:
        """It appears in messages, so it quotes the start of a block but never a row's value."""
        if self.start is None:
            return "from the start"
        if self.start.inclusive:
            return f"from {self.start.text}"
        return f"part {blake2b(self.start.text.encode(), digest_size=6).hexdigest()}"


@dataclass(frozen=True)
class Bookmark:
    intervals: list[Interval] = field(default_factory=list)
    """In order. Together they cover every value that the cursor can have."""
    is_id: bool | None = None
    """Whether a row keeps its cursor value when it changes. None until the cursor has shown a value."""
    nulls: list[str] = field(default_factory=list)
    """In `append` mode, digests of the rows whose cursor is null."""
    nulls_fetched: int = 0
    """In `append` mode, how many such rows there have been."""


def is_id(source: Source, highest: Sequence[Any]) -> bool:
    """An id stays with its row, whereas a time or a version rises when the row is touched.

    `highest` are the cursor's highest values. The lowest positive one is judged, as others may be wild or stand-ins.
    """
    assert source.cursor
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", source.cursor).lower()
    numbers = [value for value in highest if not isinstance(value, str)] or highest
    if not all(map(_is_whole, numbers)) or NAMES_A_CHANGE.search(words):
        return False
    if NAMES_AN_ID.search(words):
        return True
    if NAMES_A_TIME.search(words) or source.cursor.lower() in map(str.lower, filter(None, source.own_names("time"))):
        return False
    return not _looks_like_time(min((int(value) for value in numbers if value > 0), default=0))


def fetch_mode(source: Source, cursor_is_id: bool) -> str:
    """With an id no row is in two exports, so equal rows are real."""
    if "mode" in source.model_fields_set and source.mode in ("overlap", "append", "snapshot"):
        return source.mode
    return "append" if cursor_is_id else "overlap"


def block_start(value: Any) -> Any:
    """The start of the value's month, or of its run of numbers. None for a value that has neither.

    No interval spans two blocks. That keeps a wild value away from the rows that are still to come, and as blocks do
    not depend on the data, a fetch that is repeated cuts its rows into the same exports.
    """
    match value:
        case datetime():
            moment = value.astimezone(UTC) if value.tzinfo and date.min.year < value.year < date.max.year else value
            return moment.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        case date():
            return value.replace(day=1)
        case int() | float() | Decimal() if isfinite(value) and value >= 0:
            whole = int(value)
            return whole - whole % max(SMALLEST_BLOCK, 10 ** (len(str(whole)) - BLOCK_DIGITS))
        case str() if month := ISO_MONTH.match(value):
            return month[0]
        case "infinity":
            return value
    return None


def is_ahead(value: Any, now: float) -> bool:
    """Whether a time, in any of a cursor's forms, lies after the day of `now`."""
    if isinstance(value, int | float | Decimal):
        return isfinite(value) and any(now < float(value) / unit < now * 200 for unit in EPOCH_UNITS)
    text = str(value)
    return text == "infinity" or bool(ISO_MONTH.match(text) and text[:10] > f"{datetime.fromtimestamp(now, UTC):%F}")


def _is_whole(value: object) -> bool:
    return type(value) is int or (isinstance(value, Decimal) and value.is_finite() and value == int(value))


def _looks_like_time(number: int) -> bool:
    first, last = EPOCH_SECONDS
    epoch = any(first <= number // unit < last for unit in EPOCH_UNITS)
    return epoch or bool(DATE_DIGITS.fullmatch(str(number)))
