"""Noticing that an export has renamed an optional column, which would otherwise be empty from then on."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from nightmill.lib.ingest.formats.column_names import SYNONYMS, map_columns, named
from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.settings import Input, Source
from nightmill.lib.ingest.tables import BadFile, plain, schema_of

MONEY = frozenset({"price", "amount"})
"""Either follows from the other."""
OF_A_SALE = MONEY | {"quantity", "order_id"}
FITTING = {"number": "n", "time": "tn", "id": "nxt", "text": "x", "list": "xn", "flag": "nx", "label": "nx"}
"""For each kind of column, what its values may look like in `Dialect.kinds`."""


@dataclass(frozen=True)
class _Header:
    names: tuple[str, ...]
    """A standard column has the table's name, and any other the file's."""
    kinds: str
    views: bool
    file: str = field(compare=False)

    def holds(self, name: str) -> str:
        return self.kinds[self.names.index(name) :][:1]

    def before(self, name: str) -> str | None:
        return (None, *self.names)[self.names.index(name)]


def renamed_columns(source: Source, files: Sequence[IngestedFile], earlier: Sequence[IngestedFile]) -> dict[int, str]:
    """Of two files that disagree, the one that is not in the lake is refused, or else the one with the unknown name."""
    taken = _headers(source, [other for other in earlier if other.columns and not other.retracted])
    arriving = _headers(source, files)
    everything, causes = _headers(source, [other for other in earlier if other.columns] + list(files)), {}
    for header in arriving:
        compared = [(header, other) for other in (*taken, *arriving)]
        # A snapshot takes the place of the files before it, and so of their mistakes.
        if source.mode != "snapshot":
            compared += [(other, header) for other in taken]
        for odd, usual in compared:
            if pairs := _renames(source, odd, usual, everything):
                causes[header] = _cause(source, pairs, odd, usual, everything, own=odd is header)
                break
    own = {file.number: _headers(source, [file])[0] for file in files if causes}
    return {number: causes[header] for number, header in own.items() if header in causes}


def _headers(source: Source, files: Sequence[IngestedFile]) -> list[_Header]:
    """The different ones, under today's `columns`. Where a file's header is unknown, its kept columns stand in."""
    found = []
    written = {(one.dialect.header or one.columns, one.dialect.kinds, one.dialect.views): one.name for one in files}
    for (names, kinds, views), file in written.items():
        try:
            mapped = {place: column for column, place in map_columns(names, source).items()}
        except BadFile:
            mapped = {}
        found.append(_Header(tuple(plain(mapped.get(at, name)) for at, name in enumerate(names)), kinds, views, file))
    return list(dict.fromkeys(found))


def _renames(source: Source, odd: _Header, usual: _Header, everything: Sequence[_Header]) -> dict[str, str]:
    """The columns that `usual` has and `odd` seems to have under another name, each with that name."""
    kinds = schema_of(source.table).columns
    if isinstance(source, Input):
        kinds = {name: "id" for name in usual.names if name in source.usage.names or name == "time"}
    has = {*odd.names, *(MONEY if MONEY.intersection(odd.names) else ())}
    has |= {plain(column) for column in source.columns if None in source.own_names(column)}
    lost = [name for name in usual.names if name in kinds and name not in has]
    if not lost:
        return {}
    # A column that some file has beside the standard one is not that column.
    free = {
        column: [
            name
            for name in odd.names
            if name and name not in kinds and name not in map(plain, source.columns)
            if not any(column in other.names and name in other.names for other in everything)
        ]
        for column in lost
    }
    pairs: dict[str, str] = {}

    def pair(column: str, names: Sequence[str]) -> None:
        fitting = [name for name in names if name not in pairs.values() and odd.holds(name) in FITTING[kinds[column]]]
        if fitting:
            pairs.setdefault(column, fitting[0])

    for column in lost:
        pair(column, named(column, free[column]) if column in SYNONYMS else ())
    by_name = dict(pairs)
    for column in lost:
        pair(column, [name for name in free[column] if odd.names.index(name) == usual.names.index(column)])
    for column in lost:
        pair(column, [name for name in free[column] if odd.before(name) == usual.before(column)])
    numbers = [column for column in lost if kinds[column] == "number"]
    for column in numbers:
        pair(column, free[column])
    unmatched = set(numbers) - set(pairs) - (MONEY if MONEY.intersection(pairs) else set())
    sells = [bool(OF_A_SALE.intersection(header.names)) for header in (odd, usual)]
    # Views and orders have different columns by nature, so there only a known synonym counts.
    if not by_name and (odd.views != usual.views or (sells[0] != sells[1] and (sells[0] or unmatched))):
        return {}
    return {column: pairs[column] for column in lost if column in pairs}


def _cause(
    source: Source, pairs: dict[str, str], odd: _Header, usual: _Header, everything: Sequence[_Header], *, own: bool
) -> str:
    def entry(column: str, *more: str) -> str:
        names = [*filter(None, source.own_names(column)), *more]
        written = [name if re.fullmatch(r"\w+", name) else json.dumps(name, ensure_ascii=False) for name in names]
        absent = not more or any({column, *more}.isdisjoint(header.names) for header in everything)
        return f"{column}: [{', '.join(written + ['null'] * absent)}]"

    lost, new = " and ".join(pairs), " and ".join(map(repr, pairs.values()))
    found = (
        f"it lacks {lost}, which {usual.file} has, and has {new} instead"
        if own
        else f"it has {lost}, and {odd.file}, which was taken earlier, has {new} instead"
    )
    return (
        f"{found}. To read both files, add `{', '.join(entry(*pair) for pair in pairs.items())}` to the source's "
        f"`columns`; if these are different things, add `{', '.join(map(entry, pairs))}`"
    )
