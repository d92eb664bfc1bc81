"""Some rows of an export as text, read the way that ingest reads them."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from nightmill.lib.ingest.delimited import SETTLED_SECONDS
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.formats import open_sheet
from nightmill.lib.ingest.layout import DELIMITERS, split
from nightmill.lib.ingest.packing import with_members
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.sheet import Refusal, plain
from nightmill.lib.recognise.values import Values

ROWS = 500
MEMBERS = 12
NO_DELIMITER = "\x1e"


@dataclass(frozen=True)
class Sample:
    file: Path
    columns: dict[str, Values]
    delimiter: str | None
    headed: bool = True
    """Without a header line, the columns are `column_1` and so on."""


def take_sample(export: Export) -> Sample:
    """Raises a `Refusal` for a file that is unreadable or has no rows."""
    # The reader would pause to see whether a file that has just been saved still grows.
    export = replace(export, modified_ns=min(export.modified_ns, time.time_ns() - SETTLED_SECONDS * 10**9))
    members = with_members([export], Source(table="sample", path=export.name))
    first, *others = map(_sample_member, members[:: math.ceil(len(members) / MEMBERS)])
    if any(set(map(plain, other.columns)) != set(map(plain, first.columns)) for other in others):
        raise Refusal("it is a zip archive of files with different columns; unpack it first")
    return replace(first, columns=pool([first, *others]))


def _sample_member(export: Export) -> Sample:
    try:
        sample = _read(export)
    except Refusal:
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


def _read(export: Export, header: tuple[str, ...] | None = None, delimiter: str | None = None) -> Sample:
    """The first rows, and as many again spread over the first chunk, since exports are often sorted."""
    with open_sheet(export, Source(table="sample", path=export.name, header=header, delimiter=delimiter)) as sheet:
        chunk = next(filter(len, sheet.chunks), None)
    if chunk is None:
        raise Refusal("it has no rows")
    rows = chunk.take(np.union1d(np.arange(min(ROWS, len(chunk))), np.linspace(0, len(chunk) - 1, ROWS, dtype=int)))
    columns = {name: _as_text(rows[name]) for name in rows.column_names if not name.startswith("_")}
    return Sample(export.path, columns, sheet.delimiter, headed=header is None)


def _as_text(column: pa.ChunkedArray) -> Values:
    try:
        cells = column.cast(pa.string()).to_pylist()
    except pa.ArrowException:
        cells = column.to_pylist()
    return Values(["" if cell is None else str(cell).strip() for cell in cells])


def _without_header(export: Export) -> Sample | None:
    try:
        whole_lines = _read(export, ("line",), NO_DELIMITER)
        if whole_lines.delimiter != NO_DELIMITER:
            return None
        lines = whole_lines.columns["line"].cells[:40]
        shapes = Counter((mark, len(next(split([line], mark)))) for mark in DELIMITERS for line in lines)
        delimiter, width = max(shapes, key=lambda shape: (shape[1] > 1, shapes[shape], shape[0] == "::"))
        sample = _read(export, tuple(f"column_{place + 1}" for place in range(width)), delimiter)
    except (Refusal, KeyError):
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
