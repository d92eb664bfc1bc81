"""Reading delimited text as text, with the line that each row starts on."""

import csv
import io
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TextIO, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes
from pyarrow import csv as arrow_csv

from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.layout import STAND_IN, Layout, find_layout, quotes, split
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.sheet import Refusal, Sheet, map_columns

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""In order of preference: short UTF-8 can look more plausible as Windows-1252, which it never is."""
CHUNK = 8 << 20
LONGEST_LINE = 1_000_000
HEAD_LINES = 40
SETTLED_SECONDS = 2
ABANDONED_SECONDS = 600


def read_delimited(stream: io.BufferedIOBase, source: Source, growing: Export | None) -> Sheet:
    """`growing` is the file behind `stream`, where a writer may still be adding to it."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    text = io.TextIOWrapper(cast(Any, stream), source.encoding or _encoding(stream))
    head = list(islice(_lines(text), HEAD_LINES))
    if not "".join(head).strip("\ufeff \t\n"):
        return Sheet(iter(()))
    head[0] = head[0].removeprefix("\ufeff")
    layout = find_layout(head, source)
    header_line = head[layout.skip - 1].removesuffix("\n") if layout.skip else ""
    reader = _Reader(text, layout, header_line, map_columns(layout.header, source), growing, layout.skip + 1, [])
    return Sheet(reader.chunks("".join(head[layout.skip :])), layout.delimiter, reader.waiting)


def _encoding(stream: io.BufferedIOBase) -> str:
    sample = stream.read(8 << 20) + stream.readline(LONGEST_LINE)
    stream.seek(0)
    # The padding completes the last line break of a UTF-16 sample.
    fitting = from_bytes(sample + b"\0" * (len(sample) % 2), cp_isolation=ENCODINGS, threshold=10)
    if not fitting:
        raise Refusal("it is not text in UTF-8, UTF-16 or Windows-1252; set `encoding` if it is text")
    return min((match.encoding for match in fitting), key=ENCODINGS.index)


def _lines(text: TextIO) -> Iterator[str]:
    while line := text.readline(LONGEST_LINE + 1):
        if len(line) > LONGEST_LINE:
            raise Refusal(f"it has a line of more than {LONGEST_LINE:,} characters, which is the limit")
        yield line


@dataclass
class _Reader:
    text: TextIO
    layout: Layout
    header_line: str
    """Files that were joined end to end repeat it."""
    places: dict[str, int]
    growing: Export | None
    line: int
    """The number of the next line."""
    waiting: list[int]

    def chunks(self, start: str) -> Iterator[pa.Table]:
        while chunk := start + self.text.read(CHUNK) + next(_lines(self.text), ""):
            start = ""
            if not chunk.endswith("\n"):
                chunk = self._finish(chunk)
            if chunk:
                yield self._without_filler(self._split_regular(chunk) or self._split_irregular(chunk))
            if self.waiting:
                return

    def _without_filler(self, rows: pa.Table) -> pa.Table:
        """Leave out blank rows and repeated headers."""
        content = pc.utf8_ltrim(rows["_raw"], self.layout.delimiter + ' \t"')
        filler = pc.or_(pc.equal(content, ""), pc.equal(rows["_raw"], self.header_line))
        return rows.filter(pc.invert(filler)) if pc.any(filler).as_py() else rows

    def _finish(self, chunk: str) -> str:
        """A last line without a line break is either complete, still being written, or cut off."""
        whole, newline, last = chunk.rpartition("\n")
        fields = len(next(split([last], self.layout.delimiter)))
        closes_quote = last.count('"') % 2 and whole.count('"') % 2
        short = fields < len(self.layout.header) and bool(last.strip()) and not closes_quote
        number = self.line + chunk.count("\n")
        if self.growing:
            age = time.time() - self.growing.modified_ns / 1e9
            time.sleep(min(max(SETTLED_SECONDS - age, 0), SETTLED_SECONDS))
            if self.growing.path.stat().st_size != self.growing.size or (short and age < ABANDONED_SECONDS):
                self.waiting.append(number)
                return whole + newline
        if short:
            raise Refusal(
                f"it is truncated: it ends in line {number} ({last[:60]!r}), "
                f"after {fields} of {len(self.layout.header)} fields"
            )
        return chunk + "\n"

    def _split_regular(self, chunk: str) -> pa.Table | None:
        """The fast way, for a chunk in which every line is one row with the right number of fields."""
        delimiter, quoted = self.layout.delimiter, quotes(self.layout.delimiter)
        has_quotes = '"' in chunk
        if quoted and chunk.count('"', chunk.rfind("\n", 0, -1) + 1) % 2:
            return None
        names = [str(place) for place in range(len(self.layout.header))]
        kept = {names[place]: pa.string() for place in self.places.values()}
        data = chunk.encode()
        try:
            fields = arrow_csv.read_csv(
                pa.BufferReader(data if quoted else chunk.replace(delimiter, STAND_IN).encode()),
                arrow_csv.ReadOptions(column_names=names, block_size=CHUNK // 4 + 1),
                arrow_csv.ParseOptions(
                    delimiter=delimiter if quoted else STAND_IN,
                    quote_char=quoted and has_quotes and '"',
                    newlines_in_values=has_quotes,
                    ignore_empty_lines=False,
                ),
                arrow_csv.ConvertOptions(column_types=kept, include_columns=list(kept), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        raw = pc.split_pattern(pa.array([data], pa.binary()), b"\n").flatten().view(pa.string())[:-1]
        if len(raw) != len(fields) or pc.max(pc.binary_length(raw)).as_py() > LONGEST_LINE:
            return None
        if (
            has_quotes
            and f'{delimiter} "' in chunk
            and any(pc.any(pc.starts_with(column, ' "')).as_py() for column in fields.columns)
        ):
            return None
        lines = np.arange(self.line, self.line + len(raw))
        self.line += len(raw)
        columns = {column: fields[names[place]] for column, place in self.places.items()}
        return pa.table(columns | {"_line": lines, "_raw": raw, "_problem": pa.nulls(len(raw), pa.string())})

    def _split_irregular(self, chunk: str) -> pa.Table:
        """Row by row. A quoted value may span lines, and run on beyond the chunk."""
        delimiter, width = self.layout.delimiter, len(self.layout.header)
        needed = max(place + 1 for place, name in enumerate(self.layout.header) if name.strip() or not place)
        end = self.line + chunk.count("\n")
        record: list[str] = []

        def feed() -> Iterator[str]:
            for line in chain(_lines(io.StringIO(chunk)), _lines(self.text)):
                record.append(line)
                yield line

        rows, lines, raws, problems = [], [], [], []
        try:
            for fields in split(feed(), delimiter):
                if len(record) > 1 or (fields and fields[-1].endswith("\n")):
                    # A quote that is never closed would swallow the rows below it.
                    list(csv.reader(record, delimiter=delimiter, skipinitialspace=True, strict=True))
                fits = len(fields) >= needed and not "".join(fields[width:]).strip()
                rows.append(fields + [""] * (width - len(fields)) if fits else [""] * width)
                problems.append(None if fits else f"{len(fields)} fields where {width} are expected")
                lines.append(self.line)
                raws.append("".join(record).removesuffix("\n"))
                self.line += len(record)
                record.clear()
                if self.line >= end:
                    break
        except csv.Error:
            raise Refusal(f"a quote opens in line {self.line} and is not closed, or the file is truncated") from None
        columns = {column: [row[place] for row in rows] for column, place in self.places.items()}
        return pa.table(columns | {"_line": lines, "_raw": raws, "_problem": pa.array(problems, pa.string())})
