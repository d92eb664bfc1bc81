"""An entry of `sources`, and the spec of the kind of source that it names."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from nightmill.lib.core.plugins import ExtensibleSection, Spec, specs_in
from nightmill.lib.core.secrets import HIDDEN, VARIABLE, expand, holds_secret, public_name
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.tables import schema_of, why_not_kept
from nightmill.lib.ingest.usage import Usage

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]
Mode = Literal["auto", "overlap", "append", "snapshot"]

BUILT_IN = "nightmill.lib.ingest.extract"
SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)://", re.IGNORECASE)
QUERY_SCHEME = "<query>"
"""Stands for the scheme of a source that has `url` and `query` in place of `path`."""


@dataclass(frozen=True)
class Fetched:
    """What a `fetch` returns in place of a bare bookmark, to name its files or say how they are written."""

    source: "Source"
    """With the settings that its files are to be read by."""
    exports: list[Export]
    bookmark: str | None = None


@dataclass(frozen=True)
class RowSourceSpec(Spec):
    schemes: tuple[str, ...]
    """How its `path` starts, before `://`."""
    fetch: Callable[["Source", str | None, Path], str | Fetched | None] | str
    """Given the source, the last bookmark and an empty folder, it writes exports there and returns the next bookmark.
    That is saved once all of them are in the lake. It may be given as `module:function`."""
    local: bool = False
    """Whether `fetch` only lists files, and is given the config's folder. An idle night can afford to call it."""
    partitioned: bool = False
    """Whether its files are well-formed partitions of one query result, which can be fetched again as a whole."""


class Source(ExtensibleSection):
    table: str
    """The lake table that the files feed: `events`, `ratings`, `users`, `items`, or any name for measurements."""
    path: str | None = Field(default=None, min_length=1)
    """A file, folder, glob, http(s) URL, or a URL that a plug-in reads. A relative path starts at the config file. In a
    URL, `${NAME}` stands for an environment variable."""
    headers: dict[str, str] = Field(default_factory=dict)
    """HTTP headers for a URL, such as `Authorization: Bearer ${TOKEN}`. With any, redirects are not followed."""
    url: str | None = Field(default=None, min_length=1)
    """In place of `path`, a database as a SQLAlchemy URL, such as `${SHOP_DATABASE_URL}`."""
    query: str | None = Field(default=None, min_length=1)
    """The SELECT to run on `url`. Without one it is [DuckDB's SQL over the files](queries.md): over `files` by their
    names, or over `path` as `rows`."""
    files: dict[str, str | dict[str, Any]] = Field(default_factory=dict)
    """In place of `path`, the inputs of `query`: for each name a path, or the settings of a source."""
    key: tuple[str, ...] = ()
    """For an input of a query, the columns that identify a row. By default they follow from the query."""
    cursor: str | None = Field(default=None, min_length=1)
    """A rising column of `query`, such as an id or a time of change. Each run then fetches only the parts of its
    range that have gained rows."""
    timeout: float | None = Field(default=None, gt=0, le=86_400)
    """The seconds to wait for a server. By default 60 for a URL; for a database, 30 for a login or a lock, and 1,800
    for the next rows. A fetch that keeps getting rows may take any time."""
    columns: dict[str, str | tuple[str | None, ...] | None] = Field(default_factory=dict)
    """The table's column names, each with the file's own. Columns that carry the table's names need no entry. A list
    gives alternatives, where `null` means that a file may lack the column. `null` alone leaves the column out.
    `events` also keeps [further columns](payments.md#further-columns) that are named here."""
    delimiter: str | None = Field(default=None, min_length=1)
    """What separates the fields. By default a comma, semicolon, tab, `|` or `::`, whichever fits the file."""
    header: tuple[str, ...] | None = Field(default=None, min_length=1)
    """The column names, for files without a header line."""
    encoding: str | None = None
    """The text encoding. By default UTF-8, UTF-16 or Windows-1252, whichever fits the file. If it is set, a line
    of delimited text that does not fit it is a bad row."""
    sheet: str | None = None
    """The sheet of a workbook, the table or view of a SQLite file, or the key of an array in a JSON object. By default
    the one that has the table's columns."""
    decimal: DecimalMark | None = None
    """The decimal mark of numbers such as 1.200, which can be read either way. By default the files show it."""
    date_order: DateOrder | None = None
    """Whether 01/02/24 has the day first (`dmy`), the month (`mdy`) or the year (`ymd`). By default it is taken from
    the dates."""
    mode: Mode = "auto"
    """`auto` tells from the rows which files overlap. `overlap` says that any may, `append` that none does, and with
    `snapshot` the newest file replaces all others."""
    unconfirmed: str | None = None
    """A guess of `init` that needs a look. Nothing is ingested while a source has this line."""

    @property
    def label(self) -> str:
        """What names the source in the ledger and in messages. It holds no secret."""
        if self.path:
            return public_name(self.path) + (f" ({self.sheet})" if self.sheet and self.spec.local else "")
        return f"query {hashlib.sha256(f'{self.url} {self.query} {self.cursor}'.encode()).hexdigest()[:8]}"

    @property
    def recorded(self) -> dict[str, Any]:
        """The settings as MLflow and the manifest get them."""
        public: dict[str, Any] = {
            "path": self.path and public_name(self.path),
            "url": self.url and public_name(self.url),
            "headers": dict.fromkeys(self.headers, HIDDEN),
        }
        public |= {"files": {name: one.recorded for name, one in self.inputs.items()}} if self.files else {}
        return self.model_copy(update=public).model_dump(mode="json", exclude_none=True)

    @property
    def inputs(self) -> "dict[str, Input]":
        """By name, the files that `query` runs on. Empty for a source without such a query."""
        if self.url or not self.query:
            return {}
        shared, inputs = self.model_dump(exclude_unset=True, exclude={"query", "files", "unconfirmed"}), {}
        for name, own in (self.files or {"rows": {}}).items():
            settings = shared | ({"path": own} if isinstance(own, str) else own) | {"table": f"{self.table}.{name}"}
            try:
                inputs[name] = Input.model_validate(settings, context={"specs": self._specs})
            except ValidationError as error:
                fault, place = error.errors()[0], f"files.{name}: " if self.files else ""
                cause = ": ".join([*map(str, fault["loc"][:1]), fault["msg"].removeprefix("Value error, ")])
                raise ValueError(place + cause) from None
        return inputs

    @property
    def spec(self) -> RowSourceSpec:
        path, scheme = self.path or "", "" if self.path else QUERY_SCHEME
        if variable := VARIABLE.match(path):
            # If the variable is unset or holds no URL, the download says so.
            path, scheme = os.environ.get(variable[1], "") + path[variable.end() :], "https"
        scheme = found[1].lower() if (found := SCHEME.match(path)) else scheme
        specs = [*specs_in([import_module(BUILT_IN)], RowSourceSpec), *self.plugin_specs(RowSourceSpec)]
        known = {scheme.lower(): spec for spec in specs for scheme in spec.schemes}
        if scheme not in known:
            urls = ", ".join(filter(SCHEME.match, (f"{scheme}://" for scheme in known)))
            raise ValueError(f"no source reads {scheme}:// paths; give a file or one of {urls}, or add to `plugins`")
        return known[scheme]

    def address(self) -> str:
        """`path` or `url` with its variables filled in. It may hold a secret."""
        return expand(self.path or self.url or "")

    def header_values(self) -> dict[str, str]:
        """`headers` with their variables filled in."""
        return {name: expand(value) for name, value in self.headers.items()}

    def with_settings(self, settings: dict[str, Any]) -> Self:
        return self.model_validate(self.model_dump(exclude_unset=True) | settings, context={"specs": self._specs})

    def own_names(self, column: str) -> tuple[str | None, ...]:
        """What the files may call a column of the table. None among them means that they may lack it."""
        own = self.columns.get(column, column)
        return own if isinstance(own, tuple) else (own,)

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if sum(map(bool, (self.path, self.url, self.files))) != 1 or not (self.path or self.query):
            raise ValueError(
                "give either `path`, for files or a URL, `files` and `query`, for several kinds of file, or `url` and "
                "`query`, for a database"
            )
        if self.cursor and (self.url is None or self.mode == "snapshot"):
            raise ValueError("`cursor` goes with a database's `query`, and not with `mode: snapshot`")
        if self.files and (self.columns or self.key):
            raise ValueError("`columns` and `key` belong to one of `files`, as in `orders: {path: ..., key: [id]}`")
        if any(one.inputs for one in self.inputs.values()):
            raise ValueError("one of `files` has a `query` of its own; write it as a `with` of the source's query")
        if self.key and not (self.inputs or isinstance(self, Input)):
            raise ValueError("`key` is for the input of a `query`; without one, name an `event_id` or a `row_id`")
        if not self.spec.local and holds_secret(self.url or self.path or ""):
            raise ValueError("it holds a password; put that in an environment variable, and write ${NAME}")
        return self

    @field_validator("table")
    @classmethod
    def _check_table(cls, table: str) -> str:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,99}", table):
            raise ValueError(f"'{table}' is no table name; start with a letter, then use letters, digits, _ and -")
        if schema_of(table.lower()) is not schema_of(table):
            raise ValueError(f"write '{table}' as '{table.lower()}'")
        return table

    @field_validator("files")
    @classmethod
    def _check_names(cls, files: dict[str, Any]) -> dict[str, Any]:
        for name in files:
            if (
                not re.fullmatch(r"[A-Za-z]\w{0,99}", name, re.ASCII)
                or [*map(str.lower, files)].count(name.lower()) > 1
            ):
                raise ValueError(f"'{name}' cannot name an input; use letters, digits and _, and each name once")
        return files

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

    @field_validator("columns", mode="before")
    @classmethod
    def _read_nulls(cls, columns: object) -> object:
        """The config's lists arrive as text, their `null` too."""
        if not isinstance(columns, dict):
            return columns
        lists = {column: own for column, own in columns.items() if isinstance(own, list)}
        return columns | {key: [None if name in ("null", "~") else name for name in own] for key, own in lists.items()}

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        schema = schema_of(self.table)
        for column in () if self.inputs else self.columns:
            if column not in schema.columns and (cause := why_not_kept(self.table, column)):
                raise ValueError(f"columns: {cause}")
            if not column or column.startswith("_"):
                raise ValueError(f"columns: the name '{column}' must start with a letter or digit")
            if not self.own_names(column):
                raise ValueError(f"columns: the list for {column} is empty; give the files' names for it, or null")
            if column in schema.required and None in self.own_names(column):
                raise ValueError(f"columns: every file of {self.table} needs {column}, so it cannot be null")
        return self


class Input(Source):
    """The files behind one name of a query. They are ingested into a table of their own, such as `events.orders`."""

    usage: Usage = Usage()
    watched: bool = False
    """Whether it is expected to grow regularly."""

    @field_validator("table")
    @classmethod
    def _check_table(cls, table: str) -> str:
        return table
