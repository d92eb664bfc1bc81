"""A query's result in parts, so that a night computes only those that its new and changed rows reach.

A part is what the query gives for a range of the fact rows, by their `_row`, which rises as files arrive. Rows that
must be seen together, such as an order's lines under a window, go with the first of them.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import duckdb
from deltalake.exceptions import DeltaError

from nightmill.lib.core import sql
from nightmill.lib.core.errors import UserError
from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.tables import LINE, LINE_BITS, plain
from nightmill.lib.ingest.transform.queries import Query
from nightmill.lib.ingest.transform.views import as_the_query_names_them
from nightmill.lib.ingest.waiting import Waiting
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.lake_writer import integers

PART_ROWS = 250_000
MOST_REMEMBERED = 2000
"""Of the rows that wait. With more, each night looks for them among all rows."""
LOWEST, HIGHEST = -(2**63) + 1, 2**63 - 1


@dataclass
class Parts:
    """`db` is a `sandbox`. Part i has the fact rows from `bounds[i]` up to `bounds[i + 1]`."""

    db: sql.Connection
    lake: Lake
    query: Query
    versions: Mapping[str, int | None]
    files: Mapping[str, Sequence[IngestedFile]]
    """Both by input."""

    def __post_init__(self) -> None:
        self._plan = self.query.plan
        self.db.execute("create schema _stored; create schema _named; create schema _changed")
        for name, version in self.versions.items():
            rows = "select 0::bigint as _row where false"
            rows = rows if version is None else self.lake.rows(self.db, self.query.tables[name], version)
            self.db.execute(f"""
                create view {_stored(name)} as {rows};
                create view {_named(name)} as select {self._named_columns(name, rows)} from {_stored(name)};
            """)
            self._expose(name, _stored(name))

    def reached(self, bounds: Sequence[int], earlier: Mapping[str, int | None]) -> set[int] | None:
        """The parts that the inputs' changes since their `earlier` versions reach. None if it may be all."""
        rows = []
        for name in self.versions:
            if not self._find_changes(name, earlier.get(name)):
                return None
            if sql.has_rows(self.db, changed := f"from {_changed(name)}"):
                if not self._plan.split_by or not (facts := self._facts_joined_to(name, changed)):
                    return None
                rows.append(facts)
        if not rows:
            return set()
        found = " union all by name ".join(f"({one})" for one in rows)
        if self._plan.split_by != LINE:
            found = f"({found}) union all by name ({self._with_their_groups(found)})"
        parts = sql.column(self.db, f"select distinct _row from ({found}) where _row < {bounds[-1]}")
        return {bisect_right(bounds, row) - 1 for row in parts}

    def extended(self, bounds: Sequence[int]) -> list[int]:
        """With parts for the fact rows beyond the last bound."""
        if not self._plan.split_by:
            return [LOWEST, HIGHEST]
        rows = f"select _row from {_stored(self._plan.facts)} where _row >= {bounds[-1]} order by _row"
        numbers = self.db.sql(rows).fetchnumpy()["_row"]
        ends = [*numbers[PART_ROWS::PART_ROWS], *(numbers[-1:] + 1)]
        return [*bounds, *map(int, ends)]

    def result(self, start: int, end: int) -> duckdb.DuckDBPyRelation:
        facts, within = self._plan.facts, f"between {start} and {end - 1}"
        rows = f"from {_stored(facts)} where _row {within}"
        if self._plan.split_by not in (LINE, None):
            grouped = self._with_their_groups(f"from {_named(facts)} where _row {within}")
            first = f"min(_row) over (partition by {sql.name(self._plan.split_by)})"
            self.db.execute(f"create or replace table _members as select _row {grouped} qualify {first} {within}")
            rows = f"from {_stored(facts)} semi join _members using (_row) order by _row"
        if self._plan.split_by:
            # As a table its size is known, so that DuckDB looks its rows up in the other inputs and not the reverse.
            self.db.execute(f"create or replace table _part as {rows}")
            self._expose(facts, "_part")
        return self.db.sql(self.query.text)

    def waiting(self, earlier: Sequence[Waiting] | None) -> Iterator[Waiting]:
        """The rows that a join drops for lack of a partner. With those that did `earlier`, only changes are read."""
        for name, join in self._plan.joins.items():
            sides = [(join.parent, join.parent_columns), (name, join.columns)]
            directions = [sides, sides[::-1]] if name == self._plan.header else [sides]
            for (own, columns), (other, others) in directions if join.plain and join.inner else ():
                on, rows, partners = _equal(columns, others), _named(own), _named(other)
                known = [one for one in earlier or () if (one.input, one.waits_for) == (own, other)]
                if earlier is not None and all(one.rows == len(one.numbers) for one in known):
                    self.db.execute(f"""
                        create or replace table _doubtful as
                        from {rows} where _row in {integers(number for one in known for number in one.numbers)}
                        union from {rows} semi join {_changed(own)} using (_row)
                        union from {rows} as own semi join {_changed(other)} as other on {on}
                    """)
                    rows, partners = "_doubtful", f"(from {partners} as other semi join _doubtful as own on {on})"
                [(count, numbers)] = self.db.execute(f"""
                    select count(*), min(_row, {MOST_REMEMBERED})
                    from {rows} as own anti join {partners} as other on {on}
                """).fetchall()
                if count:
                    file = next((file.name for file in self.files[own] if file.number == numbers[0] >> LINE_BITS), None)
                    line = numbers[0] & ((1 << LINE_BITS) - 1) if file else None
                    yield Waiting(self.query.table, own, other, count, file, line, numbers)

    def _expose(self, name: str, rows: str) -> None:
        columns = as_the_query_names_them(
            self.db.sql(f"from {rows}").columns, self._plan.usages[name], self.files[name]
        )
        self.db.execute(f"create or replace view main.{sql.name(name)} as select {columns} from {rows}")

    def _named_columns(self, name: str, rows: str) -> str:
        return f"_row, {self._plan.usages[name].by_plain_name(self.db.sql(rows).columns)}"

    def _find_changes(self, name: str, earlier: int | None) -> bool:
        """Make `_changed.<name>`, the rows that came or went. A stored row never changes, and neither does a file."""
        table, version = self.query.tables[name], self.versions[name]
        try:
            old, new = (set(() if one is None else self.lake.files(table, one)) for one in (earlier, version))
            gone, came = (self._rows_of(name, files) for files in (old - new, new - old))
            self.db.execute(f"""
                create table {_changed(name)} as
                from ({gone}) anti join ({came}) using (_row) union all from ({came}) anti join ({gone}) using (_row)
            """)
        except (DeltaError, OSError, UserError, duckdb.IOException):  # Retention or `forget` has removed that version.
            return False
        return True

    def _rows_of(self, name: str, files: Collection[str]) -> str:
        rows = f"from (from {_stored(name)} where false)"
        rows += f" union all by name from {sql.parquet_files(sorted(files))}" if files else ""
        return f"select {self._named_columns(name, rows)} from ({rows})"

    def _facts_joined_to(self, name: str, rows: str) -> str | None:
        while name != self._plan.facts:
            if not (join := self._plan.joins.get(name)) or not join.plain:
                return None
            condition = _equal(join.parent_columns, join.columns)
            name, rows = join.parent, f"from {_named(join.parent)} as own semi join ({rows}) as other on {condition}"
        return rows

    def _with_their_groups(self, rows: str) -> str:
        key = sql.name(plain(str(self._plan.split_by)))
        same = f"own.{key} is not distinct from other.{key}"
        return f"from {_named(self._plan.facts)} as own semi join ({rows}) as other on {same}"


def _stored(name: str) -> str:
    return f"_stored.{sql.name(name)}"


def _named(name: str) -> str:
    return f"_named.{sql.name(name)}"


def _changed(name: str) -> str:
    return f"_changed.{sql.name(name)}"


def _equal(own: Sequence[str], other: Sequence[str]) -> str:
    return " and ".join(
        f"own.{sql.name(left)} = other.{sql.name(right)}" for left, right in zip(own, other, strict=True)
    )
