"""What the reader of every format returns.

The values of JSON and workbooks are written as text, so that a column may mix types and is typed as a CSV's is.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import Kind, list_text, schema_of

CHUNK_CELLS = 200_000
LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


@dataclass
class RawTable:
    chunks: Iterator[pa.Table]
    """The mapped columns and `_line`. Text formats add `_problem` for a row that could not be split, and `_raw`,
    which may be null for a line that is surely no header."""
    delimiter: str | None = None
    """None for a format that has types of its own."""
    waiting: list[int] = field(default_factory=list)
    """The lines left for a later run, known once the chunks are read."""
    header: Sequence[str] = ()
    places: dict[str, int] = field(default_factory=dict)
    """What `map_columns` gave for `header`."""
    first_rows: Sequence[Sequence[str]] = ()
    """For each column of `header`, its first values as text."""
    alike: dict[str, list[str | None]] = field(default_factory=dict)
    """The settings that apply to the format, each with other values that give the same chunks, once those are read."""

    def first_values(self, column: str) -> Sequence[str]:
        return self.first_rows[self.places[column]] if column in self.places and self.first_rows else ()


def text_bytes(text: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The values end to end, and where each starts and the last one ends."""
    text = text.fill_null("") if text.null_count else text
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def keeps_ascii(encoding: str | None) -> bool:
    letters = bytes(range(128))
    return letters.decode(encoding or "utf-8", "replace") == letters.decode()


def alike_encodings(encoding: str, *, is_ascii: bool) -> list[str | None]:
    """For `RawTable.alike`. "ascii" stands for every encoding that keeps it."""
    return ["ascii"] if is_ascii and keeps_ascii(encoding) else [codecs.lookup(encoding).name]


class Fraction(str):
    """The digits of a value that its file types as a number, so that its point is surely a decimal point."""


class BadValue(NamedTuple):
    """A value that rejects its row."""

    fault: str


class Record(NamedTuple):
    line: int
    raw: str
    values: Sequence[Any]
    """One for each column that is kept."""
    problem: str | None = None


def text_chunks(records: Iterable[Record], columns: Sequence[str], source: Source) -> Iterator[pa.Table]:
    kinds: Mapping[str, Kind] = schema_of(source.table).columns
    remaining = iter(records)
    while chunk := list(islice(remaining, CHUNK_CELLS // (len(columns) + 1))):
        lines, raws, rows, given = zip(*chunk, strict=True)
        problems, texts = list(given), {}
        for column, values in zip(columns, zip(*rows, strict=True), strict=True):
            kind = kinds.get(column)
            cells = [value if type(value) is str and value.isascii() else _text(value, kind) for value in values]
            for row, cell in enumerate(cells):
                if type(cell) is BadValue:
                    problems[row], cells[row] = problems[row] or f"{column} {cell.fault}", None
            texts[column] = pa.array(cells, pa.string())
        yield pa.table(texts | {"_line": lines, "_raw": raws, "_problem": pa.array(problems, pa.string())})


def _text(value: Any, kind: Kind | None) -> str | BadValue | None:
    """`kind` is None for a feature."""
    match value:
        case None | BadValue():
            return value
        case Fraction():
            return _number(value, kind)
        case str():
            return BadValue("has half of a character") if re.search("[\ud800-\udfff]", value) else value
        case bool():
            return "true" if value else "false"
        case list() if kind == "list" and all(isinstance(part, str | None) for part in value):
            return _text(list_text(value), kind)
        case list() | dict() if kind:
            return BadValue("is not a list of names" if kind == "list" else "is not a single value")
        case list() | dict():
            return _text(json.dumps(value, ensure_ascii=False), kind)
    return str(value)


def _number(digits: str, kind: Kind | None) -> str:
    """Keeps the decimal mark of the source's text from applying to a typed number: 1.234 is never 1234."""
    if kind == "number":
        whole, _, decimals = digits.partition(".")
        if decimals.isdigit():
            return f"{whole}{decimals}e-{len(decimals)}"
    if kind not in ("number", None):
        return digits
    return digits + "0" if LIKE_THOUSANDS.fullmatch(digits) else digits
