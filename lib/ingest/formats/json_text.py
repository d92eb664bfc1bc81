"""Parsing JSON text one record at a time. Numbers keep the digits that were written."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, TextIO

from nightmill.lib.ingest.formats.raw_table import Fraction
from nightmill.lib.ingest.tables import BadFile

LONGEST_RECORD = 1_000_000
DECODER = json.JSONDecoder(
    parse_int=str, parse_float=Fraction, parse_constant=lambda name: None if name == "NaN" else name, strict=False
)
GAP = re.compile(r"[\s,\ufeff]*")

Parsed = tuple[int, str, Any]
"""The line, the text, and its value or the error from parsing it."""


def rewound(text: TextIO) -> TextIO:
    text.seek(0)
    if text.read(1) != "\ufeff":
        text.seek(0)
    return text


def parse_lines(text: TextIO) -> Iterator[Parsed]:
    for number in count(1):
        if not (line := text.readline(LONGEST_RECORD + 1)):
            return
        if len(line) > LONGEST_RECORD:
            raise BadFile(
                f"line {number} has more than {LONGEST_RECORD:,} characters, which is the limit for a row; "
                "if the line holds an array of rows, it is truncated or damaged"
            )
        if content := line.strip().lstrip("\ufeff"):
            try:
                yield number, line, DECODER.decode(content.removesuffix(","))
            except (json.JSONDecodeError, RecursionError) as error:
                yield number, line, ValueError(getattr(error, "msg", "nested too deeply"))


def parse_document(text: TextIO) -> Iterator[Parsed]:
    """For arrays, and for objects that are spread over lines."""
    scanner = Scanner(text)
    return numbered(scanner.value() for _ in scanner.outermost())


def numbered(records: Iterator[Parsed]) -> Iterator[Parsed]:
    """Records that share a line are numbered onwards from it, since the line also gives their order."""
    number = 0
    for line, raw, value in records:
        number = max(number + 1, line)
        yield number, raw, value


@dataclass
class Scanner:
    """A place in a stream of JSON. Its iterators stop before each value, which the caller must then read."""

    text: TextIO
    buffer: str = ""
    at: int = 0
    line: int = 1

    def peek(self) -> str:
        """The next sign other than a space or a comma, or "" at the end."""
        while True:
            if len(self.buffer) - self.at < LONGEST_RECORD and (more := self.text.read(2 * LONGEST_RECORD)):
                self.buffer, self.at = self.buffer[self.at :] + more, 0
            if not (gap := GAP.match(self.buffer, self.at)) or gap.end() == self.at:
                return self.buffer[self.at : self.at + 1]
            self.line += gap[0].count("\n")
            self.at = gap.end()

    def value(self) -> Parsed:
        line, start = self.line, self.at
        try:
            value, self.at = DECODER.raw_decode(self.buffer, start)
        except (json.JSONDecodeError, RecursionError) as error:
            raise BadFile(
                f"it is truncated or damaged: the record that starts in line {line} is "
                f"not valid JSON ({getattr(error, 'msg', 'nested too deeply')}), or longer than the limit of "
                f"{LONGEST_RECORD:,} characters"
            ) from None
        raw = self.buffer[start : self.at]
        self.line += raw.count("\n")
        return line, raw, value

    def outermost(self) -> Iterator[None]:
        """The file's values, with the elements of an array in its place."""
        while sign := self.peek():
            yield from self.elements() if sign == "[" else [None]

    def elements(self) -> Iterator[None]:
        return self._until("]", "array")

    def keys(self) -> Iterator[str]:
        for _ in self._until("}", "object"):
            line, _, key = self.value()
            if self.peek() != ":" or not isinstance(key, str):
                raise BadFile(f"it is truncated or damaged: line {line} is not valid JSON")
            self.at += 1
            self.peek()
            yield key

    def _until(self, end: str, kind: str) -> Iterator[None]:
        self.at += 1
        while (sign := self.peek()) != end:
            if not sign:
                raise BadFile(f"it is truncated: its JSON {kind} is still open at the end, in line {self.line}")
            yield
        self.at += 1
