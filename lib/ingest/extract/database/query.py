"""A source's query on an open connection: its rows, and their number, in parts of the cursor's range."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import sqlalchemy as sa

from nightmill.lib.core.errors import UserError
from nightmill.lib.ingest.extract.database.cursors import Bound
from nightmill.lib.ingest.settings import Source
from nightmill.lib.store.databases import ANSWER_SECONDS, keep_alive, with_database

Rows = Sequence[Sequence[Any]]
T = TypeVar("T")

LOCK_SECONDS = 30
BATCH_ROWS = 10_000
COUNTED_AT_ONCE = 500
"""Intervals in one statement, which keeps it within every database's limits on bound values and nesting."""


@dataclass
class Query:
    """The database makes every comparison of cursor values, by its own types and collation."""

    connection: sa.Connection
    source: Source

    def everything(self) -> tuple[list[str], Iterator[Rows]]:
        """The column names and the rows. The query runs as written, so it need not be fit for a subquery."""
        result = self.connection.execute(self._text, execution_options={"yield_per": BATCH_ROWS})
        return list(result.keys()), self._stream(result)

    @cached_property
    def names(self) -> list[str]:
        with self.connection.execute(self._select(sa.text("*")).where(sa.false())) as result:
            return list(result.keys())

    @cached_property
    def place(self) -> int:
        """Of the cursor among the columns."""
        wanted, names = self.source.cursor or "", [name.lower() for name in self.names]
        if wanted.lower() not in names:
            raise UserError(f"its `cursor` '{wanted}' is none of the query's columns ({', '.join(self.names)})")
        return self.names.index(wanted) if wanted in self.names else names.index(wanted.lower())

    def highest(self, count: int) -> Sequence[Any]:
        values = self._select(self._cursor).where(self._cursor.is_not(None))
        return self.connection.scalars(values.order_by(self._cursor.desc()).limit(count)).all()

    def between(self, start: Bound | None, end: Bound | None) -> Iterator[Rows]:
        """In the cursor's order."""
        return self._batches(self._select(sa.text("*")).where(*self._within(start, end)).order_by(self._cursor))

    def nulls(self) -> Iterator[Rows]:
        return self._batches(self._select(sa.text("*")).where(self._cursor.is_(None)))

    def counts(self, bounds: Sequence[Bound | None]) -> list[int]:
        """The number of rows between each bound and the next."""
        counts = [0] * (len(bounds) - 1)
        for first in range(0, len(counts), COUNTED_AT_ONCE):
            end = min(first + COUNTED_AT_ONCE, len(counts))
            places = self._select(self._search(bounds, first, end).label("place"))
            place = places.where(*self._within(bounds[first], bounds[end])).subquery("places").c.place
            for found, count in self.connection.execute(sa.select(place, sa.func.count()).group_by(place)):
                counts[found] = count
        return counts

    def _search(self, bounds: Sequence[Bound | None], first: int, end: int) -> sa.ColumnElement[int]:
        """A binary search for the row's interval."""
        if end - first == 1:
            return sa.literal_column(str(first))
        middle = (first + end) // 2
        later = sa.and_(*self._within(bounds[middle], None))
        return sa.case((later, self._search(bounds, middle, end)), else_=self._search(bounds, first, middle))

    def _within(self, start: Bound | None, end: Bound | None) -> list[sa.ColumnElement[bool]]:
        cursor, conditions = self._cursor, []
        if start:
            conditions.append(cursor >= self._bind(start) if start.inclusive else cursor > self._bind(start))
        if end:
            conditions.append(cursor < self._bind(end) if end.inclusive else cursor <= self._bind(end))
        return conditions or [cursor.is_not(None)]

    def _bind(self, bound: Bound) -> sa.ColumnElement[Any]:
        # PostgreSQL reads untyped text as the column's type, so that a `real` or `infinity` equals itself.
        value = bound.text if self.connection.dialect.driver == "psycopg" else bound.value
        return sa.type_coerce(value, sa.types.NullType())

    def _batches(self, statement: sa.Select[Any]) -> Iterator[Rows]:
        with self.connection.execute(statement, execution_options={"yield_per": BATCH_ROWS}) as result:
            yield from self._stream(result)

    def _stream(self, result: sa.Result[Any]) -> Iterator[Rows]:
        for rows in result.partitions(BATCH_ROWS):
            keep_alive(self.connection)
            yield rows

    def _select(self, columns: Any) -> sa.Select[Any]:
        return sa.select(columns).select_from(self._text.columns().subquery("rows_"))

    @cached_property
    def _cursor(self) -> sa.ColumnClause[Any]:
        return sa.column(self.names[self.place])

    @cached_property
    def _text(self) -> sa.TextClause:
        assert self.source.query
        return sa.text(self.source.query.strip().removesuffix(";").replace(":", r"\:") + "\n")


def with_query(source: Source, work: Callable[[Query], T]) -> T:
    """The transaction is never committed."""

    def run(connection: sa.Connection) -> T:
        if connection.dialect.driver == "psycopg":
            # All statements see one state of the database, so no row is met twice as it moves.
            connection.exec_driver_sql("set transaction isolation level repeatable read")
            _load_wild_times(connection.connection.driver_connection)
        return work(Query(connection, source))

    address, lock, answer = source.address(), source.timeout or LOCK_SECONDS, source.timeout or ANSWER_SECONDS
    try:
        return with_database(address, run, lock_seconds=lock, answer_seconds=answer)
    except UserError as error:
        raise type(error)(f"the query failed ({error})") from None


def _load_wild_times(connection: Any) -> None:
    """Have a time that Python cannot hold, such as `infinity`, arrive as text instead of failing the query."""
    import psycopg  # Slow to load, and only PostgreSQL needs it.
    from psycopg.adapt import Loader

    class TimeOrText(Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            usual: Any = psycopg.adapters.get_loader(oid, self.format)
            self.load_time = usual(oid, context).load

        def load(self, data: Any) -> Any:
            try:
                return self.load_time(data)
            except psycopg.DataError:
                return bytes(data).decode()

    for name in ("date", "timestamp", "timestamptz"):
        connection.adapters.register_loader(name, TimeOrText)
