"""An entry of `sources`."""

import re
from difflib import get_close_matches
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from nightmill.lib.config.section import Section
from nightmill.lib.ingest.tables import OWN_TABLES, shape_of

DateOrder = Literal["dmy", "mdy"]
DecimalMark = Literal[".", ","]


class Source(Section):
    table: str
    """The lake table that the files feed: `events`, `ratings`, `users`, `items`, or any name for measurements."""
    path: str = Field(min_length=1)
    """A file, folder or glob. A relative one starts at the config file."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The table's column names, each with the file's own. Columns that carry the table's names need no entry."""
    delimiter: str | None = Field(default=None, min_length=1)
    """What separates the fields. By default a comma, semicolon, tab, `|` or `::`, whichever fits the file."""
    header: tuple[str, ...] | None = Field(default=None, min_length=1)
    """The column names, for files without a header line."""
    encoding: str | None = None
    """The text encoding. By default UTF-8, UTF-16 or Windows-1252, whichever fits the file."""
    decimal: DecimalMark | None = None
    """The decimal mark. By default it is taken from each file's numbers."""
    date_order: DateOrder | None = None
    """Whether 01/02/2024 has the day first (`dmy`) or the month (`mdy`). By default it is taken from the dates."""
    mode: Literal["overlap", "append", "snapshot"] = "overlap"
    """`overlap` takes a row once however many files bring it, `append` is for files that never overlap, and with
    `snapshot` each file replaces the last."""

    @field_validator("table")
    @classmethod
    def _check_table(cls, table: str) -> str:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,99}", table):
            raise ValueError(f"'{table}' is no table name; start with a letter, then use letters, digits, _ and -")
        if table.lower() in OWN_TABLES:
            raise ValueError(f"nightmill writes the table '{table.lower()}' itself; choose another name")
        if shape_of(table.lower()) is not shape_of(table):
            raise ValueError(f"write '{table}' as '{table.lower()}'")
        return table

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter and set(delimiter) & set('"\r\n'):
            raise ValueError("a delimiter cannot hold a quote or a line break")
        return "\t" if delimiter in ("\\t", "tab") else delimiter

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"'{encoding}' is no known encoding; examples are utf-8, cp1250 and shift_jis") from None
        return encoding

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        shape = shape_of(self.table)
        for column in self.columns:
            if column not in shape.columns and not shape.features:
                near = get_close_matches(column.lower(), shape.columns, n=1)
                hint = f"did you mean '{near[0]}'?" if near else f"its columns are {', '.join(shape.columns)}"
                raise ValueError(f"columns: {self.table} has no column '{column}'; {hint}")
            if not column or column.startswith("_"):
                raise ValueError(f"columns: the name '{column}' must start with a letter or digit")
        return self
