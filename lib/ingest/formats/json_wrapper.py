"""Rows that are wrapped in an object, as APIs give them: `{"orders": [...], "page": 1}`, once or page after page."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TextIO

from nightmill.lib.core.masking import masked
from nightmill.lib.ingest.formats.column_names import ITEM, MAX_COLUMNS, ORDER, USER, known_names, named, words
from nightmill.lib.ingest.formats.json_text import Parsed, Scanner, numbered, rewound
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import BadFile, plain

MAX_DEPTH = 5
ABOUT_THE_RESPONSE = re.compile(
    r"\b(pages?|paging|pagination|cursor|next|prev|previous|more|offset|limit|skip|count|total|meta|metadata|odata"
    r"|links?|request|errors?|warnings?|extensions|filters?|criteria|sort|exported|generated|version)\b"
    r"|^(status( code)?|code|success|ok|message|msg|object|kind|url|href|self|size|start|end|from|to|first|last|done"
    r"|path|order)$"
)
ROWS = re.compile(rf"\b(({ORDER}|{USER}|{ITEM}|event|sale|rating|line|row|record|result|value)s?|data)$")
IDS = ("own_id", "order_id", "user_id", "item_id", "event_id")
EMPTY_ARRAY, FIELD = object(), object()

Keys = tuple[str, ...]


@dataclass
class Wrapper:
    """What an object holds. Nested keys are joined by dots."""

    arrays: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    """The arrays that may hold rows, each with its first row."""
    fields: set[Keys] = field(default_factory=set)

    @property
    def filled(self) -> dict[str, dict[str, Any]]:
        """Without arrays such as `links`, unless there are no others."""
        keys = [key for key in self.arrays if not ABOUT_THE_RESPONSE.search(words(key))] or list(self.arrays)
        return {key: row for key in keys if (row := self.arrays[key]) is not None}

    def shown(self, key: str) -> str:
        """Keys may be people's ids, as in `{"ann": [...]}`, unless one is a usual name for rows."""
        usual = any(ROWS.search(words(part)) for other in self.arrays for part in other.split("."))
        return key if usual else masked(key)

    def matching(self, sheet: str) -> list[str]:
        """`orders` stands for `data.orders.edges` too."""
        exact = [key for key in self.arrays if plain(key) == plain(sheet)]
        return exact or [key for key in self.arrays if f".{plain(sheet)}." in f".{plain(key)}."]

    def add(self, scanner: Scanner) -> None:
        for keys, (_, _, value) in _entries(scanner):
            if isinstance(value, dict | list) or value is EMPTY_ARRAY:
                if self.arrays.get(key := ".".join(keys)) is None:
                    self.arrays[key] = None if value is EMPTY_ARRAY else value if isinstance(value, dict) else {}
            else:
                self.fields.add(keys)
            if len(self.arrays) + len(self.fields) > MAX_COLUMNS:
                raise BadFile(f"it has more than {MAX_COLUMNS:,} different keys, which is the limit of columns")

    def is_a_row(self, known: set[str], *, alone: bool) -> bool:
        """An order with its lines has an id, or the table's columns. A page only says which page it is."""
        parents = {tuple(key.split("."))[:depth] for key in self.arrays for depth in range(key.count(".") + 1)}
        names = {".".join(keys[max(n for n in range(len(keys)) if keys[:n] in parents) :]) for keys in self.fields}
        own = [name for name in names if not ABOUT_THE_RESPONSE.search(words(name))]
        outer = known.intersection(plain(name) for keys in self.fields for name in (keys[0], ".".join(keys)))
        inner = max((len(known.intersection(map(plain, row))) for row in self.filled.values()), default=0)
        if len(outer) >= max(inner, 1) or any(named(role, own) for role in IDS):
            return True
        return bool(own) and not (alone and any(self.filled or ROWS.search(words(key)) for key in self.arrays))


def find_wrapper(text: TextIO, source: Source) -> tuple[Wrapper, bool]:
    """What the file's first object holds, and whether it is a wrapper. If so, the later pages' arrays are added."""
    scanner, wrapper = Scanner(rewound(text)), Wrapper()
    pages = scanner.outermost()
    try:
        in_array = scanner.peek() == "["
        for _ in pages:
            wrapper.add(scanner)
            break
    except BadFile:
        return Wrapper(), False  # Reading it as rows will say what is wrong.
    alone = not in_array and not scanner.peek()
    asked = source.sheet and wrapper.matching(source.sheet)
    if not asked and (not wrapper.arrays or wrapper.is_a_row(known_names(source), alone=alone)):
        return wrapper, False
    for _ in pages:
        wrapper.add(scanner)
    return wrapper, True


def parse_wrapped(text: TextIO, key: str) -> Iterator[Parsed]:
    return numbered(_rows_under(Scanner(text), key))


def _rows_under(scanner: Scanner, key: str) -> Iterator[Parsed]:
    """A page that lacks the array, such as a server's error, is a bad row."""
    for _ in scanner.outermost():
        first, found = scanner.line, False
        for keys, (line, raw, value) in _entries(scanner):
            if ".".join(keys) == key and value is not FIELD:
                found = True
                if value is not EMPTY_ARRAY:
                    yield line, raw, value
        if not found:
            yield first, "\n", ValueError("a page without the array of rows")


def _entries(scanner: Scanner, keys: Keys = ()) -> Iterator[tuple[Keys, Parsed]]:
    """Each element of the next object's arrays, and a marker for each of its other values."""
    sign = scanner.peek()
    if sign == "{" and len(keys) < MAX_DEPTH:
        for key in scanner.keys():  # noqa: SIM118
            yield from _entries(scanner, (*keys, key))
    elif sign == "[" and keys:
        empty = True
        for _ in scanner.elements():
            empty, (line, raw, value) = False, scanner.value()
            is_edge = keys[-1] == "edges" and isinstance(value, dict) and "node" in value
            yield keys, (line, raw, value["node"] if is_edge else value)
        if empty:
            yield keys, (scanner.line, "", EMPTY_ARRAY)
    else:
        yield keys or ("",), (scanner.value()[0], "", FIELD)
