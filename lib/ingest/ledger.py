"""The record of the files that a table was given. It lies in the table's folder.

A delivery is entered before its rows are written and marked as taken afterwards. If a run dies in between, the next
one reads the file again and finds its rows already there, so the ledger never claims a row that the table lacks.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from nightmill.lib.ingest.bookmark import Bookmark
from nightmill.lib.ingest.pulse import Pulse
from nightmill.lib.ingest.settings import DateOrder, DecimalMark
from nightmill.lib.store.folder import Folder

FILE = "_ledger.json"


@dataclass
class Delivery:
    """One version of one file."""

    number: int
    """What its rows carry in the table's `_delivery` column."""
    origin: int
    """The first delivery of the same file, under any name or in any version."""
    source: str
    name: str
    digest: str
    size: int
    modified_ns: int
    reading: str
    """A fingerprint of the settings that it was read with."""
    columns: tuple[str, ...] = ()
    span: tuple[datetime, datetime] | None = None
    """Its first and last time, if all of its rows have one."""
    rows: int = 0
    """Those that were not rejected."""
    snapshot: bool = False
    taken: bool = False
    retracted: bool = False

    @property
    def modified(self) -> datetime:
        return datetime.fromtimestamp(self.modified_ns / 1e9, UTC)


@dataclass
class Habits:
    """What a source's files have shown about how they are written."""

    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None


class Ledger(BaseModel):
    format: int = 1
    deliveries: list[Delivery] = Field(default_factory=list)
    habits: dict[str, Habits] = Field(default_factory=dict)
    bookmarks: dict[str, Bookmark] = Field(default_factory=dict)
    pulses: dict[str, Pulse] = Field(default_factory=dict)
    retracting: list[int] = Field(default_factory=list)
    """Retracted deliveries whose rows may still be in the table."""

    @classmethod
    def load(cls, table: Folder) -> "Ledger":
        text = table.read(FILE)
        return cls() if text is None else cls.model_validate_json(text)

    def save(self, table: Folder) -> None:
        table.write(FILE, self.model_dump_json())

    def apart_from(self, sources: Collection[str]) -> set[int]:
        """The deliveries that none of `sources` made."""
        return {delivery.number for delivery in self.deliveries if delivery.source not in sources}
