"""What a flow's spec says about its part of the report and of `status --check`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from nightmill.lib.core import sql
from nightmill.lib.store.query import rows_of
from nightmill.lib.store.releases import Manifest, ReleaseFolder


@dataclass(frozen=True)
class Alarm:
    title: str
    details: Sequence[str] = ()
    command: str | None = None
    """What to type to deal with it."""


@dataclass(frozen=True)
class InService:
    release: ReleaseFolder
    history: Sequence[Manifest]
    """The release and those that it replaced, the oldest first."""
    extra: Any
    """What the spec's `extra_inputs` gives now."""


@dataclass(frozen=True)
class Trend:
    title: str
    metric: str
    form: str = "{:,.0f}"


def first_rows(db: DuckDBPyConnection, served: InService) -> dict[str, Any]:
    names = served.release.tables()
    return {"tables": {table: rows_of(db, table, f"from {sql.name(table)} limit 10") for table in names}}


@dataclass(frozen=True)
class ReportSection:
    """By default it shows the flow's plots and the first rows of its tables."""

    title: str | None = None
    template: str | Path = "tables.html"
    """A Jinja template: a name in lib/report/templates, or a path."""
    data: Callable[[DuckDBPyConnection, InService], dict[str, Any]] | None = first_rows
    """The template's variables. The connection has the lake and the tables in service."""
    trend: Trend | None = None
    """The metric to chart over the nights."""
    alarms: Callable[[InService], Sequence[Alarm]] = lambda _: ()
    """What needs attention in the release in service. `status --check` calls this too, so it must be quick."""
