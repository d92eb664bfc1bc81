"""How far a URL or a query has been read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from hashlib import blake2b
from typing import Any, Self
from uuid import UUID

from nightmill.lib.core.errors import UserError

CURSOR_TYPES: Mapping[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "str": str,
    "UUID": UUID,
}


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
    """Digests of the rows that its export leaves out, because they were delivered while their cursor was null."""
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
    value: str | None = None
    """A URL's ETag."""
    intervals: list[Interval] = field(default_factory=list)
    """In order. Together they cover every value that the cursor can have."""
    is_id: bool | None = None
    """Whether a row keeps its cursor value when it changes. None until the cursor has shown a value."""
    nulls: list[str] = field(default_factory=list)
    """In `append` mode, digests of the rows whose cursor is null."""
    nulls_delivered: int = 0
    """In `append` mode, how many such rows there have been."""
