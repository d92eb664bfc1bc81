"""Reading JSON Lines, and the objects of a JSON array, which may be wrapped in an object."""

import io
import json
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import IO, Any, TextIO

from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.formats.column_names import (
    MAX_COLUMNS,
    hidden_name,
    keeps_other,
    known_names,
    map_columns,
    usual_names,
)
from nightmill.lib.ingest.formats.delimited import ABANDONED_SECONDS
from nightmill.lib.ingest.formats.json_text import Parsed, parse_document, parse_lines, rewound
from nightmill.lib.ingest.formats.json_wrapper import Wrapper, find_wrapper, parse_wrapped
from nightmill.lib.ingest.formats.layout import DELIMITER, FIRST_ROWS
from nightmill.lib.ingest.formats.raw_table import RawTable, Record, alike_encodings, text_chunks
from nightmill.lib.ingest.formats.sheets import only_sheet, sheets_called
from nightmill.lib.ingest.settings import Input, Source
from nightmill.lib.ingest.tables import BadFile, plain

DOCUMENT = re.compile(r"(\s*(//|#|```).*\n)*\s*(\[\s*(\{|\]\s*$|$|\[\s*[\"\d])|\{\s*\n\s*\")")
"""An array, or objects that are spread over lines. A comment above them is then refused as what it is."""
OBJECT_LINE = re.compile(r'^\s*\{\s*"[^"]', re.MULTILINE)

Parser = Callable[[TextIO], Iterator[Parsed]]


def is_json(start: bytes) -> bool:
    text = start.decode(json.detect_encoding(start), "ignore")
    return bool(DOCUMENT.match(text) or OBJECT_LINE.search(text))


def array_keys(stream: IO[bytes], source: Source) -> list[str]:
    """The keys of a wrapper's arrays, if there are several to choose from."""
    wrapper, wraps = find_wrapper(_as_text(stream, source), source)
    return list(wrapper.filled) if wraps and len(wrapper.filled) > 1 else []


def read_json(stream: IO[bytes], source: Source, growing: Export | None) -> RawTable:
    """A first pass collects the keys, since any record may bring a new one."""
    start = stream.read(4)
    text = _as_text(stream, source)
    parse, alike, advice = _parser(text, source)
    known = known_names(source)
    whole = set() if isinstance(source, Input) else known
    keys = Counter[str]()
    records, last, waiting, first, is_ascii = 0, None, [], list[dict[str, Any]](), start.isascii()
    for last in parse(rewound(text)):
        records += 1
        if records == 1 and isinstance(last[2], Exception):
            advice = f". Line {last[0]} is not valid JSON, which may be the cause"
        is_ascii &= last[1].isascii()
        if isinstance(last[2], dict):
            keys.update((flat := _flat(last[2], whole)).keys())
            if len(first) < FIRST_ROWS:
                first.append(flat)
        if len(keys) > MAX_COLUMNS:
            raise BadFile(f"it has more than {MAX_COLUMNS:,} different keys, which is the limit of columns")
    if last and isinstance(last[2], Exception) and not last[1].endswith("\n"):
        if not growing or time.time() - growing.modified_ns / 1e9 > ABANDONED_SECONDS:
            raise BadFile(f"it is truncated: it ends inside the JSON of line {last[0]}")
        records, waiting = records - 1, [last[0]]
    if not last or not records:
        return RawTable(iter(()), waiting=waiting, alike=alike)
    if not keys:
        raise BadFile('it holds no JSON objects; write each row as one, such as {"item_id": "tea"}')
    # The ledger keeps the header. A key that few records have, as in {"friends": {"ann": 1}}, may be somebody's id.
    rare = {key for key, times in keys.items() if 2 * times <= records or (times == 1 and "." in key)}
    rare -= usual_names([key for key in rare if "." not in key])
    left_out = {key for key in rare if plain(key) not in known and not keeps_other(key, source)}
    header = [hidden_name(key) if key in left_out else key for key in keys]
    try:
        places = map_columns(header, source)
    except BadFile as error:
        raise BadFile(f"{error}{advice}") from None
    names = list(keys)
    kept = {column: names[place] for column, place in places.items()}

    def rows() -> Iterator[Record]:
        for line, raw, value in islice(parse(rewound(text)), records):
            if isinstance(value, dict):
                yield Record(line, raw.rstrip(), list(map(_flat(value, whole).get, kept.values())))
            else:
                fault = f"not valid JSON ({value})" if isinstance(value, Exception) else "not a JSON object"
                yield Record(line, raw.rstrip(), [None] * len(kept), fault)

    first_rows = [["" if row.get(key) is None else str(row[key]).strip() for row in first] for key in keys]
    alike["encoding"] = alike_encodings(text.encoding, is_ascii=is_ascii)
    return RawTable(text_chunks(rows(), list(kept), source), DELIMITER, waiting, header, places, first_rows, alike)


def _as_text(stream: IO[bytes], source: Source) -> TextIO:
    stream.seek(0)
    return io.TextIOWrapper(stream, source.encoding or json.detect_encoding(stream.read(4)))


def _parser(text: TextIO, source: Source) -> tuple[Parser, dict[str, list[str | None]], str]:
    """With the start of `RawTable.alike`, and what to add to a refusal for missing columns."""
    wrapper, wraps = find_wrapper(text, source)
    if wraps:
        key = _choose_array(wrapper, source)
        return partial(parse_wrapped, key=key), {"sheet": [plain(wrapper.shown(key))]}, ""
    parse = parse_document if DOCUMENT.match(rewound(text).read(4096)) else parse_lines
    if key := next(iter(wrapper.filled), ""):
        return parse, {"sheet": []}, f". If the rows are those under '{wrapper.shown(key)}', name that key with `sheet`"
    return parse, {}, ""


def _choose_array(wrapper: Wrapper, source: Source) -> str:
    keys = list(wrapper.filled or wrapper.arrays)
    if source.sheet:
        keys = wrapper.matching(source.sheet) or sheets_called(source.sheet, list(map(wrapper.shown, keys)), "array")
    if len(keys) == 1 or not wrapper.filled:
        return keys[0]
    fitting, faults = [], []
    for key in keys:
        try:
            map_columns(list(_flat(wrapper.arrays[key] or {}, known_names(source))), source)
            fitting.append(key)
        except BadFile as error:
            faults.append((wrapper.shown(key), error))
    only_sheet(list(map(wrapper.shown, fitting)), faults, "array")
    return fitting[0]


def _flat(record: dict[str, Any], whole: set[str]) -> dict[str, Any]:
    """`{"user": {"id": 1}}` has the column `user.id`, unless `user` is to stay `whole`."""
    if dict not in map(type, record.values()):
        return record
    flat, nested = {}, list(record.items())
    for key, value in nested:
        if isinstance(value, dict) and plain(key) not in whole:
            nested += [(f"{key}.{inner}", part) for inner, part in value.items()]
        else:
            flat[key] = value
    return flat
