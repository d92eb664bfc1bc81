"""How one file was written, as its reader found. The ledger keeps it, so it holds no value of any row."""

import codecs
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from nightmill.lib.ingest import first_rows
from nightmill.lib.ingest.settings import DateOrder, DecimalMark, Source
from nightmill.lib.ingest.sheet import Refusal, Sheet, keeps_ascii, map_columns, plain

VIEWS = re.compile(r"(?i)(?<![a-z])(page)?(view|click|visit|impression)")


@dataclass
class Dialect:
    date_order: DateOrder | None = None
    """The order that its dates were read in, if they needed one."""
    decimal: DecimalMark | None = None
    """The mark that its own numbers show."""
    comma_signs: int | None = None
    """How many of the habits that go with a decimal comma it has."""
    clock_parts: int = 3
    """How many of hour, minute and second its first times are written with."""
    units: dict[str, str] = field(default_factory=dict)
    """By feature, the unit that its numbers were read in."""
    constants: dict[str, str] = field(default_factory=dict)
    """A digest of the value of each left-out column, such as `store`, that has a single value which is not a time."""
    header: tuple[str, ...] = ()
    """The plain names of all its columns."""
    kinds: str = ""
    """What each of them holds, as `first_rows.kinds` writes it."""
    views: bool = False
    """Whether its name, or the `type` of its first rows, says that it lists views."""
    mapping: str | None = None
    """A digest of which column became which. None for a file of which too little is known."""
    needs: dict[str, list[str | None]] = field(default_factory=dict)
    """For each setting that matters to the file, the values that read it as it was read. None is the default."""

    @classmethod
    def of(cls, sheet: Sheet, name: str, source: Source) -> Self:
        """Once the sheet's chunks are read. Dates, numbers and the time zone are settled later."""
        given = _settings(source)
        types = sheet.first_rows[sheet.places["type"]] if "type" in sheet.places and sheet.first_rows else ()
        return cls(
            comma_signs=first_rows.comma_signs(sheet.first_rows, sheet.delimiter),
            clock_parts=first_rows.clock_parts(sheet),
            constants=first_rows.constants(sheet),
            header=tuple(map(plain, sheet.header)),
            kinds=first_rows.kinds(sheet),
            views=all(map(VIEWS.search, types or [name.rpartition("/")[2]])),
            mapping=_mapping(sheet.places),
            needs={key: list(dict.fromkeys([given[key], *same])) for key, same in sheet.alike.items()},
        )

    def holds_under(self, source: Source, timezone: str) -> bool:
        """Whether these settings would read the file just as it was read. False where that is not known."""
        try:
            places = map_columns(self.header, source) if self.header else {}
        except Refusal:
            return False
        given = _settings(source) | {"timezone": timezone}
        if "ascii" in self.needs.get("encoding", ()) and keeps_ascii(source.encoding):
            given["encoding"] = "ascii"
        return self.mapping == _mapping(places) and all(given[key] in same for key, same in self.needs.items())


def _settings(source: Source) -> dict[str, str | None]:
    """Each in one spelling."""
    return {
        "delimiter": source.delimiter,
        "encoding": source.encoding and codecs.lookup(source.encoding).name,
        "sheet": source.sheet and plain(source.sheet),
        "header": _digest(list(map(plain, source.header))) if source.header else None,
        "date_order": source.date_order,
        "decimal": source.decimal,
    }


def _mapping(places: Mapping[str, int]) -> str:
    return _digest(sorted(f"{plain(column)} {place}" for column, place in places.items()))


def _digest(names: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(names).encode(errors="replace")).hexdigest()[:12]
