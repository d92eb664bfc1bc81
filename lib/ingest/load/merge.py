"""Bringing a table from one ledger to the next, in one commit.

The table is always what `resolving` makes of the standing files, oldest first. Files that are newer than all that they
meet go on from the table's rows. Any other change resolves the files that it touches again, from `provenance`.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import duckdb

from nightmill.lib.core import sql
from nightmill.lib.ingest.ledger import IngestedFile, Ledger
from nightmill.lib.ingest.load.provenance import Provenance
from nightmill.lib.ingest.load.related_files import connected, standing
from nightmill.lib.ingest.load.resolving import Resolver
from nightmill.lib.ingest.load.views import LINE_BITS, open_views
from nightmill.lib.ingest.normalize.reader import TypedRows
from nightmill.lib.ingest.normalize.times import measure_precision
from nightmill.lib.ingest.rejects import drop_rejects, keep_rejects, strip_rejects
from nightmill.lib.ingest.tables import Shape, shape_of
from nightmill.lib.store.lake import HIDDEN, Lake
from nightmill.lib.store.lake_writer import append_rows, integers, replace_all, replace_deliveries


@dataclass(frozen=True)
class Change:
    written: Counter[int] = field(default_factory=Counter)
    """By file, the rows that it added or changed."""
    updated: int = 0
    removed: int = 0


class Merge:
    """`resolve` works out the rows, `compare` sets them against the table, and `commit` writes them."""

    def __init__(
        self,
        db: duckdb.DuckDBPyConnection,
        lake: Lake,
        table: str,
        before: Ledger,
        after: Ledger,
        typed: Sequence[TypedRows] = (),
    ) -> None:
        """`typed` has the lines of the files that are new in `after`, and may have those of refused files."""
        self._db, self._lake, self._table = db, lake, table
        numbers = {one.number for one in after.files}
        typed = [replace(rows, files=[one for one in rows.files if one.number in numbers]) for rows in typed]
        self._typed = [rows for rows in typed if rows.files]
        self._before, self._after, self._shape = before, after, shape_of(table)
        self._arriving = [one for rows in typed for one in rows.files]
        self._live = [one for one in after.files if not one.retracted]
        self._standing = standing(after.files)
        self._columns = open_views(db, lake, table, self._live, self._typed)
        self._provenance = Provenance(db, lake.folder(table), self._columns.types)
        self._fresh = {one.number for one in self._arriving}
        self._again = _to_resolve_again(before, after, self._fresh, self._shape)

    def resolve(self, refusable: Collection[int] = ()) -> dict[int, str]:
        """Returns why any of the `refusable` files must stay out. Doubts about other files are passed over."""
        files = [one for one in self._standing if one.number in (self._again or self._fresh)]
        lines = f"from incoming where _delivery in {integers(one.number for one in files)}"
        if earlier := [one for one in files if one.number not in self._fresh]:
            self._db.execute(f"create or replace table recalled as {self._provenance.lines(earlier)}")
            lines += " union all from recalled"
            measure_precision(self._db, "from recalled", [] if self._before.merged else earlier)
        self._db.execute(f"create or replace view lines as {lines}")
        settled = [] if self._again is not None else [one for one in self._standing if one.number not in self._fresh]
        self._resolver = Resolver(self._db, self._shape, self._columns.types, files, settled)
        self._resolver.run()
        faults: dict[int, str] = {}
        for doubt in self._resolver.doubts:
            files = [one for one in [*doubt.others, doubt.file] if one.number in refusable]
            if files and faults.keys().isdisjoint(one.number for one in files):
                other = doubt.others[-1] if files[-1] is doubt.file else doubt.file
                faults[files[-1].number] = f"it and {other.name} {doubt.cause}"
        return faults

    def compare(self) -> Change:
        self._change = self._go_on() if self._again is None else self._compare_with_held()
        return self._change

    def commit(self) -> None:
        for one in self._standing:
            one.log = self._resolver.logs.get(one.number, one.log)
        self._after.merged = True
        with self._after.replacing(self._before, self._lake, self._table) as commit:
            self._keep_rejects()
            self._keep_provenance()
            self._write(commit)

    def _keep_rejects(self) -> None:
        """A file's rejects go once none of the readings that it had is left."""
        if not self._before.merged:
            strip_rejects(self._db, self._lake, self._table, {one.name for one in self._arriving})
        left = {one.name for one in self._live if one.number not in self._fresh}
        had = {one.name for one in self._before.files if not (one.retracted and self._before.merged)}
        drop_rejects(self._lake, self._table, had - left)
        for rows in self._typed:
            if rows.rejected:
                keep_rejects(self._db, self._lake, self._table, rows.view, rows.files)

    def _go_on(self) -> Change:
        """Make `result`, the new rows and those around them; `added`, the rows to write; and `dropped`."""
        fresh = f"_delivery in {integers(self._fresh)}"
        self._db.execute(f"""
            create or replace view result as select * exclude (_id) from state;
            create or replace view added as from uncontested union all from result where {fresh};
            create or replace table dropped as
                select _row, _delivery from contested anti join state using (_row) where not coalesce({fresh}, false);
        """)
        if any(self._shape.has_key(one.columns) for one in self._arriving):
            written = self._by_file("added")
        else:
            written = Counter({one.number: one.rows for one in self._resolver.files})
            written -= self._by_file("contested") - self._by_file("state")
        return Change(written, updated=self._count("from dropped"), removed=0)

    def _compare_with_held(self) -> Change:
        """As `_go_on`. A row that the table has already keeps its `_row`, on which other files' claims rest."""
        assert self._again is not None
        outside = [one.number for one in self._standing if one.number not in self._again]
        snapshots = [one.number for one in self._standing if one.mode == "snapshot"]
        content = f"hash({sql.names(self._columns.types)})"
        numbered = f"{content} as _content, row_number() over (partition by _content order by _delivery, _line) as _nth"
        key, unused = sql.names(self._shape.key), -(self._after.next_number() << LINE_BITS)
        # An unchanged row is not written again for each new snapshot, so it may carry the number of an earlier one.
        as_it_is = f"_held = _delivery or list_contains({snapshots}::int[], _delivery) and {self._was_snapshot()}"
        self._db.execute(f"""
            create or replace view affected as from held where not list_contains({outside}::int[], _delivery);
            create or replace table places as
            select
                _delivery, _line, _same is null as _new, coalesce({as_it_is}, false) as _stays,
                coalesce(_same, _row, {unused} + row_number() over (order by _delivery, _line)) as _place
            from (select _delivery, _line, _row, {numbered} from resolved)
            left join (select _delivery as _held, _row as _same, {numbered} from affected) using (_content, _nth);

            create or replace view placed as
                select * replace (_place as _row) from resolved join places using (_delivery, _line);
            create or replace view result as select * exclude (_new, _stays, _place) from placed;
            create or replace view added as select * exclude (_new, _stays, _place) from placed where not _stays;
            create or replace table dropped as
                select _row, _delivery from affected anti join (from places where _stays) on _place = _row;
            create or replace view gone as from affected anti join places on _place = _row;
        """)
        keyed = f"from (from placed where _new and {self._shape.keyed}) semi join gone using ({key})"
        updated = self._count(keyed) if any(self._shape.has_key(one.columns) for one in self._standing) else 0
        removed = max(self._count("from gone") - updated, 0)
        return Change(self._by_file("(from places where _new)"), updated, removed)

    def _was_snapshot(self) -> str:
        numbers = [one.number for one in self._before.files if one.mode == "snapshot"]
        return f"list_contains({numbers}::int[], _held)" if self._before.merged else "false"

    def _keep_provenance(self) -> None:
        passed_over = self._fresh - {one.number for one in self._standing}
        if self._again is not None or passed_over:
            rows = "from result" if self._again is not None else "from resolved"
            self._provenance.keep_lines(f"from incoming anti join ({rows}) using (_row)", self._arriving, rows)
        elif self._resolver.matched:
            self._provenance.keep_lines("from contested anti join state using (_row)", self._arriving, "from result")
        if self._count("from dropped"):
            leaving = "from held semi join dropped using (_row) anti join result using (_row)"
            self._provenance.keep_displaced(leaving, [one.number for one in self._live])

    def _write(self, commit: int) -> None:
        touched, reshaped = self._by_file("dropped"), self._columns.reshaped
        if not (touched or reshaped or self._change.written):
            return
        rows = "from added"
        if touched or reshaped:
            # Delta replaces by a condition, so the other rows of the files concerned are written again.
            touched += self._by_file("added")
            owners = "true" if reshaped else f"_delivery in {integers(touched)}"
            rows += f" union all from (from held where {owners}) anti join dropped using (_row)"
        reader = self._db.sql(f"select {sql.names([*self._columns.stored, *HIDDEN])} from ({rows})")
        batches = reader.to_arrow_reader(100_000)
        if reshaped:
            replace_all(self._lake, self._table, batches, commit)
        elif touched:
            replace_deliveries(self._lake, self._table, touched, batches, commit)
        else:
            append_rows(self._lake, self._table, batches, commit)

    def _by_file(self, rows: str) -> Counter[int]:
        return Counter(dict(self._db.execute(f"select _delivery, count(*) from {rows} group by all").fetchall()))

    def _count(self, rows: str) -> int:
        return int(self._db.execute(f"select count(*) from ({rows})").fetchall()[0][0])


def merge_order(files: Sequence[IngestedFile]) -> list[tuple[int, str, int]]:
    """What decides a table's rows: its standing files in order, each with its mode and the first file of its source."""
    firsts: dict[str, int] = {}
    return [(one.number, one.mode, firsts.setdefault(one.source, one.number)) for one in files]


def _to_resolve_again(before: Ledger, after: Ledger, fresh: Collection[int], shape: Shape) -> set[int] | None:
    """The files, among those that stand or stood, whose rows must be resolved anew. None if `fresh` can just go on."""
    stood, files = standing(before.files), standing(after.files)
    everything = [*stood, *files]
    if not before.merged:
        return {one.number for one in everything}
    numbers = {one.number for one in stood} & {one.number for one in files}
    changed = {one.number for one in everything} - numbers - set(fresh)
    then, now = (merge_order([one for one in own if one.number in numbers]) for own in (stood, files))
    changed |= {one[0] for old, new in zip(then, now, strict=True) if old != new for one in (old, new)}
    snapshots = {one.number for one in everything if one.mode == "snapshot"}
    first = next((place for place, one in enumerate(files) if one.number in fresh), len(files))
    rivals = [one for place, one in enumerate(files) if place >= first or one.number in snapshots]
    if not changed and connected(rivals, fresh, shape) <= set(fresh):
        return None
    return connected(everything, {*changed, *fresh, *snapshots}, shape)
