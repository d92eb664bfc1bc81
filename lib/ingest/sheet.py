"""What a reader of any format hands on, and how a file's columns get the table's names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from nightmill.lib.errors import UserError
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import shape_of

MOST_COLUMNS = 5000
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


def plain(name: str) -> str:
    """A column's name without the differences that do not count: `User ID` is `user_id`."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold()).strip("_")


def known_names(source: Source) -> set[str]:
    return {plain(name) for name in (*shape_of(source.table).columns, *source.columns.values())}


def map_columns(header: Sequence[str], source: Source) -> dict[str, int]:
    """The table's name for each column that is kept, with its place in `header`."""
    if len(header) > MOST_COLUMNS:
        raise Refusal(f"it has {len(header):,} columns, and the limit is {MOST_COLUMNS:,}")
    shape = shape_of(source.table)
    places: dict[str, list[int]] = {}
    for place, name in enumerate(header):
        places.setdefault(plain(name), []).append(place)

    def find(name: str) -> int:
        found = places[plain(name)]
        if len(found) > 1:
            raise Refusal(f"it has {len(found)} columns called '{name}'; rename all but one")
        return found[0]

    mapped = {}
    for column, own in source.columns.items():
        if plain(own) not in places and plain(column) not in places:
            raise Refusal(f"it has no column '{own}', which `columns` gives for {column}; it has {_listed(header)}")
        mapped[plain(column) if plain(column) in shape.columns else column] = find(
            own if plain(own) in places else column
        )
    used = {plain(name) for name in (*source.columns, *source.columns.values())}
    for name, (place, *_) in places.items():
        if name not in used and (name in shape.columns or (shape.features and not ROW_INDEX.fullmatch(name))):
            mapped[name if name in shape.columns else header[place].strip().lstrip("_")] = find(header[place])
    if missing := [column for column in shape.required if column not in mapped]:
        raise Refusal(
            f"it has no column for {', '.join(missing)}; it has {_listed(header)}. "
            f"Map one with `columns: {{{missing[0]}: ...}}`, or give `header` if the file has no header line"
        )
    return mapped


def _listed(header: Sequence[str]) -> str:
    return ", ".join(repr(name.strip()[:40]) for name in header[:20]) + (" and more" if len(header) > 20 else "")
