"""Bringing a table from one ledger to the next, in one commit.

The table is always what `resolving` makes of the active files, oldest first. Files that are newer than all that they
overlap are added to the table's rows. Any other change resolves the files that it touches again, from `provenance`.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from nightmill.lib.core import sql
from nightmill.lib.ingest.ledger import IngestedFile, Ledger, in_files, numbers, rows_by_file
from nightmill.lib.ingest.load.provenance import open_views
from nightmill.lib.ingest.load.related_files import active_files, connected
from nightmill.lib.ingest.load.resolving import Resolver
from nightmill.lib.ingest.normalize.reader import TypedRows
from nightmill.lib.ingest.normalize.times import measure_precision
from nightmill.lib.ingest.rejects import drop_rejects, keep_rejects, strip_rejects
from nightmill.lib.ingest.tables import LINE_BITS, TableSchema, schema_of
from nightmill.lib.store.lake import HIDDEN, Lake
from nightmill.lib.store.lake_writer import append_rows, integers, replace_all, replace_rows_of_files


@dataclass(frozen=True)
class MergeCounts:
    written: Counter[int] = field(default_factory=Counter)
    """By file, the rows that it added or changed."""
    updated: int = 0
    removed: int = 0


@dataclass
class Merge:
    """`resolve` works out the rows, `compare` sets them against the table, and `commit` writes them."""

    db: sql.Connection
    lake: Lake
    table: str
    before: Ledger
    after: Ledger
    typed: Sequence[TypedRows] = ()
    """The lines of the files that are new in `after`. Those of refused files are passed over."""

    def __post_init__(self) -> None:
        kept, self._shape = numbers(self.after.files), schema_of(self.table)
        typed = [replace(rows, files=[file for file in rows.files if file.number in kept]) for rows in self.typed]
        self.typed = [rows for rows in typed if rows.files]
        self._arriving = [file for rows in typed for file in rows.files]
        self._live = [file for file in self.after.files if not file.retracted]
        self._active, self._fresh = active_files(self.after.files), numbers(self._arriving)
        self._provenance = open_views(self.db, self.lake, self.table, self._live, self.typed)
        self._again = _to_resolve_again(self.before, self.after, self._fresh, self._shape)

    def resolve(self, refusable: Collection[int] = ()) -> dict[int, str]:
        """Returns why any of the `refusable` files must stay out. Ambiguities of other files are ignored."""
        files = [file for file in self._active if file.number in (self._again or self._fresh)]
        lines = f"from incoming where {in_files(files)}"
        if earlier := [file for file in files if file.number not in self._fresh]:
            self.db.execute(f"create or replace table recalled as {self._provenance.lines(earlier)}")
            lines += " union all from recalled"
            measure_precision(self.db, "from recalled", [] if self.before.merged else earlier)
        self.db.execute(f"create or replace view lines as {lines}")
        settled = [] if self._again is not None else [file for file in self._active if file.number not in self._fresh]
        self._resolver = Resolver(self.db, self._shape, self._provenance.types, files, settled)
        self._resolver.run()
        faults: dict[int, str] = {}
        for ambiguity in self._resolver.ambiguities:
            files = [file for file in [*ambiguity.others, ambiguity.file] if file.number in refusable]
            if files and faults.keys().isdisjoint(file.number for file in files):
                other = ambiguity.others[-1] if files[-1] is ambiguity.file else ambiguity.file
                faults[files[-1].number] = f"it and {other.name} {ambiguity.cause}"
        return faults

    def compare(self) -> MergeCounts:
        self._counts = self._add_to_held() if self._again is None else self._compare_with_held()
        return self._counts

    def commit(self) -> None:
        for file in self._active:
            file.log = self._resolver.logs.get(file.number, file.log)
        self.after.merged = True
        with self.after.replacing(self.before, self.lake, self.table) as commit:
            self._keep_rejects()
            self._keep_provenance()
            self._write(commit)

    def _keep_rejects(self) -> None:
        """A file's rejects go once none of the readings that it had is left."""
        if not self.before.merged:
            strip_rejects(self.db, self.lake, self.table, {file.name for file in self._arriving})
        left = {file.name for file in self._live if file.number not in self._fresh}
        had = {file.name for file in self.before.files if not (file.retracted and self.before.merged)}
        drop_rejects(self.lake, self.table, had - left)
        for rows in self.typed:
            if rows.rejected:
                keep_rejects(self.db, self.lake, self.table, rows.view, rows.files)

    def _add_to_held(self) -> MergeCounts:
        """Make `result`, the new rows and those around them; `added`, the rows to write; and `dropped`."""
        fresh = f"_delivery in {integers(self._fresh)}"
        self.db.execute(f"""
            create or replace view result as select * exclude (_id) from state;
            create or replace view added as from uncontested union all from result where {fresh};
            create or replace table dropped as
                select _row, _delivery from contested anti join state using (_row) where not coalesce({fresh}, false);
        """)
        if any(self._shape.has_key(file.columns) for file in self._arriving):
            written = rows_by_file(self.db, "added")
        else:
            written = Counter({file.number: file.rows for file in self._resolver.files})
            written -= rows_by_file(self.db, "contested") - rows_by_file(self.db, "state")
        return MergeCounts(written, updated=sql.count(self.db, "from dropped"), removed=0)

    def _compare_with_held(self) -> MergeCounts:
        """As `_add_to_held`. A row that the table has already keeps its `_row`, on which other files' claims rest."""
        assert self._again is not None
        outside = [file.number for file in self._active if file.number not in self._again]
        snapshots = [file.number for file in self._active if file.mode == "snapshot"]
        earlier = [file.number for file in self.before.files if file.mode == "snapshot" and self.before.merged]
        content = f"hash({sql.names(self._provenance.types)})"
        numbered = f"{content} as _content, row_number() over (partition by _content order by _delivery, _line) as _nth"
        key, unused = sql.names(self._shape.key), -(self.after.next_number() << LINE_BITS)
        # An unchanged row is not written again for each new snapshot, so it may carry the number of an earlier one.
        both = f"list_contains({snapshots}::int[], _delivery) and list_contains({earlier}::int[], _held)"
        self.db.execute(f"""
            create or replace view affected as from held where not list_contains({outside}::int[], _delivery);
            create or replace table places as
            select
                _delivery, _line, _same is null as _new, coalesce(_held = _delivery or {both}, false) as _stays,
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
        updated = sql.count(self.db, keyed) if any(self._shape.has_key(file.columns) for file in self._active) else 0
        removed = max(sql.count(self.db, "from gone") - updated, 0)
        return MergeCounts(rows_by_file(self.db, "(from places where _new)"), updated, removed)

    def _keep_provenance(self) -> None:
        passed_over = self._fresh - numbers(self._active)
        if self._again is not None or passed_over:
            rows = "from result" if self._again is not None else "from resolved"
            self._provenance.keep_lines(f"from incoming anti join ({rows}) using (_row)", self._arriving, rows)
        elif self._resolver.matched:
            self._provenance.keep_lines("from contested anti join state using (_row)", self._arriving, "from result")
        if sql.has_rows(self.db, "from dropped"):
            leaving = "from held semi join dropped using (_row) anti join result using (_row)"
            self._provenance.keep_displaced(leaving, [file.number for file in self._live])

    def _write(self, commit: int) -> None:
        touched, reshaped = rows_by_file(self.db, "dropped"), self._provenance.reshaped
        if not (touched or reshaped or self._counts.written):
            return
        rows = "from added"
        if touched or reshaped:
            # Delta replaces by a condition, so the other rows of the files concerned are written again.
            touched += rows_by_file(self.db, "added")
            owners = "true" if reshaped else f"_delivery in {integers(touched)}"
            rows += f" union all from (from held where {owners}) anti join dropped using (_row)"
        reader = self.db.sql(f"select {sql.names([*self._provenance.stored, *HIDDEN])} from ({rows})")
        batches = reader.to_arrow_reader(100_000)
        if reshaped:
            replace_all(self.lake, self.table, batches, commit)
        elif touched:
            replace_rows_of_files(self.lake, self.table, touched, batches, commit)
        else:
            append_rows(self.lake, self.table, batches, commit)


def merge_order(files: Sequence[IngestedFile]) -> list[tuple[int, str, int]]:
    """What decides a table's rows: its active files in order, each with its mode and the first file of its source."""
    firsts: dict[str, int] = {}
    return [(file.number, file.mode, firsts.setdefault(file.source, file.number)) for file in files]


def _to_resolve_again(before: Ledger, after: Ledger, fresh: Collection[int], schema: TableSchema) -> set[int] | None:
    """The files, active now or before, whose rows must be resolved again. None if `fresh` can just be added."""
    earlier, files = active_files(before.files), active_files(after.files)
    everything = [*earlier, *files]
    if not before.merged:
        return numbers(everything)
    staying = numbers(earlier) & numbers(files)
    changed = numbers(everything) - staying - set(fresh)
    then, now = (merge_order([file for file in own if file.number in staying]) for own in (earlier, files))
    changed |= {file[0] for old, new in zip(then, now, strict=True) if old != new for file in (old, new)}
    snapshots = {file.number for file in everything if file.mode == "snapshot"}
    first = next((place for place, file in enumerate(files) if file.number in fresh), len(files))
    rivals = [file for place, file in enumerate(files) if place >= first or file.number in snapshots]
    if not changed and connected(rivals, fresh, schema) <= set(fresh):
        return None
    return connected(everything, {*changed, *fresh, *snapshots}, schema)
