"""What a run of ingest did."""

from dataclasses import dataclass, field
from datetime import datetime

from nightmill.lib.ingest.waiting import Waiting

NO_NEW_ROWS = "no new rows"


@dataclass
class TableCounts:
    """For one table. A row that was read is new, an update, a repeat or rejected."""

    files: int = 0
    read: int = 0
    new: int = 0
    updated: int = 0
    rejected: int = 0
    removed: int = 0
    """Rows that a snapshot no longer had, or that were read again and came out differently."""
    usual: float | None = None
    """The new rows that the table's sources usually bring, once that is known."""
    first: datetime | None = None
    last: datetime | None = None

    @property
    def repeated(self) -> int:
        return max(self.read - self.new - self.updated - self.rejected, 0)

    def cover(self, first: datetime, last: datetime) -> None:
        self.first, self.last = min(first, self.first or first), max(last, self.last or last)


@dataclass
class Summary:
    tables: dict[str, TableCounts] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What calls for a look, each with the command or setting that deals with it."""
    refused: list[str] = field(default_factory=list)
    waiting: list[Waiting] = field(default_factory=list)
    transient: bool = False
    """Whether a refused source may answer in a moment."""
