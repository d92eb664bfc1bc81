"""The record of the files that a table was given. It lies in the table's folder.

The ledger and the table change together or not at all. A new ledger is first saved inside the old one, as `pending`,
and counts from the moment that the table has the Delta commit with its number.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from nightmill.lib.ingest.bookmark import Bookmark
from nightmill.lib.ingest.dialect import Dialect
from nightmill.lib.ingest.migration import from_format_1
from nightmill.lib.ingest.pulse import Pulse
from nightmill.lib.ingest.settings import Mode, Source
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.lake_writer import last_commit

FILE = "_ledger.json"
READING = {"columns", "header", "sheet", "date_order", "decimal", "encoding"}

Precision = Literal["microsecond", "second", "minute", "day"]
STEPS: dict[Precision, timedelta] = {
    "microsecond": timedelta(microseconds=1),
    "second": timedelta(seconds=1),
    "minute": timedelta(minutes=1),
    "day": timedelta(days=1),
}
Span = tuple[datetime, datetime]


@dataclass
class IngestedFile:
    """One version of one file, as it was read once."""

    number: int
    """The rows that it brought or changed last carry it in the table's `_delivery` column."""
    origin: int
    """Shared by all versions and copies of the file."""
    source: str
    name: str
    digest: str
    size: int
    modified_ns: int
    reading: str
    """A fingerprint of the settings that it was read with. Empty where no change of settings concerns it."""
    changed_ns: int = 0
    saved_ns: int = 0
    """Its place in the order of recency. Files that were saved in one go share it."""
    mode: Mode = "auto"
    queried: bool = False
    """Whether it is the result of a query, whose parts need no evidence to overlap."""
    columns: tuple[str, ...] = ()
    span: Span | None = None
    """Its first and last time, if all of its rows have one."""
    precision: Precision = "microsecond"
    rows: int = 0
    """Those that were not rejected."""
    dialect: Dialect = field(default_factory=Dialect)
    log: int = 0
    """Shared by files that were found to overlap, and so are exports of one log."""
    unfinished: bool = False
    outdated: bool = False
    """Whether an earlier format's readers read it."""
    retracted: bool = False

    @property
    def stamp(self) -> tuple[int, int, int]:
        return self.size, self.modified_ns, self.changed_ns

    @property
    def modified(self) -> datetime:
        return datetime.fromtimestamp(self.modified_ns / 1e9, UTC)

    @property
    def step(self) -> timedelta:
        """How long a time of the file lasts. Fractions of a second are often cut or rounded."""
        return max(STEPS[self.precision], STEPS["second"])

    @property
    def period(self) -> Span | None:
        """The time that it may cover, without its end. A date stands for a whole day."""
        return self.span and (self.span[0], self.span[1] + self.step)


@dataclass
class Reading:
    """The settings that decide what a source's files say."""

    settings: dict[str, Any]
    timezone: str

    @classmethod
    def of(cls, source: Source, timezone: str) -> Self:
        return cls(source.model_dump(mode="json", include={*READING, "delimiter", "query", "cursor"}), timezone)


class Ledger(BaseModel):
    format: int = 2
    counter: int = 0
    """The last number that a file or a commit got. None is used twice."""
    files: list[IngestedFile] = Field(default_factory=list)
    """In their order of arrival."""
    timezone: str = "UTC"
    readings: dict[str, Reading] = Field(default_factory=dict)
    bookmarks: dict[str, Bookmark] = Field(default_factory=dict)
    pulses: dict[str, Pulse] = Field(default_factory=dict)
    merged: bool = True
    """False until the rows of an earlier format have been merged by today's rules."""
    pending: "Ledger | None" = None

    @classmethod
    def load(cls, lake: Lake, table: str) -> "Ledger":
        if (text := lake.folder(table).read(FILE)) is None:
            return cls()
        stored = json.loads(text)
        ledger = cls.model_validate(stored if stored["format"] > 1 else from_format_1(stored, lake.version(table) or 0))
        pending, ledger.pending = ledger.pending, None
        return pending if pending and last_commit(lake, table) == pending.counter else ledger

    def save(self, lake: Lake, table: str) -> None:
        lake.folder(table).write(FILE, self.model_dump_json(exclude={"pending"} if self.pending is None else None))

    @property
    def labels(self) -> set[str]:
        """Of the sources that the table has files of."""
        return {one.source for one in self.files}

    def next_number(self) -> int:
        self.counter += 1
        return self.counter

    @contextmanager
    def replacing(self, old: "Ledger", lake: Lake, table: str) -> Iterator[int]:
        """Yields the number for the block's one commit to the table, if it makes any."""
        number = self.next_number()
        old.model_copy(update={"counter": number, "pending": self}).save(lake, table)
        yield number
        self.save(lake, table)
