"""How far a query's result has followed its inputs. It is the source's bookmark, so it changes with the table."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from pydantic import BaseModel

from nightmill.lib.ingest.ledger import Ledger
from nightmill.lib.ingest.transform.queries import Query, all_queries
from nightmill.lib.ingest.waiting import Waiting, record_waiting
from nightmill.lib.store.lake import Lake


class Progress(BaseModel):
    digest: str = ""
    """Of all that the result depends on besides the inputs' rows."""
    versions: dict[str, int | None] = {}
    """By input."""
    bounds: list[int] = []
    """Of the result's parts."""
    waiting: list[Waiting] = []

    @classmethod
    def recorded(cls, query: Query, ledger: Ledger) -> Self:
        return cls.model_validate_json(ledger.bookmarks.get(query.label, "{}"))

    @classmethod
    def due(cls, query: Query, lake: Lake, timezone: str) -> Self:
        versions = {name: lake.version(query.tables[name]) for name in query.paths}
        # A column that turns from numbers to text changes the result without any row's changing.
        types = [str(lake.schema(query.tables[name], at)) for name, at in versions.items() if at is not None]
        nested = sorted({repr(file.dialect.nested) for file in query.files(lake)})
        digest = hashlib.sha256(repr([query.text, query.plan, timezone, types, nested]).encode()).hexdigest()[:16]
        return cls(digest=digest, versions=versions)

    def has_reached(self, other: Self) -> bool:
        return (self.digest, self.versions) == (other.digest, other.versions)


def waiting_rows(queries: Sequence[Query], ledger_of: Callable[[str], Ledger]) -> list[Waiting]:
    return [one for query in queries for one in Progress.recorded(query, ledger_of(query.table)).waiting]


def update_waiting(lake: Lake) -> list[Waiting]:
    """Bring the lake's table of waiting rows in line with the ledgers."""
    waiting = waiting_rows(all_queries(lake), partial(Ledger.load, lake))
    record_waiting(lake, waiting)
    return waiting
