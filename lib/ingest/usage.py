"""What a query uses of one of its inputs. That decides how the input's files are read."""

from collections.abc import Sequence

from pydantic import BaseModel

from nightmill.lib.core import sql
from nightmill.lib.ingest.tables import plain

KEY, PLACE, USER = "input_key", "export_id", "user_id"
"""Columns that an input's table may have beside its files' own: what identifies a row, where the newest file has it,
and whose it is. `export_id` is a name that the comparison of overlapping rows ignores."""
LINK = "_link"
"""While a file is read, the value of `Usage.link`."""
OWN = "own."
"""Goes before the name of a file's column that the input's table has another use for."""


class RowKey(BaseModel, frozen=True):
    """Which row of an earlier file a row replaces. Without `ids`, the rules for overlaps apply."""

    ids: list[str] = []
    """SQL. A row in which all of them are null goes by all its values."""
    detail: list[str] = []
    """SQL."""
    signed: list[str] = []
    """Columns whose sign counts too."""
    to_minutes: bool = False
    """Whether times count without their seconds, which a spreadsheet may have cut off."""
    unique: bool = False
    """Whether a file's last row for a key wins. Otherwise its nth replaces the nth."""
    guessed: bool = False
    """Whether only the first rows of a file showed that the key does not repeat."""
    reads: list[str] = []
    """Columns that only the key may need."""


class Usage(BaseModel, frozen=True):
    """Columns go by their plain names."""

    spellings: list[tuple[str, ...]] = []
    """The columns as the query writes them. `customer.id` has two parts."""
    excluded: list[str] = []
    """As in `* exclude (email)`."""
    keeps_all: bool = False
    fields: list[str] = []
    """The fields to keep in nested lists."""
    ids: list[str] = []
    """Columns and fields that are text even if they are digits."""
    time: str | None = None
    key: RowKey = RowKey()
    ordered: bool = False
    """Whether the query reads `_line`."""
    user: str | None = None
    """SQL for whom a row belongs to."""
    link: str | None = None
    """SQL for what the rows that are joined to it have as their `user`."""

    @property
    def names(self) -> set[str]:
        return {plain(".".join(parts)) for parts in self.spellings}

    @property
    def reading(self) -> str:
        """What it changes in a file's rows, other than the choice of columns and fields."""
        return self.model_dump_json(exclude={"spellings", "excluded", "keeps_all", "fields"})

    def keeps(self, column: str) -> bool:
        parts = plain(column).split(".")
        paths = {".".join(parts[: place + 1]) for place in range(len(parts))}
        return bool(paths & self.names) or (self.keeps_all and paths.isdisjoint(map(plain, self.excluded)))

    def stored_name(self, column: str) -> str:
        if plain(column) == self.time:
            return "time"
        return OWN + column if plain(column) in ("time", KEY, PLACE, USER) else column

    def file_name(self, stored: str) -> str | None:
        """The reverse of `stored_name`, and None for a column that no file has."""
        if stored in (KEY, PLACE, USER) or stored.startswith("_"):
            return None
        return self.time if stored == "time" else stored.removeprefix(OWN)

    def by_plain_name(self, columns: Sequence[str]) -> str:
        """A select list over the stored `columns`, with each that the query names under its plain name."""
        own = {plain(name): sql.name(column) for column in columns if (name := self.file_name(column))}
        return (
            ", ".join(f"{own.get(name, 'null')} as {sql.name(name)}" for name in sorted({*own, *self.names})) or "null"
        )


def link_id(table: str, columns: Sequence[str]) -> str:
    """SQL for a stand-in for the user, in rows that belong to one through a join on these columns to `table`."""
    return " || ' ' || ".join([sql.literal(table), *(f"{sql.name(column)}::varchar" for column in columns)])
