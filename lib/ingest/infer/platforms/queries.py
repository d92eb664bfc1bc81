"""Laying out a query that names only the columns that an export has."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from nightmill.lib.core import sql
from nightmill.lib.ingest.tables import plain

COLUMN = re.compile(r"<([^<>\s][^<>]*)>")
"""`<Handle|URL handle>` in a template stands for the first of these columns that the export has."""


@dataclass(frozen=True)
class PlatformExport:
    name: str
    queries: Mapping[str, str]
    """By table, SQL over `rows`. Beside `events`, `items` only has what the orders say about their items."""


class Header:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = {plain(name): name for name in names}

    def has(self, *columns: str) -> bool:
        return all(map(self._find, columns))

    def fill(self, *templates: str) -> str:
        """The first template whose columns are all there, with their names quoted, or else ""."""
        template = next((one for one in templates if self.has(*COLUMN.findall(one))), "")
        return COLUMN.sub(lambda column: sql.name(self._find(column[1])), template)

    def _find(self, column: str) -> str:
        """A Parquet file's header has only the struct `geo`, where JSON has `geo.country`."""
        struct, _, field = column.partition(".")
        unlisted = column if field and plain(struct) in self._names else ""
        return next((self._names[name] for name in map(plain, column.split("|")) if name in self._names), unlisted)


def select(columns: Mapping[str, str], *clauses: str) -> str:
    """Columns and clauses that are "" are left out."""
    listed = ",\n".join(f"  {value} as {name}" for name, value in columns.items() if value)
    return "\n".join(filter(None, ["select", listed, *clauses]))


def all_of(keyword: str, conditions: Iterable[str]) -> str:
    joined = "\n  and ".join(filter(None, conditions))
    return joined and f"{keyword} {joined}"


def first_of(*values: str) -> str:
    given = list(filter(None, values))
    return f"coalesce({', '.join(given)})" if len(given) > 1 else "".join(given)
