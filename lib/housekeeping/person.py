"""Telling which rows are about one person."""

from collections.abc import Collection
from dataclasses import dataclass

from nightmill.lib.ingest.forgotten import fields, user_column
from nightmill.lib.store import sql


@dataclass(frozen=True)
class Person:
    user_id: str
    other_detectors: Collection[str] = ()
    """Those whose entities are not people. A machine may well have the same id as a customer."""
    other_tables: Collection[str] = ()
    """The lake's tables without users, whose rejects are nobody's."""
    delimiters: Collection[str] = ()

    def rows(self, columns: Collection[str]) -> str | None:
        """The SQL condition for their rows, in a table with these columns. None where it can have none."""
        user = sql.literal(self.user_id)
        if column := user_column(columns):
            test = f"{sql.name(column)}::varchar = {user}"
        elif {"detector", "entity"} <= set(columns):
            test = f"entity::varchar = {user} and {_outside('detector', self.other_detectors)}"
        elif {"table_name", "raw"} <= set(columns):
            held = f"list_contains({fields('raw', self.delimiters)}, {user})"
            test = f"{held} and {_outside('table_name', self.other_tables)}"
        else:
            return None
        return f"coalesce({test}, false)"


def _outside(column: str, names: Collection[str]) -> str:
    return f"not list_contains([{', '.join(map(sql.literal, names))}]::varchar[], {column}::varchar)"
