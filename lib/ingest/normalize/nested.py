"""Lists within the rows of a query's input. They are stored as JSON, and the ledger has the types of their fields."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nightmill.lib.ingest.formats.column_names import names_an_id
from nightmill.lib.ingest.tables import NO_TEXT, PADDING, plain, read_id
from nightmill.lib.ingest.usage import Usage

TYPES = {
    "DOUBLE": re.compile(r"[-+]?(0|[1-9]\d{0,15})(\.\d*)?([eE][-+]?\d+)?"),
    "TIMESTAMPTZ": re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?(Z|[-+]\d\d(:?\d\d)?| UTC)?)?)?"),
    "BOOLEAN": re.compile(r"(?i)true|false"),
}
DECIMAL_COMMA = re.compile(r"-?\d+,\d\d?")
TEXT, EMPTY = "VARCHAR", "NULL"

Structure = Any
"""As DuckDB's `json_transform` takes it: a type's name, a list of one structure, or a structure for each field."""


def merged(one: Structure, other: Structure) -> Structure:
    if one == other or EMPTY in (one, other):
        return other if one == EMPTY else one
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: merged(one.get(key, EMPTY), other.get(key, EMPTY)) for key in one | other}
    return [merged(one[0], other[0])] if isinstance(one, list) and isinstance(other, list) else TEXT


@dataclass
class NestedColumns:
    """For one file."""

    usage: Usage
    structures: dict[str, Structure] = field(default_factory=dict)

    def __post_init__(self) -> None:
        fields = set(self.usage.fields)
        self._keeps = cache(lambda key: self.usage.keeps_all or plain(key) in fields)
        self._is_id = cache(partial(names_an_id, ids=self.usage.ids))

    def cleaned(self, chunks: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Their lists lose the fields that the query does not use."""
        for chunk in chunks:
            columns = dict(zip(chunk.column_names, chunk.columns, strict=True))
            for name, column in columns.items():
                if not name.startswith("_") and (lists := _lists_in(column)) is not None:
                    columns[name] = pa.array([self._as_json(name, value) for value in lists], pa.string())
            yield pa.table(columns)

    def _as_json(self, column: str, value: Any) -> str | None:
        cleaned, structure = self._cleaned(value, "")
        self.structures[column] = merged(self.structures.get(column, [EMPTY]), structure)
        return None if cleaned is None else json.dumps(cleaned, ensure_ascii=False, separators=(",", ":"))

    def _cleaned(self, value: Any, key: str) -> tuple[Any, Structure]:
        if isinstance(value, dict):
            parts = {name: self._cleaned(part, name) for name, part in sorted(value.items()) if self._keeps(name)}
            values = {name: part for name, (part, _) in parts.items() if part is not None}
            return values, {name: structure for name, (_, structure) in parts.items()} or EMPTY
        if isinstance(value, list):
            elements, structure = [], EMPTY
            for element, own in (self._cleaned(part, key) for part in value):
                elements.append(element)
                structure = merged(structure, own)
            return elements, [structure]
        text = "" if value is None else read_id(str(value)) if self._is_id(key) else str(value).strip(PADDING)
        if not text or text in NO_TEXT:
            return None, EMPTY
        text = text.replace(",", ".") if DECIMAL_COMMA.fullmatch(text) and not self._is_id(key) else text
        kinds = (kind for kind, pattern in TYPES.items() if pattern.fullmatch(text))
        return text, TEXT if self._is_id(key) else next(kinds, TEXT)


def _lists_in(column: pa.ChunkedArray) -> list[Any] | None:
    """Its values, if they are lists or the JSON of lists."""
    if hasattr(column.type, "value_field"):
        return list(column.to_pylist())
    if column.type != pa.string() or not pc.any(pc.starts_with(column, "[")).as_py():
        return None
    try:
        values = [json.loads(text or "null", parse_int=str, parse_float=str) for text in column.to_pylist()]
    except (ValueError, RecursionError):
        return None
    return values if all(isinstance(value, list | None) for value in values) else None
