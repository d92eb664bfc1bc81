"""Some rows of an export as text, read the way that ingest reads them, and what their values look like."""

import json
import math
import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.formats.delimited import SETTLED_SECONDS
from nightmill.lib.ingest.formats.layout import DELIMITERS, split
from nightmill.lib.ingest.formats.opening import open_export
from nightmill.lib.ingest.formats.packing import with_members
from nightmill.lib.ingest.normalize.numbers import BLANKS, CURRENCY, SPACE, UNITS, WITH_COMMA, WITH_POINT
from nightmill.lib.ingest.normalize.times import WRITTEN
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import NO_ID, BadFile, plain, read_id

MOST = 0.8
"""The share of values that decides, so that a few bad rows do not."""
NUMBER = f"^[-−(]?({CURRENCY})?({WITH_POINT}|{WITH_COMMA})({CURRENCY}|{SPACE}({UNITS}))?[-)]?$"
CALENDAR = (
    r"(?i)\d{4}[-/.]\d\d?[-/.]\d|\b\d\d?[-/.] ?\d\d?[-/.] ?\d\d|\b((jan|febr?)(uary)?|mar(ch)?|apr(il)?|may|june?|july?"
    r"|aug(ust)?|(sept?|nov|dec)(ember)?|oct(ober)?)\b"
)
"""Tells a date from other text in three parts, such as `rack-1-6`."""
YEAR_1990 = 631_152_000
ROWS = 500
MEMBERS = 12
NO_DELIMITER = "\x1e"


@dataclass(frozen=True)
class Values:
    cells: list[str]

    @cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell and cell.lower() not in BLANKS]

    @cached_property
    def distinct(self) -> int:
        return len(set(self.filled))

    @cached_property
    def ids(self) -> set[str]:
        return set(map(read_id, set(self.filled))) - {""}

    @cached_property
    def coverage(self) -> float:
        """The share of rows that have a value."""
        return sum(cell not in NO_ID for cell in self.filled) / max(len(self.cells), 1)

    @cached_property
    def numbers(self) -> np.ndarray:
        """Good enough to compare columns by: the last point or comma is the decimal mark. NaN for other cells."""
        digits = (re.sub(r"[^\d.,]|[.,](?=.*[.,])", "", cell).replace(",", ".").strip(".") for cell in self.cells)
        signs = [-1 if re.search(r"[-−(]", cell) else 1 for cell in self.cells]
        return np.array([sign * float(text or "nan") for sign, text in zip(signs, digits, strict=True)])

    def share(self, pattern: str) -> float:
        return pc.mean(pc.match_substring_regex(pa.array(self.filled, pa.string()), pattern)).as_py() or 0.0

    @cached_property
    def numeric(self) -> bool:
        return self.share(NUMBER) >= MOST

    @cached_property
    def identifying(self) -> bool:
        """Whether the values could be ids, which are neither fractions nor dates."""
        return not self.dated and not (self.numeric and self.share(r"[.,]\d*[1-9]") > 1 - MOST)

    @property
    def coded(self) -> bool:
        """Whether every value is one word with a digit, such as `B00X4`."""
        return self.share(r"^\S*\d\S*$") == 1

    @property
    def binary(self) -> bool:
        return self.share(r"(?i)^([01]([.,]0)?|true|false|t|f|yes|no|y|n|ja|nein|wahr|falsch|oui|non)$") >= 0.99

    @cached_property
    def dated(self) -> bool:
        return not self.numeric and min(self.share(WRITTEN), self.share(CALENDAR)) >= MOST

    @property
    def since_1970(self) -> bool:
        """Whether the values could be seconds to nanoseconds since 1970."""
        latest = time.time() + 365 * 86400
        return any(self.between(YEAR_1990 * unit, latest * unit) for unit in (1, 1e3, 1e6, 1e9))

    @property
    def counts_days(self) -> bool:
        """Whether the values could be spreadsheet days, or dates such as 20240301."""
        return self.between(20_000, 80_000) or self.share(r"^(19|20)\d\d[01]\d[0-3]\d(\d{6})?$") >= MOST

    def between(self, low: float, high: float) -> bool:
        numbers = [cell.replace(",", ".") for cell in self.filled if re.fullmatch(r"-?\d+([.,]\d+)?(e\+?\d+)?", cell)]
        return sum(low <= float(number) <= high for number in numbers) >= MOST * len(self.filled) > 0


@dataclass(frozen=True)
class Sample:
    file: Path
    columns: dict[str, Values]
    delimiter: str | None
    headed: bool = True
    """Without a header line, the columns are `column_1` and so on."""
    sheet: str | None = None


def take_sample(export: Export, sheet: str | None = None) -> Sample:
    """Raises a `BadFile` for a file that is unreadable or has no rows."""
    members = _members(export)
    first, *others = (_sample_member(member, sheet) for member in members[:: math.ceil(len(members) / MEMBERS)])
    if any(set(map(plain, other.columns)) != set(map(plain, first.columns)) for other in others):
        raise BadFile("it is a zip archive of files with different columns; unpack it first")
    return replace(first, columns=pool([first, *others]))


def whole_column(export: Export, sample: Sample, name: str) -> Iterator[pa.ChunkedArray]:
    """In chunks. `sample` is of a file with the same layout."""
    header, delimiter = (None, None) if sample.headed else (tuple(sample.columns), sample.delimiter)
    source = Source(table="sample", path=export.name, sheet=sample.sheet, header=header, delimiter=delimiter)
    for member in _members(export):
        with open_export(member, source) as raw:
            for chunk in raw.chunks:
                yield from (chunk[own] for own in chunk.column_names if plain(own) == plain(name))


def _members(export: Export) -> Sequence[Export]:
    # The reader would pause to see whether a file that has just been saved still grows.
    export = replace(export, modified_ns=min(export.modified_ns, time.time_ns() - SETTLED_SECONDS * 10**9))
    return with_members([export], Source(table="sample", path=export.name))


def _sample_member(export: Export, sheet: str | None) -> Sample:
    if sheet:
        return _read(export, sheet=sheet)
    try:
        sample = _read(export)
    except BadFile:
        if bare := _without_header(export):
            return bare
        raise
    names = list(sample.columns)
    doubtful = sample.delimiter and ("::" in "".join(names) or _is_a_row(names, list(sample.columns.values())))
    return (_without_header(export) if doubtful else None) or sample


def pool(samples: Sequence[Sample]) -> dict[str, Values]:
    """The rows of files that have the same columns, under the first one's names."""
    spelled = [{plain(name): values for name, values in sample.columns.items()} for sample in samples]
    return {name: Values([cell for one in spelled for cell in one[plain(name)].cells]) for name in samples[0].columns}


def _read(
    export: Export, header: tuple[str, ...] | None = None, delimiter: str | None = None, sheet: str | None = None
) -> Sample:
    """The first rows, and as many again spread over the first chunk, since exports are often sorted."""
    source = Source(table="sample", path=export.name, header=header, delimiter=delimiter, sheet=sheet)
    with open_export(export, source) as raw:
        chunk = next(filter(len, raw.chunks), None)
    if chunk is None:
        raise BadFile("it has no rows")
    rows = chunk.take(np.union1d(np.arange(min(ROWS, len(chunk))), np.linspace(0, len(chunk) - 1, ROWS, dtype=int)))
    columns = {name: as_text(rows[name]) for name in rows.column_names if not name.startswith("_")}
    return Sample(export.path, columns, raw.delimiter, headed=header is None, sheet=sheet)


def as_text(column: pa.ChunkedArray) -> Values:
    try:
        cells = column.cast(pa.string()).to_pylist()
    except pa.ArrowException:
        cells = column.to_pylist()
    return Values(list(map(cell_text, cells)))


def cell_text(cell: Any) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, default=str)
    return "" if cell is None else str(cell).strip()


def _without_header(export: Export) -> Sample | None:
    try:
        whole_lines = _read(export, ("line",), NO_DELIMITER)
        if whole_lines.delimiter != NO_DELIMITER:
            return None
        lines = whole_lines.columns["line"].cells[:40]
        shapes = Counter((mark, len(next(split([line], mark)))) for mark in DELIMITERS for line in lines)
        delimiter, width = max(shapes, key=lambda shape: (shape[1] > 1, shapes[shape], shape[0] == "::"))
        sample = _read(export, tuple(f"column_{place + 1}" for place in range(width)), delimiter)
    except (BadFile, KeyError):
        return None
    cells = [values.cells for values in sample.columns.values()]
    return sample if _is_a_row([one[0] for one in cells], [Values(one[1:] or one) for one in cells]) else None


def _is_a_row(first: Sequence[str], columns: Sequence[Values]) -> bool:
    """A first line is data if it has numbers, dates and codes wherever the lines below it have them."""
    alike = [
        getattr(Values([cell]), kind)
        for cell, values in zip(first, columns, strict=True)
        for kind in ("numeric", "dated", "coded")
        if Values([cell]).filled and getattr(values, kind)
    ]
    counted = list(first) == [str(place) for place in range(len(first))]
    return bool(alike) and all(alike) and not counted
