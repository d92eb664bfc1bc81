"""What a reader of any format hands on, and how a file's columns get the table's names."""

import codecs
import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from nightmill.lib.core.errors import UserError
from nightmill.lib.core.masking import masked
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import shape_of
from nightmill.lib.recognise.names import usual_names

MOST_COLUMNS = 5000
FIRST_ROWS = 40
NAMES_A_THING = re.compile(r"(?i:^id|[ _-]id)$|[a-z](Id|ID)$")
NO_NAME = re.compile(r"\S+@\S+\.[^\W\d]+|\d{1,4}([-/.])\d\d?\1\d{1,4}\b.*")
"""An e-mail address or a date."""
ROW_INDEX = re.compile(r"|unnamed:_\d+|index_level_\d+")


class Refusal(UserError):
    """A file cannot be taken. The message gives the cause, and whoever catches it adds the file's name."""


@dataclass
class Sheet:
    chunks: Iterator[pa.Table]
    """The mapped columns and `_line`. Text formats add `_raw`, and `_problem` for a row that could not be split."""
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
    """The settings that the format heeds, each with further values that give the same chunks, once those are read."""


def plain(name: str) -> str:
    """A column's name without the differences that do not count: `User ID` is `user_id`."""
    return "_".join(name.casefold().replace("_", " ").replace("-", " ").split())


def hidden_name(name: str) -> str:
    """Stands in a header for a name that may be a value. `map_columns` still finds it, once `columns` asks for it."""
    return f"key_{hashlib.sha256(plain(name).encode(errors='replace')).hexdigest()[:8]}"


def names_an_id(feature: str, ids: Collection[str]) -> bool:
    return plain(feature) in map(plain, ids) or bool(NAMES_A_THING.search(feature))


def keeps_ascii(encoding: str | None) -> bool:
    letters = bytes(range(128))
    return letters.decode(encoding or "utf-8", "replace") == letters.decode()


def alike_encodings(encoding: str, *, is_ascii: bool) -> list[str | None]:
    """For `Sheet.alike`. "ascii" stands for every encoding that keeps it."""
    return ["ascii"] if is_ascii and keeps_ascii(encoding) else [codecs.lookup(encoding).name]


def known_names(source: Source) -> set[str]:
    return {*shape_of(source.table).columns, *_own_names(source)}


def _own_names(source: Source) -> set[str]:
    return {plain(name) for column in source.columns for name in source.own_names(column) if name is not None}


def map_columns(header: Sequence[str], source: Source) -> dict[str, int]:
    """The table's name for each column that is kept, with its place in `header`."""
    if len(header) > MOST_COLUMNS:
        raise Refusal(f"it has {len(header):,} columns, and the limit is {MOST_COLUMNS:,}")
    shape = shape_of(source.table)
    places: dict[str, list[int]] = {}
    hidden = {hidden_name(name): name for name in known_names(source)}
    for place, name in enumerate(header):
        places.setdefault(hidden.get(name) or plain(name), []).append(place)

    def find(name: str) -> int:
        found = places[plain(name)]
        if len(found) > 1:
            raise Refusal(f"it has {len(found)} columns called {_shown(header, source)[found[0]]}; rename all but one")
        return found[0]

    mapped, given = {}, _own_names(source)
    for column in source.columns:
        if not (own := [name for name in source.own_names(column) if name is not None]):
            continue
        # The table's own name does too, unless `columns` gives that to another column.
        if found := [name for name in (own if plain(column) in given else [*own, column]) if plain(name) in places]:
            mapped[plain(column) if plain(column) in shape.columns else column] = find(found[0])
        elif None not in source.own_names(column):
            absent = "" if column in shape.required else ", or null if a file may lack the column"
            raise Refusal(
                f"it has no column {' or '.join(map(repr, own))}, which `columns` gives for {column}; it has "
                f"{_listed(header, source)}. Map one with `{column}: [{', '.join(own)}, ...]`, adding this file's "
                f"name for it{absent}"
            )
    used = {*map(plain, source.columns), *given}
    for name, (place, *_) in places.items():
        if name not in used and (name in shape.columns or (shape.features and not ROW_INDEX.fullmatch(name))):
            mapped[name if name in shape.columns else header[place].strip().lstrip("_")] = find(header[place])
    if missing := [column for column in shape.required if column not in mapped]:
        raise Refusal(
            f"it has no column for {', '.join(missing)}; it has {_listed(header, source)}. "
            f"Map one with `columns: {{{missing[0]}: ...}}`, or give `header` if the file has no header line"
        )
    return mapped


def _listed(header: Sequence[str], source: Source) -> str:
    return ", ".join(_shown(header[:20], source)) + (" and more" if len(header) > 20 else "")


def _shown(header: Sequence[str], source: Source) -> list[str]:
    """The line may be a row. It counts as a header if it has two usual names of columns, and nothing like a value."""
    names, known = [name.strip()[:40] for name in header], known_names(source)
    own, usual = {name for name in names if plain(name) in known}, usual_names(names)
    like_a_row = any(NO_NAME.fullmatch(name) or re.fullmatch(r"[\W\d]*\d\W*", name) for name in names)
    headed = source.header or (len(own | usual) > 1 and not like_a_row)
    clear = names if headed else {*own, *filter(str.isalpha, usual)}
    return [repr(name if name in clear else masked(name)) for name in names]
