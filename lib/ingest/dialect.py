"""How one file was written, as its reader found. The ledger keeps it, so it holds no value of any row."""

from dataclasses import dataclass, field

from nightmill.lib.ingest.settings import DateOrder, DecimalMark, Source


@dataclass
class Dialect:
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    constants: dict[str, str] = field(default_factory=dict)
    """A digest of the value of each left-out column, such as `store`, that has a single value which is not a time."""

    def holds_under(self, source: Source, timezone: str) -> bool:
        """Whether these settings would read the file just as it was read. False where that is not known."""
        return False
