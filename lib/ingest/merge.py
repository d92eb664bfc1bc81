"""Bringing the good rows of `typed` into a lake table in one commit. Doing it again changes nothing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate

import duckdb
import pyarrow as pa

from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.provenance import LINE_BITS, keep_claims, keep_former
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import SQL_TYPES, shape_of
from nightmill.lib.store import sql
from nightmill.lib.store.lake import HIDDEN, Lake
from nightmill.lib.store.lake_writer import append_rows, integers, replace_deliveries


@dataclass(frozen=True)
class Change:
    new: int = 0
    updated: int = 0
    removed: int = 0


@dataclass(frozen=True)
class Merge:
    db: duckdb.DuckDBPyConnection
    lake: Lake
    source: Source
    arriving: Sequence[IngestedFile]
    """They all have the same columns."""
    earlier: Sequence[IngestedFile]
    own: Collection[int]
    """The earlier deliveries that count as this source's."""

    def run(self) -> Change:
        stored = self._open_views()
        self._update_by_key(stored)
        self.db.execute("create or replace table repeats (_row bigint, _of bigint)")
        if self.source.mode == "snapshot":
            return self._replace(stored)
        self._find_repeats()
        self._keep_provenance(stored)
        added = "from unkeyed anti join repeats using (_row) union all by name from keyed where _new"
        updated, good = self._count("from keyed where _changed and not _new"), sum(one.rows for one in self.arriving)
        new = self._count(added) if self._count("from keyed") else good - self._count("from repeats")
        if updated:
            # An updated row stays with the delivery that first brought it, whose other rows are written again.
            touched = self._numbers("from keyed where _changed and not _new")
            rest = f"{self._held_without('(from keyed where _changed)')} and _delivery in {integers(touched)}"
            rows = f"{added} union all by name from keyed where _changed and not _new union all by name {rest}"
            self._write(rows, stored, touched)
        elif new:
            self._write(added, stored, ())
        return Change(new, updated)

    def _open_views(self) -> list[str]:
        """Make `incoming` and `held`, with the same columns, and return those that the table is to have."""
        table = self.source.table
        known = ", ".join(f"null::{SQL_TYPES[kind]} as {name}" for name, kind in shape_of(table).columns.items())
        version = self.lake.version(table)
        held = (
            "select null::int as _delivery where false" if version is None else self.lake.rows(self.db, table, version)
        )
        self.db.execute(f"""
            create or replace view incoming as
                select * exclude (_reason, _raw), (_delivery::bigint << {LINE_BITS}) + _line as _row from typed
                where _reason is null and _delivery in {integers(one.number for one in self.arriving)}
                union all by name (select {known} where false);
            create or replace view held as from ({held}) union all by name (from incoming where false);
            create or replace view unkeyed as from incoming where not ({shape_of(table).keyed});
        """)
        before = [] if version is None else self.lake.schema(table, version).names
        return [name for name in dict.fromkeys([*before, *self.arriving[0].columns]) if name not in HIDDEN]

    def _update_by_key(self, stored: list[str]) -> None:
        """Make `keyed`: the last row for each key. Columns that the files lack keep the lake's values."""
        shape, given = shape_of(self.source.table), self.arriving[0].columns
        columns = dict.fromkeys([*stored, *shape.key])
        values = ", ".join(f"{'fresh' if name in given else 'old'}.{sql.name(name)}" for name in columns)
        differs = " or ".join(f"fresh.{name} is distinct from old.{name}" for name in map(sql.name, given))
        owner = "fresh._delivery" if self.source.mode == "snapshot" else "coalesce(old._delivery, fresh._delivery)"
        wanted = shape.keyed if self._count(f"from incoming where {shape.keyed} limit 1") else "false"
        self.db.execute(f"""
            create or replace table versions as
            select *, _delivery = max(_delivery) over (partition by {_listed(shape.key)}) as _latest
            from incoming where {wanted}
            qualify _line = max(_line) over (partition by {_listed(shape.key)}, _delivery);

            create or replace table keyed as
            select
                {values}, {owner} as _delivery, old._delivery is null as _new, {differs} as _changed,
                if(_changed, fresh._row, old._row) as _row, fresh._row as _given, old._row as _old
            from (from held where {wanted}) as old
            right join (from versions where _latest) as fresh on {_same("fresh", "old", shape.key)}
        """)

    def _find_repeats(self) -> None:
        """Fill `repeats`. The lake keeps a row as many times as the one file that has it most often."""
        everything = [*self.earlier, *self.arriving]
        scopes = [one.origin if self.source.mode == "append" else 0 for one in everything]
        self.db.register("scopes", pa.table({"_delivery": [one.number for one in everything], "_scope": scopes}))
        given = set(self.arriving[0].columns)
        if shared := self._overlapping():
            compared = _listed([*given, "_scope"])
            self.db.execute(f"""
                insert into repeats select _row, min(_row) over (partition by {compared}, _nth) as _of
                from (
                    select *, row_number() over (partition by _delivery, {compared} order by _line) as _nth
                    from ({shared}) join scopes using (_delivery)
                )
                qualify _of < _row
            """)
        # Where a source's export has gained or lost columns, rows are compared on those that both versions have.
        layouts: dict[frozenset[str], list[int]] = {}
        spans = [one.span for one in self.arriving if one.span]
        span = (min(spans)[0], max(end for _, end in spans)) if len(spans) == len(self.arriving) else None
        for one in self.earlier:
            columns = frozenset(one.columns)
            related = columns == given or (one.number in self.own and (columns < given or columns > given))
            if related and columns and not (span and one.span and (one.span[1] < span[0] or span[1] < one.span[0])):
                layouts.setdefault(columns & given, []).append(one.number)
        for columns in sorted(layouts, key=len, reverse=True):
            old = f"from held join scopes using (_delivery) where _delivery in {integers(layouts[columns])}"
            if span and "time" in columns:
                old += f" and time between {_moment(span[0])} and {_moment(span[1])}"
            self._pair_off("from unkeyed join scopes using (_delivery)", old, [*columns, "_scope"])

    def _overlapping(self) -> str | None:
        """A query for the arriving rows that lie in the time span of another arriving file, if there can be any."""
        spans = sorted((*one.span, one.number) for one in self.arriving if one.span)
        if len(spans) < len(self.arriving):
            return "from unkeyed" if len(self.arriving) > 1 else None
        starts, ends, numbers = zip(*spans, strict=True)
        reached = list(accumulate(ends[:-1], max))
        if all(end < start for end, start in zip(reached, starts[1:], strict=True)):
            return None
        edges = {"_delivery": numbers, "_earlier_end": [None, *reached], "_later_start": [*starts[1:], None]}
        self.db.register("edges", pa.table(edges))
        return "from unkeyed join edges using (_delivery) where time <= _earlier_end or time >= _later_start"

    def _pair_off(self, fresh: str, old: str, columns: Collection[str]) -> None:
        """Among rows that are equal in `columns`, the nth fresh one repeats the nth old one, if there is one."""
        self.db.execute(f"""
            insert into repeats
            with fresh as (
                select *, row_number() over (partition by {_listed(columns)} order by _row) as _nth
                from ({fresh}) anti join repeats using (_row)
            ),
            old as (select {_listed(columns)}, list_sort(list(_row)) as _rows from ({old}) group by all)
            select _row, _rows[_nth] from fresh join old on {_same("fresh", "old", columns)} where _nth <= len(_rows)
        """)

    def _replace(self, stored: list[str]) -> Change:
        """A snapshot takes the place of all that its source delivered before."""
        own, keyed = f"_delivery in {integers(self.own)}", shape_of(self.source.table).keyed
        self._pair_off("from unkeyed", f"from held where {own} and not ({keyed})", self.arriving[0].columns)
        others = self._held_without("keyed")
        removed = f"{others} and {own} and _row not in (select _of from repeats)"
        self._keep_provenance(stored, removed)
        change = Change(
            new=self._count("from keyed where _new") + self._count("from unkeyed anti join repeats using (_row)"),
            updated=self._count("from keyed where _changed and not _new"),
            removed=self._count(removed),
        )
        if change != Change():
            kept = "select * replace (coalesce(_of, _row) as _row) from unkeyed left join repeats using (_row)"
            rest = f"{others} and not list_contains({list(self.own)}::int[], _delivery)"
            self._write(
                f"{kept} union all by name from keyed union all by name {rest}", stored, self._numbers("from held")
            )
        return change

    def _keep_provenance(self, stored: list[str], removed: str | None = None) -> None:
        folder = self.lake.folder(self.source.table)
        # A row may repeat one of another arriving file, which itself repeats one of the lake.
        repeated = """
            select near._row, coalesce(far._of, near._of) as _of
            from repeats as near left join repeats as far on far._row = near._of
            union all select _given, _old from keyed where not _changed
        """
        keep_claims(self.db, folder, repeated)
        replaced = "from versions where not _latest union all by name from held where false"
        if self._count("from keyed where _changed and not _new"):
            replaced += " union all by name from held where _row in (select _old from keyed where _changed)"
        if removed:
            replaced += f" union all by name {removed}"
        keep_former(self.db, folder, f"select {_listed([*stored, *HIDDEN])} from ({replaced})")

    def _held_without(self, keys: str) -> str:
        shape = shape_of(self.source.table)
        found = f"exists (from {keys} as fresh where {_same('fresh', 'held', shape.key)})"
        return f"from held where not ({shape.keyed} and {found})"

    def _write(self, rows: str, stored: list[str], replaced: Collection[int]) -> None:
        with self.db.cursor() as cursor:
            # `typed` may be a view, which reads local times in the zone of whoever queries it.
            cursor.execute("set TimeZone = ?", self.db.execute("select current_setting('TimeZone')").fetchone())
            reader = cursor.sql(f"select {_listed([*stored, *HIDDEN])} from ({rows})").to_arrow_reader(100_000)
            if replaced:
                deliveries = {*replaced, *(one.number for one in self.arriving)}
                replace_deliveries(self.lake, self.source.table, deliveries, reader)
            else:
                append_rows(self.lake, self.source.table, reader)

    def _count(self, rows: str) -> int:
        return int(self.db.execute(f"select count(*) from ({rows})").fetchall()[0][0])

    def _numbers(self, rows: str) -> list[int]:
        return [number for (number,) in self.db.execute(f"select distinct _delivery from ({rows})").fetchall()]


def _moment(time: datetime) -> str:
    return f"{sql.literal(time.isoformat())}::timestamptz"


def _listed(columns: Collection[str]) -> str:
    return ", ".join(map(sql.name, columns))


def _same(left: str, right: str, columns: Collection[str]) -> str:
    return " and ".join(f"{left}.{name} is not distinct from {right}.{name}" for name in map(sql.name, columns))
