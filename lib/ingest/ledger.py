"""The record of the files that a table was given. It lies in the table's folder.

The ledger and the table change together or not at all. A new ledger is first saved inside the old one, as `pending`,
and counts from the moment that the table has the Delta commit with its number.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from nightmill.lib.core import sql
from nightmill.lib.core.secrets import public_name
from nightmill.lib.ingest.exports import save_times
from nightmill.lib.ingest.freshness import Freshness
from nightmill.lib.ingest.settings import DateOrder, DecimalMark, Mode, Source
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.lake_writer import integers, last_commit

FILE = "_ledger.json"
RESULT = "result of query "
"""With its number, the source of the files that hold the result of a query over files."""
READ_SETTINGS = {"columns", "header", "sheet", "date_order", "decimal", "encoding"}
Precision = Literal["microsecond", "second", "minute", "day"]
STEPS: dict[Precision, timedelta] = {
    "microsecond": timedelta(microseconds=1),
    "second": timedelta(seconds=1),
    "minute": timedelta(minutes=1),
    "day": timedelta(days=1),
}
Span = tuple[datetime, datetime]


@dataclass
class Dialect:
    """How a file was written, as its reader found. It holds no value of any row."""

    date_order: DateOrder | None = None
    """The order that its dates were read in, if they needed one."""
    decimal: DecimalMark | None = None
    """The mark that its own numbers show."""
    comma_signs: int | None = None
    """How many of the conventions that go with a decimal comma it has."""
    clock_parts: int = 3
    """How many of hour, minute and second its first times are written with."""
    units: dict[str, str] = field(default_factory=dict)
    """By feature, the unit that its numbers were read in."""
    constants: dict[str, str] = field(default_factory=dict)
    """A digest of the value of each left-out column, such as `store`, that has a single value which is not a time."""
    header: tuple[str, ...] = ()
    """The plain names of all its columns."""
    kinds: str = ""
    """What each of them holds, as `formats.dialect` writes it."""
    views: bool = False
    """Whether its name, or the `type` of its first rows, says that it lists views."""
    mapping: str | None = None
    """A digest of which column became which. None for a file of which too little is known."""
    needs: dict[str, list[str | None]] = field(default_factory=dict)
    """For each setting that matters to the file, the values that read it as it was read. None is the default."""
    nested: dict[str, Any] = field(default_factory=dict)
    """For each column of a query's input that holds lists, the types of their fields."""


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
    fingerprint: str
    """A digest of the settings that it was read with. Empty where no change of settings concerns it."""
    changed_ns: int = 0
    saved_ns: int = 0
    """Its place in the order of recency. Files that were saved in one go share it."""
    mode: Mode = "auto"
    partition: bool = False
    """Whether it is a partition of a query's result. Partitions need no evidence to overlap."""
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
class ReadSettings:
    """The settings that decide what a source's files say."""

    values: dict[str, Any]
    timezone: str

    @classmethod
    def of(cls, source: Source, timezone: str) -> Self:
        return cls(
            source.model_dump(mode="json", include={*READ_SETTINGS, "delimiter", "query", "cursor", "usage"}), timezone
        )


class Ledger(BaseModel):
    format: int = 2
    counter: int = 0
    """The last number that a file or a commit got. None is used twice."""
    files: list[IngestedFile] = Field(default_factory=list)
    """In their order of arrival."""
    timezone: str = "UTC"
    read_settings: dict[str, ReadSettings] = Field(default_factory=dict)
    bookmarks: dict[str, str] = Field(default_factory=dict)
    freshness: dict[str, Freshness] = Field(default_factory=dict)
    merged: bool = True
    """False until the rows of an earlier format have been merged by today's rules."""
    pending: "Ledger | None" = None

    @classmethod
    def load(cls, lake: Lake, table: str) -> "Ledger":
        if (text := lake.folder(table).read(FILE)) is None:
            return cls()
        stored = json.loads(text)
        ledger = cls.model_validate(stored if stored["format"] > 1 else _from_format_1(stored, lake, table))
        pending, ledger.pending = ledger.pending, None
        return pending if pending and last_commit(lake, table) == pending.counter else ledger

    def save(self, lake: Lake, table: str) -> None:
        lake.folder(table).write(FILE, self.model_dump_json(exclude={"pending"} if self.pending is None else None))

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


def files_since(lake: Lake, table: str, version: int) -> list[str]:
    """The names of the files that were ingested after a version of the table, the newest first."""
    with sql.connect() as db:
        [(last,)] = db.sql(f"select coalesce(max(_delivery), 0) from ({lake.rows(db, table, version)})").fetchall()
    files = [file for file in Ledger.load(lake, table).files if file.number > last]
    if computed := [file.modified_ns for file in files if is_result(file)]:
        inputs = [Ledger.load(lake, name).files for name in lake.versions(inputs=True) if name.startswith(f"{table}.")]
        before = max((file.modified_ns for file in Ledger.load(lake, table).files if file.number <= last), default=0)
        files += [file for own in inputs for file in own if before < file.changed_ns < max(computed)]
    return list(dict.fromkeys(file.name for file in reversed(files) if not file.retracted and not is_result(file)))


def is_result(file: IngestedFile) -> bool:
    return file.source.startswith(RESULT)


def numbers(files: Iterable[IngestedFile]) -> set[int]:
    return {file.number for file in files}


def in_files(files: Iterable[IngestedFile]) -> str:
    """The SQL condition that a row came from one of the files."""
    return f"_delivery in {integers(numbers(files))}"


def rows_by_file(db: sql.Connection, rows: str) -> Counter[int]:
    """`rows` is a table, or a query in brackets."""
    return Counter(dict(db.execute(f"select _delivery, count(*) from {rows} group by all").fetchall()))


def _from_format_1(old: dict[str, Any], lake: Lake, table: str) -> dict[str, Any]:
    """The table's next merge saves the result. Bookmarks are left behind, since every source is read again."""
    saved = save_times([one["modified_ns"] for one in old["deliveries"]])
    # Format 1 kept rows that were read under earlier settings, and said so. Only a later change stops a source.
    fingerprints = {one["source"]: one["reading"] for one in old["deliveries"]}
    files, last_saved = [], dict[str, int]()
    for one in old["deliveries"]:
        source, partition = one["source"], one["source"].startswith("query ")
        by_id = old["bookmarks"].get(source, {}).get("kind") == "int"
        last_saved[one["name"]] = max(saved[one["modified_ns"]], last_saved.get(one["name"], 0))
        new = {
            "source": public_name(source),
            "name": one["name"].replace(source, public_name(source), 1),
            "fingerprint": "" if partition else one["reading"] if one["retracted"] else fingerprints[source],
            "saved_ns": last_saved[one["name"]],
            "mode": "snapshot" if one["snapshot"] else "append" if by_id else "overlap" if partition else "auto",
            "partition": partition,
            "dialect": old["habits"].get(source, {}),
            # A snapshot that a kill cut short has not replaced the one before.
            "columns": one["columns"] if one["taken"] or not one["snapshot"] else [],
            "unfinished": not one["taken"],
            "outdated": True,
        }
        files.append(one | new)
    # Format 1 numbered some rows after the table's versions, and new rows must not meet those.
    counter = max([(lake.version(table) or 0) + 2, *(one["number"] for one in files)])
    freshness = {public_name(source): runs for source, runs in old["pulses"].items()}
    return {"counter": counter, "files": files, "freshness": freshness, "merged": False}
