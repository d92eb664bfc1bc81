"""Writing a database's rows as CSV files, with each value as an export would have it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import chain
from pathlib import Path
from types import NoneType
from typing import Any

import pyarrow as pa
from pyarrow import csv

from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import list_text, plain, schema_of

ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64()}


@dataclass
class CsvFiles:
    folder: Path
    header: Sequence[str]
    source: Source
    paths: dict[str, Path] = field(default_factory=dict)
    """By name, in the order in which they were started."""

    def write(self, name: str, rows: Sequence[Sequence[Any]]) -> bytes:
        """Start the file of this name, with its header, or add to it. Returns the rows' lines."""
        path = self.paths.setdefault(name, self.folder / f"{len(self.paths)}.csv")
        lines = _lines(list(map(self._cells, self.header, zip(*rows, strict=True)))) if rows else b""
        with path.open("ab") as stream:
            if not stream.tell():
                stream.write(_lines([pa.array([column]) for column in self.header]))
            stream.write(lines)
        return lines

    def discard(self, name: str) -> None:
        """For the file that was started last."""
        if name in self.paths:
            self.paths.pop(name).unlink()

    def _cells(self, name: str, values: Sequence[Any]) -> pa.Array:
        types, comma = set(map(type, values)) - {NoneType}, self.source.decimal == ","
        if types in ({str}, {int}) or (types == {float} and not comma):
            with suppress(OverflowError):
                return pa.array(values, ARROW_TYPES[next(iter(types))], from_pandas=True)
        if types <= {datetime, date}:
            texts = [value and str(value) for value in values]
        elif types == {Decimal} and not comma:
            texts = [None if value is None or value.is_nan() else format(value, "f") for value in values]
        elif list in types and self._holds_names(name):
            texts = [_names(value) if type(value) is list else _text(value, comma) for value in values]
        else:
            texts = [_text(value, comma) for value in values]
        return pa.array(texts, pa.string())

    def _holds_names(self, name: str) -> bool:
        lists = (column for column, kind in schema_of(self.source.table).columns.items() if kind == "list")
        return any(own and plain(own) == plain(name) for column in lists for own in self.source.own_names(column))


def _lines(columns: list[pa.Array]) -> bytes:
    """Without quotes if no value needs them, since that is faster to read."""
    table = pa.table(columns, names=list(map(str, range(len(columns)))))

    def written(quoting: str) -> bytes:
        sink = pa.BufferOutputStream()
        csv.write_csv(table, sink, csv.WriteOptions(include_header=False, quoting_style=quoting))
        return bytes(sink.getvalue())

    try:
        return written("none")
    except pa.ArrowInvalid:
        return written("needed")


def _text(value: Any, comma: bool = False) -> str | None:
    """`comma` keeps a source's decimal comma from reading a typed 1.234 as 1234."""
    if type(value) is Decimal or type(value) is float:
        if value != value:
            return None
        digits = (format(value, "f") if type(value) is Decimal else str(value)).removesuffix(".0")
        return digits.replace(".", ",") if comma else digits
    match value:
        case None:
            return None
        case bool():
            return "true" if value else "false"
        case timedelta():
            return _text(value.total_seconds(), comma)
        case bytes() | bytearray() | memoryview():
            return value.hex()
        case list() | tuple() | dict():
            return json.dumps(_as_json(value), ensure_ascii=False)
    return str(value)


def _as_json(value: Any) -> Any:
    match value:
        case dict():
            return {key: _as_json(part) for key, part in value.items()}
        case list() | tuple():
            return list(map(_as_json, value))
        case timedelta():
            return value.total_seconds()
        case float() | Decimal():
            exact = Decimal(value)
            return None if not exact.is_finite() else int(exact) if exact == int(exact) else float(value)
        case int():
            return value
    return _text(value)


def _names(parts: list[Any]) -> str:
    """Nested lists are flattened."""
    while any(type(part) is list for part in parts):
        parts = list(chain.from_iterable(part if type(part) is list else [part] for part in parts))
    return list_text(map(_text, parts))
