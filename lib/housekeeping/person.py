"""Telling which rows are about one person."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nightmill.lib.core import sql
from nightmill.lib.ingest.forgotten import fields, user_column


@dataclass(frozen=True)
class UserColumn:
    """A column that holds users' ids, in those tables of a flow that have it and the columns `beside`."""

    name: str
    beside: tuple[str, ...] = ()
    where: str = "true"
    """In SQL, the rows in which it does."""


@dataclass(frozen=True)
class Person:
    user_id: str
    columns: Collection[UserColumn] = ()
    """Those other than `user_id`."""
    other_tables: Collection[str] = ()
    """The lake's tables without a user column. Their rejected rows are not searched."""
    delimiters: Collection[str] = ()
    aliases: Collection[str] = ()
    """What stands for their id in the inputs of queries."""

    def rows(self, columns: Collection[str]) -> str | None:
        """The SQL condition for their rows, in a table with these columns. None where it can have none."""
        user, ids = sql.literal(self.user_id), sql.one_of([self.user_id, *self.aliases])
        holders = [UserColumn(name)] if (name := user_column(columns)) else []
        holders += [column for column in self.columns if {column.name, *column.beside} <= set(columns)]
        tests = [f"({sql.name(column.name)}::varchar in {ids} and {column.where})" for column in holders]
        if {"table_name", "raw"} <= set(columns):
            held = f"list_contains({fields('raw', self.delimiters)}, {user})"
            tests.append(f"({held} and {_outside('table_name', self.other_tables)})")
        return f"coalesce({' or '.join(tests)}, false)" if tests else None


def watches_users(detector: Mapping[str, Any]) -> bool:
    subject = detector["entity"] or detector["table"]
    return subject == "events" or user_column([subject]) is not None


def detector_users(sections: Sequence[Mapping[str, Any]]) -> list[UserColumn]:
    """A machine may have the same id as a customer. A detector that no section describes may have watched users."""
    detectors = [(name, watches_users(one)) for section in sections for name, one in section.items()]
    machines = {name for name, _ in detectors} - {name for name, of_users in detectors if of_users}
    return [UserColumn("entity", beside=("detector",), where=_outside("detector", machines))]


def _outside(column: str, names: Collection[str]) -> str:
    return f"not list_contains([{', '.join(map(sql.literal, names))}]::varchar[], {column}::varchar)"
