"""The input tables: their columns, what identifies a row, and how names and missing values are written."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Literal

from nightmill.lib.core.errors import UserError
from nightmill.lib.core.ids import plain_id
from nightmill.lib.core.settings import suggestion

Kind = Literal["id", "text", "number", "time", "flag", "label", "list"]
PADDING = " \t\r\n\0\u00a0\u202f\u3000\u200b\ufeff"
NO_TEXT = ("NULL", "null", "(null)", "(NULL)", "[NULL]", "<null>", r"\N", "NaN", "nan", "NaT", "<NA>", "<nil>", "#N/A")
"""Empty in any column."""
NO_ID = (*NO_TEXT, "Null", "NAN", "None", "none", "NONE", "nil", "undefined", "N/A", "n/a", "-", "?")
"""Empty as an id or a country. `None` may well be a title, or the name of a discount."""


class BadFile(UserError):
    """A file cannot be ingested. The message gives the cause, and whoever catches it adds the file's name."""


@dataclass(frozen=True)
class TableSchema:
    columns: Mapping[str, Kind]
    required: tuple[str, ...]
    """Columns that every file must have."""
    filled: tuple[str, ...]
    """Columns that no row may leave empty, if its file has them."""
    key: tuple[str, ...]
    keyed: str
    """The SQL condition under which a row is identified by `key`. Other rows are told apart by their values."""
    features: bool
    """Whether a file's other columns are kept unasked."""

    @property
    def numbered(self) -> bool:
        """Whether the key is a number that an export gives its rows. Another export may use it for other rows."""
        return self is not INPUT and not set(self.key) <= set(self.required)

    @property
    def has_readings(self) -> bool:
        """Whether rows without a key are compared as measurements are: by their time, their text and their numbers."""
        return self.features and self.has_loose_rows

    def has_key(self, columns: Collection[str]) -> bool:
        """Whether a file with these columns may have rows that `key` identifies."""
        return set(self.key) <= set(columns) and not (self is RATINGS and "time" in columns)

    @property
    def has_loose_rows(self) -> bool:
        """Whether the table may have rows that only their values identify."""
        return self.keyed != "true"


EVENTS = TableSchema(
    columns={
        "user_id": "id",
        "item_id": "id",
        "time": "time",
        "type": "text",
        "quantity": "number",
        "price": "number",
        "amount": "number",
        "order_id": "id",
        "country": "text",
        "event_id": "id",
        "label": "label",
    },
    required=("user_id", "item_id", "time"),
    filled=("item_id", "time"),
    key=("event_id",),
    keyed="event_id is not null",
    features=False,
)
MISTAKEN = ("kind", "units", "qty", "unit_price", "total", "revenue", "order")
"""No names for further columns of `events`: each is surely meant to be one of its own."""
MONEY = ("quantity", "price", "amount")
"""The columns of `events` that say what a line is worth."""
RATINGS = TableSchema(
    columns={"user_id": "id", "item_id": "id", "rating": "number", "time": "time"},
    required=("user_id", "item_id", "rating"),
    filled=("user_id", "item_id", "rating"),
    key=("user_id", "item_id"),
    keyed="time is null",
    features=False,
)


def _one_row_per(key: str, **others: Kind) -> TableSchema:
    return TableSchema({key: "id", **others}, required=(key,), filled=(key,), key=(key,), keyed="true", features=True)


USERS = _one_row_per("user_id", country="text")
ITEMS = _one_row_per("item_id", title="text", categories="list", available="flag")
MEASUREMENTS = TableSchema(
    columns={"time": "time", "row_id": "id", "label": "label"},
    required=(),
    filled=("time",),
    key=("row_id",),
    keyed="row_id is not null",
    features=True,
)
INPUT = TableSchema(
    columns={"time": "time", "input_key": "id"},
    required=(),
    filled=(),
    key=("input_key",),
    keyed="input_key is not null",
    features=True,
)
"""Of a query's input, whose table is named like `events.orders`."""
LINE = "_line"
LINE_BITS = 32
"""A row's number has its line in so many lower bits, and the number of its file above them."""

SQL_TYPES: Mapping[Kind, str] = {
    "id": "VARCHAR",
    "text": "VARCHAR",
    "number": "DOUBLE",
    "time": "TIMESTAMPTZ",
    "flag": "BOOLEAN",
    "label": "INTEGER",
    "list": "VARCHAR[]",
}


def schema_of(table: str) -> TableSchema:
    if "." in table:
        return INPUT
    return {"events": EVENTS, "ratings": RATINGS, "users": USERS, "items": ITEMS}.get(table, MEASUREMENTS)


def why_not_kept(table: str, name: str) -> str | None:
    """For a column that the config names, and that is none of the table's own. `events` keeps all but misspellings."""
    schema = schema_of(table)
    alike = [own for own in schema.columns if abs(len(own) - len(name)) <= 1]
    mistaken = plain(name) in MISTAKEN or get_close_matches(plain(name), alike, cutoff=0.8)
    if not schema.features and (schema is not EVENTS or mistaken):
        return f"{table} has no column '{name}'; {suggestion(name, schema.columns)}"
    return None


@lru_cache(4096)
def plain(name: str) -> str:
    """A column's name without the differences that do not count: `User ID` is `user_id`."""
    return "_".join(name.casefold().replace("_", " ").replace("-", " ").split())


def read_id(text: str) -> str:
    """An id as ingest reads it, and "" for a missing one."""
    text = text.strip(PADDING)
    return "" if text in NO_ID else plain_id(text)


def list_text(names: Iterable[str | None]) -> str:
    """A list as DuckDB reads it, which knows none of JSON's escapes for control characters."""
    return "[" + ",".join('"' + re.sub(r'(["\\])', r"\\\1", name) + '"' for name in names if name) + "]"
