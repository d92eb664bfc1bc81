"""Reading JSON Lines, and streaming the objects of a JSON array. Numbers keep the digits that were written."""

import io
import json
import re
import time
from collections import Counter
from collections.abc import Iterator
from itertools import count, islice
from typing import IO, Any, TextIO

from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.formats.column_names import MAX_COLUMNS, hidden_name, known_names, map_columns, usual_names
from nightmill.lib.ingest.formats.delimited import ABANDONED_SECONDS
from nightmill.lib.ingest.formats.layout import DELIMITER, FIRST_ROWS
from nightmill.lib.ingest.formats.raw_table import Fraction, RawTable, Record, alike_encodings, text_chunks
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import BadFile, plain, schema_of

LONGEST_RECORD = 1_000_000
DECODER = json.JSONDecoder(
    parse_int=str, parse_float=Fraction, parse_constant=lambda name: None if name == "NaN" else name, strict=False
)
DOCUMENT = re.compile(r"(\s*(//|#|```).*\n)*\s*(\[\s*(\{|\]\s*$|$|\[\s*[\"\d])|\{\s*\n\s*\")")
"""An array, or objects that are spread over lines. A comment above them is then refused as what it is."""
OBJECT_LINE = re.compile(r'^\s*\{\s*"[^"]', re.MULTILINE)
GAP = re.compile(r"[\s,]*")

Parsed = tuple[int, str, Any]
"""The line, the text, and its value or the error from parsing it."""


def is_json(start: bytes) -> bool:
    text = start.decode(json.detect_encoding(start), "ignore")
    return bool(DOCUMENT.match(text) or OBJECT_LINE.search(text))


def read_json(stream: IO[bytes], source: Source, growing: Export | None) -> RawTable:
    """A first pass collects the keys, since any record may bring a new one."""
    start = stream.read(4)
    text = io.TextIOWrapper(stream, source.encoding or json.detect_encoding(start))
    parse = _document if DOCUMENT.match(_rewound(text).read(4096)) else _lines
    known = known_names(source)
    keys = Counter[str]()
    records, last, waiting, first, is_ascii = 0, None, [], list[dict[str, Any]](), start.isascii()
    for last in parse(_rewound(text)):
        records += 1
        is_ascii &= last[1].isascii()
        if isinstance(last[2], dict):
            keys.update((flat := _flat(last[2], known)).keys())
            if len(first) < FIRST_ROWS:
                first.append(flat)
        if len(keys) > MAX_COLUMNS:
            raise BadFile(f"it has more than {MAX_COLUMNS:,} different keys, which is the limit of columns")
    if last and isinstance(last[2], Exception) and not last[1].endswith("\n"):
        if not growing or time.time() - growing.modified_ns / 1e9 > ABANDONED_SECONDS:
            raise BadFile(f"it is truncated: it ends inside the JSON of line {last[0]}")
        records, waiting = records - 1, [last[0]]
    if not last or not records:
        return RawTable(iter(()), waiting=waiting)
    if not keys:
        raise BadFile('it holds no JSON objects; write each row as one, such as {"item_id": "tea"}')
    if records == 1 and isinstance(last[2], dict) and not known.intersection(map(plain, keys)):
        _check_unwrapped(last[2])
    # The ledger keeps the header. A key that few records have, as in {"friends": {"ann": 1}}, may be somebody's id.
    rare = {key for key, times in keys.items() if 2 * times <= records or (times == 1 and "." in key)}
    rare -= usual_names([key for key in rare if "." not in key])
    left_out = set() if schema_of(source.table).features else {key for key in rare if plain(key) not in known}
    header = [hidden_name(key) if key in left_out else key for key in keys]
    places = map_columns(header, source)
    names = list(keys)
    kept = {column: names[place] for column, place in places.items()}

    def rows() -> Iterator[Record]:
        for line, raw, value in islice(parse(_rewound(text)), records):
            if isinstance(value, dict):
                yield Record(line, raw.rstrip(), list(map(_flat(value, known).get, kept.values())))
            else:
                fault = f"not valid JSON ({value})" if isinstance(value, Exception) else "not a JSON object"
                yield Record(line, raw.rstrip(), [None] * len(kept), fault)

    first_rows = [["" if row.get(key) is None else str(row[key]).strip() for row in first] for key in keys]
    alike = {"encoding": alike_encodings(text.encoding, is_ascii=is_ascii)}
    return RawTable(text_chunks(rows(), list(kept), source), DELIMITER, waiting, header, places, first_rows, alike)


def _rewound(text: TextIO) -> TextIO:
    text.seek(0)
    if text.read(1) != "\ufeff":
        text.seek(0)
    return text


def _flat(record: dict[str, Any], known: set[str]) -> dict[str, Any]:
    """`{"user": {"id": 1}}` has the column `user.id`."""
    if dict not in map(type, record.values()):
        return record
    flat, nested = {}, list(record.items())
    for key, value in nested:
        if isinstance(value, dict) and plain(key) not in known:
            nested += [(f"{key}.{inner}", part) for inner, part in value.items()]
        else:
            flat[key] = value
    return flat


def _check_unwrapped(record: dict[str, Any]) -> None:
    for value in _flat(record, set()).values():
        if isinstance(value, list) and value and isinstance(value[0], dict | list):
            raise BadFile("it is one JSON object with rows under a key; export that array alone, or JSON Lines")


def _lines(text: TextIO) -> Iterator[Parsed]:
    for number in count(1):
        if not (line := text.readline(LONGEST_RECORD + 1)):
            return
        if len(line) > LONGEST_RECORD:
            raise BadFile(
                f"line {number} has more than {LONGEST_RECORD:,} characters, which is the limit; "
                "JSON must be an array of rows, or have one row in each line"
            )
        if content := line.strip().lstrip("\ufeff"):
            try:
                yield number, line, DECODER.decode(content.removesuffix(","))
            except (json.JSONDecodeError, RecursionError) as error:
                yield number, line, ValueError(getattr(error, "msg", "nested too deeply"))


def _document(text: TextIO) -> Iterator[Parsed]:
    """Records that share a line are numbered onwards from it, since the line also gives their order."""
    buffer, at, line, number, in_array = "", 0, 1, 0, False
    while True:
        if len(buffer) - at < LONGEST_RECORD and (more := text.read(2 * LONGEST_RECORD)):
            buffer, at = buffer[at:] + more, 0
        if at == len(buffer):
            break
        start = at
        if (gap := GAP.match(buffer, at)) and gap.end() > at:
            at = gap.end()
        elif buffer[at] == ("]" if in_array else "["):
            in_array, at = not in_array, at + 1
        else:
            try:
                value, at = DECODER.raw_decode(buffer, at)
            except (json.JSONDecodeError, RecursionError) as error:
                raise BadFile(
                    f"it is truncated or damaged: the record that starts in line {line} is "
                    f"not valid JSON ({getattr(error, 'msg', 'nested too deeply')}), or longer than the limit of "
                    f"{LONGEST_RECORD:,} characters"
                ) from None
            number = max(number + 1, line)
            yield number, buffer[start:at], value
        line += buffer.count("\n", start, at)
    if in_array:
        raise BadFile(f"it is truncated: its JSON array is still open at the end, in line {line}")
