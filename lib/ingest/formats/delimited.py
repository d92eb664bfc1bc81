"""Reading delimited text as text, with the line that each row starts on."""

import csv
import io
import math
import re
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TextIO, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer import from_bytes
from pyarrow import csv as arrow_csv

from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.formats.column_names import map_columns
from nightmill.lib.ingest.formats.layout import FIRST_ROWS, STAND_IN, Layout, find_layout, quotes, split
from nightmill.lib.ingest.formats.raw_table import RawTable, alike_encodings, text_bytes
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import BadFile

ENCODINGS = ["utf_16", "cp1252"]
OTHER_SCRIPTS = ["cp1251", "gb2312", "shift_jis"]
"""A file that fits one of these better is in some other script. Which one, only the user can say."""
MAX_CHAOS = 0.35
"""The library's measure of garbled text, beyond which Windows-1252 is not believed."""
UNDECODED = re.compile("[\udc80-\udcff]")
CHUNK = 8 << 20
BLOCK = 2 << 20
LONGEST_LINE = 1_000_000
SETTLED_SECONDS = 2
ABANDONED_SECONDS = 600


def read_delimited(stream: io.BufferedIOBase, source: Source, growing: Export | None) -> RawTable:
    """`growing` is the file behind `stream`, where a writer may still be adding to it."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    # Once the user has named the encoding, a stray byte spoils only its own row.
    errors = "surrogateescape" if source.encoding else "strict"
    text = io.TextIOWrapper(cast(Any, stream), _encoding(stream, source.encoding), errors)
    head = list(islice(_lines(text), FIRST_ROWS))
    alike = {"encoding": alike_encodings(text.encoding, is_ascii="".join(head).isascii())}
    if not "".join(head).strip("\ufeff \t\n"):
        return RawTable(iter(()), alike=alike)
    head[0] = head[0].removeprefix("\ufeff")
    layout = find_layout(head, source)
    alike |= {"delimiter": [layout.delimiter], "header": []}
    header_line = head[layout.skip - 1].removesuffix("\n") if layout.skip else ""
    places, body = map_columns(layout.header, source), head[layout.skip :]
    first_rows = layout.columns_of(next(split([line], layout.delimiter)) for line in body)
    strays = not source.spec.partitioned
    reader = _Reader(text, layout, header_line, places, growing, strays, layout.skip + 1, [], alike)
    chunks = reader.chunks("".join(body))
    return RawTable(chunks, layout.delimiter, reader.waiting, layout.header, places, first_rows, alike)


def _encoding(stream: io.BufferedIOBase, named: str | None) -> str:
    """Valid UTF-8 is never anything else, however plausible it looks as that."""
    sample = stream.read(8 << 20) + stream.readline(LONGEST_LINE)
    stream.seek(0)
    with suppress(UnicodeDecodeError):
        return named if sample.decode().isascii() and named else "utf_8"
    # The padding completes the last character of a UTF-16 sample.
    fitting = from_bytes(sample + b" " * (len(sample) % 2), cp_isolation=ENCODINGS + OTHER_SCRIPTS, threshold=10)
    chaos = {encoding: fit.chaos for fit in fitting for encoding in fit.could_be_from_charset}
    best = min(ENCODINGS + OTHER_SCRIPTS, key=lambda encoding: chaos.get(encoding, math.inf))
    if not named and (best in OTHER_SCRIPTS or chaos.get(best, math.inf) > (MAX_CHAOS if best == "cp1252" else 10)):
        raise BadFile(
            "its encoding is not clear; if it is text, set `encoding`, such as utf-8, cp1252 for Western Europe, "
            "cp1251 for Cyrillic, cp932 for Japanese or gbk for Chinese"
        )
    return named or best


def _lines(text: TextIO) -> Iterator[str]:
    while line := text.readline(LONGEST_LINE + 1):
        if len(line) > LONGEST_LINE:
            raise BadFile(f"it has a line of more than {LONGEST_LINE:,} characters, which is the limit")
        yield line


@dataclass
class _Reader:
    text: TextIO
    layout: Layout
    header_line: str
    """Files that were joined end to end repeat it."""
    places: dict[str, int]
    growing: Export | None
    strays: bool
    """Whether a quote may be a stray one. Those of a fetched query are not."""
    line: int
    """The number of the next line."""
    waiting: list[int]
    alike: dict[str, list[str | None]]

    def chunks(self, start: str) -> Iterator[pa.Table]:
        while chunk := start + self.text.read(CHUNK) + next(_lines(self.text), ""):
            start = ""
            self._note_encoding(chunk)
            if not chunk.endswith("\n"):
                chunk = self._finish(chunk)
            if chunk:
                yield self._without_filler(self._split_regular(chunk) or self._split_irregular(chunk))
            if self.waiting:
                return

    def _note_encoding(self, text: str) -> None:
        if not text.isascii():
            self.alike["encoding"] = alike_encodings(self.text.encoding, is_ascii=False)

    def _without_filler(self, rows: pa.Table) -> pa.Table:
        """Leave out blank rows and repeated headers."""
        if rows["_raw"].null_count:
            return rows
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
            raise BadFile(
                f"it is truncated: it ends in line {number}, after {fields} of {len(self.layout.header)} fields"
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
        try:
            data = chunk.encode()
            fields = arrow_csv.read_csv(
                pa.BufferReader(data if quoted else chunk.replace(delimiter, STAND_IN).encode()),
                arrow_csv.ReadOptions(column_names=names, block_size=BLOCK, use_threads=len(data) > BLOCK),
                arrow_csv.ParseOptions(
                    delimiter=delimiter if quoted else STAND_IN,
                    quote_char=quoted and has_quotes and '"',
                    newlines_in_values=has_quotes,
                    ignore_empty_lines=False,
                ),
                arrow_csv.ConvertOptions(column_types=kept, include_columns=list(kept), check_utf8=False),
            )
        except (pa.ArrowInvalid, UnicodeEncodeError):
            return None
        if has_quotes and chunk.count("\n") != len(fields):
            return None
        if any(data.find(b"\n", at, at + LONGEST_LINE // 2) < 0 for at in range(0, len(data), LONGEST_LINE // 2)):
            return None
        space_before_quote = has_quotes and f'{delimiter} "' in chunk
        if space_before_quote and any(pc.any(pc.starts_with(column, ' "')).as_py() for column in fields.columns):
            return None
        lines = np.arange(self.line, self.line + len(fields))
        self.line += len(fields)
        columns = {column: fields[names[place]] for column, place in self.places.items()}
        raw = nothing = pa.nulls(len(fields), pa.string())
        if not any(self._rules_out_filler(fields[names[place]], place) for place in self.places.values()):
            raw = pc.split_pattern(pa.array([data], pa.binary()), b"\n").flatten().view(pa.string())[:-1]
        return pa.table(columns | {"_line": lines, "_raw": raw, "_problem": nothing})

    def _rules_out_filler(self, column: pa.ChunkedArray, place: int) -> bool:
        """Whole lines serve only to find blank rows and headers, which have no digit at the start of this field."""
        if self.layout.header[place][:1].isdigit() or not column[0].as_py()[:1].isdigit():
            return False
        return all(map(_start_with_digits, column.chunks))

    def _split_irregular(self, chunk: str) -> pa.Table:
        """Row by row. A quoted value may span lines, and run on beyond the chunk."""
        delimiter, width = self.layout.delimiter, len(self.layout.header)
        needed = max(place + 1 for place, name in enumerate(self.layout.header) if name.strip() or not place)
        end, rest = self.line + chunk.count("\n"), chain(_lines(io.StringIO(chunk)), _lines(self.text))
        again, record = deque[str](), list[str]()

        def next_lines() -> Iterator[str]:
            while line := again.popleft() if again else next(rest, ""):
                record.append(line)
                yield line

        rows, lines, raws, problems = [], [], [], []
        try:
            for fields in split(next_lines(), delimiter):
                problem, raw = None, "".join(record)
                if len(record) > 1 or (fields and fields[-1].endswith("\n")):
                    self._note_encoding(raw)
                    # A quote that is never closed would swallow the rows below it.
                    list(csv.reader(record, delimiter=delimiter, skipinitialspace=True, strict=True))
                    if self.strays and _are_rows(record, delimiter, range(needed, width + 1)):
                        again.extendleft(reversed(record[1:]))
                        problem, raw = "a quote that is not closed", record[0]
                        del record[1:]
                if not raw.isascii() and UNDECODED.search(raw):
                    problem = f"a byte that does not fit `encoding`, {self.text.encoding}"
                    raw = UNDECODED.sub("\ufffd", raw)
                if not problem and (len(fields) < needed or "".join(fields[width:]).strip()):
                    problem = f"{len(fields)} fields where {width} are expected"
                rows.append([""] * width if problem else fields + [""] * (width - len(fields)))
                problems.append(problem)
                lines.append(self.line)
                raws.append(raw.removesuffix("\n"))
                self.line += len(record)
                record.clear()
                if self.line >= end and not again:
                    break
        except csv.Error:
            raise BadFile(f"a quote opens in line {self.line} and is not closed, or the file is truncated") from None
        columns = {column: [row[place] for row in rows] for column, place in self.places.items()}
        return pa.table(columns | {"_line": lines, "_raw": raws, "_problem": pa.array(problems, pa.string())})


def _start_with_digits(text: pa.Array) -> bool:
    data, bounds = text_bytes(text)
    return bool(np.diff(bounds).all() and (data[bounds[:-1]] - ord("0") < 10).all())


def _are_rows(lines: Sequence[str], delimiter: str, widths: range) -> bool:
    """Whether the lines of a quoted value are rows of their own, which two stray quotes have joined."""
    opening = "".join(lines[0].rsplit('"', 1))
    below = [line.replace('"', "", line.count('"') % 2) for line in lines[1:] if line.strip()]
    first, *others = (next(split([line], delimiter)) for line in (opening, *below))

    def looks(field: str) -> tuple[bool, ...]:
        return field.isdigit(), any(map(str.isdigit, field)), " " in field.strip()

    def is_row(line: str, fields: list[str]) -> bool:
        prose = line.count(f"{delimiter} ") == len(fields) - 1 > 0 and f"{delimiter} " not in opening
        # So few delimiters can be chance, so then the line must also start as a row does.
        return len(fields) in widths and not prose and (len(fields) > 3 or looks(fields[0]) == looks(first[0]))

    return len(first) in widths and 2 * sum(map(is_row, below, others)) > len(others)
