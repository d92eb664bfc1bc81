"""The lines of every file, so that a table can be merged again without its files. Delta's readers ignore them.

A stored row never changes, and is known by its `_row`: the number of the file that brought it in the upper 32 bits and
its line in the lower, or a negative number if a later merge made it. It is in the table or in `_former`. A line that a
stored row already holds is not stored again: `_claims` has it, in runs, so an overlap costs a few bytes.
Both are written before the table's commit, and do no harm if that never comes.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pyarrow.parquet as pq

from nightmill.lib.core import sql
from nightmill.lib.ingest.forgotten import user_column
from nightmill.lib.ingest.ledger import IngestedFile, in_files, numbers
from nightmill.lib.ingest.normalize.reader import TypedRows
from nightmill.lib.ingest.normalize.typed import as_text
from nightmill.lib.ingest.tables import LINE_BITS, SQL_TYPES, TableSchema, schema_of
from nightmill.lib.store.folder import Folder
from nightmill.lib.store.lake import HIDDEN, Lake
from nightmill.lib.store.lake_writer import integers

CLAIMS, FORMER = "_claims", "_former"
PLACE = {"_delivery": "INTEGER", "_line": "BIGINT", "_row": "BIGINT"}


@dataclass(frozen=True)
class Provenance:
    """It reads the table's rows from the view `held`."""

    db: sql.Connection
    folder: Folder
    types: Mapping[str, str]
    """Of the views: the stored columns, and the standard ones that no file has."""
    stored: Sequence[str]
    """The columns that the table is to have."""
    reshaped: bool
    """Whether the table loses a column, or one changes its type."""

    def lines(self, files: Sequence[IngestedFile]) -> str:
        """A query for the files' lines, as they were read."""
        wanted, stored = integers(numbers(files)), sql.names([*self.types, "_row"])
        former = " union all ".join([f"select {stored} from held where false", *self._former()])
        givers = {sql.name(name): integers(one.number for one in files if name in one.columns) for name in self.types}
        values = ", ".join(f"if(_delivery in {own}, {column}, null) as {column}" for column, own in givers.items())
        # Claims of format 1 have no line. What a file repeats usually comes before what it adds.
        return f"""
            with stored as (
                select {stored} from held
                union all select distinct on (_row) * from ({former}) anti join held using (_row)
            ), claimed as (
                select _by, _line - _first as shift, unnest(range(_first, _last + 1)) as _row
                from ({self._claims()}) where _by in {wanted}
            ), placed as (
                select _row, _by, _row + shift as _line from claimed where shift is not null
                union all
                select _row, _by, -row_number() over (partition by _by order by _row desc)
                from (select distinct _by, _row from claimed where shift is null)
            )
            select {values}, _delivery::int as _delivery, _line, null::bigint as _row from (
                select *, _row >> {LINE_BITS} as _delivery, _row & {(1 << LINE_BITS) - 1} as _line
                from stored where _row >> {LINE_BITS} in {wanted}
                union all select * from stored join placed using (_row)
            )
        """

    def keep_lines(self, lines: str, files: Sequence[IngestedFile], rows: str) -> None:
        """Store lines that are not in the table under their own `_row`. `rows` are table rows that may hold them."""
        layouts = defaultdict(list)
        for file in files:
            layouts[file.columns].append(file)
        for columns, alike in layouts.items():
            own, content = f"from ({lines}) where {in_files(alike)}", f"hash({sql.names(columns)})"
            self.db.execute(f"""
                create or replace table holders as
                select _delivery, _line, _of from (select _delivery, _line, {content} as content {own})
                join (select {content} as content, min(_row) as _of from ({rows}) group by all) using (content)
            """)
            runs = """
                select _delivery::bigint as _by, min(_of) as _first, max(_of) as _last, min(_line) as _line
                from (select *, _line - row_number() over (partition by _delivery, _of - _line order by _line) as run
                      from holders)
                group by _delivery, _of - _line, run
            """
            self._keep(CLAIMS, runs)
            self._keep_former(f"from ({own}) anti join holders using (_delivery, _line)")

    def keep_displaced(self, rows: str, files: Collection[int]) -> None:
        """Store rows that leave the table, if one of `files` brought or claims them."""
        claimed = f"select unnest(range(_first, _last + 1)) from ({self._claims()}) where _by in {integers(files)}"
        self._keep_former(f"from ({rows}) where _row >> {LINE_BITS} in {integers(files)} or _row in ({claimed})")

    def _keep_former(self, rows: str) -> None:
        self._keep(FORMER, f"select {sql.names([*self.types, '_row'])} from ({rows})")

    def _keep(self, name: str, rows: str) -> None:
        if sql.has_rows(self.db, rows):
            with (self.folder / name).replacing(f"{uuid.uuid4().hex}.parquet") as draft:
                self.db.sql(rows).write_parquet(str(draft), compression="zstd")

    def _claims(self) -> str:
        """A query for `_by`, a file, the `_first` and `_last` row of a run that it repeats, and its first `_line`."""
        shape = "select 0::bigint as _by, _by as _first, _by as _last, _by as _line where false"
        files = self._files(CLAIMS)
        return f"{shape} union all by name from {sql.parquet_files(files)}" if files else shape

    def _former(self) -> list[str]:
        """A query for each set of columns and types, since those may have changed over time."""
        by_schema = defaultdict(list)
        for file in self._files(FORMER):
            by_schema[str(pq.read_schema(file))].append(file)
        types = {**self.types, "_row": "BIGINT"}
        return [conformed(self.db, f"from {sql.parquet_files(files)}", types) for files in by_schema.values()]

    def _files(self, name: str) -> list[str]:
        return [str(file) for file in (self.folder / name).fetch().glob("[!.]*.parquet")]


def open_views(
    db: sql.Connection, lake: Lake, table: str, files: Sequence[IngestedFile], typed: Sequence[TypedRows]
) -> Provenance:
    """Make `held`, the table's rows, and `incoming`, the good lines of `typed`.

    `files` are all that the table is to hold or fall back on.
    """
    schema, version = schema_of(table), lake.version(table)
    held = "select 0 as _row where false" if version is None else lake.rows(db, table, version)
    before = {name: kind for name, kind in column_types(db, held).items() if name not in HIDDEN}
    known = dict(before)
    for rows in typed:
        known |= column_types(db, f"from {rows.view}")
    given = dict.fromkeys(name for file in files for name in file.columns) or before
    # `forget` finds a table's people, and its old versions, by their column.
    stored = [name for name in dict.fromkeys([*before, *given]) if name in given or name == user_column(before)]
    types = {name: known.get(name, "VARCHAR") for name in stored}
    types |= {name: SQL_TYPES[kind] for name, kind in schema.columns.items() if name not in known or name not in types}
    parts = [conformed(db, "select 0 as _row where false", types | PLACE)]
    parts += [conformed(db, _good_lines(db, schema, rows), types | PLACE) for rows in typed]
    db.execute(f"""
        create or replace view held as {conformed(db, f"select *, _row as _line from ({held})", types | PLACE)};
        create or replace view incoming as {" union all ".join(parts)};
    """)
    reshaped = any(name not in stored or types[name] != kind for name, kind in before.items())
    return Provenance(db, lake.folder(table), types, stored, reshaped)


def _good_lines(db: sql.Connection, schema: TableSchema, rows: TypedRows) -> str:
    """Of a file's lines with the same key, the last one counts."""
    lines = f"""
        select *, (_delivery::bigint << {LINE_BITS}) + _line as _row from {rows.view}
        where _reason is null and {in_files(rows.files)}
    """
    if not schema.has_key(rows.files[0].columns):
        return lines
    key, repeated = sql.names(schema.key), f"{rows.view}_repeated"
    db.execute(f"""
        create or replace table {repeated} as
        select _delivery, {key}, max(_line) as _last from ({lines}) group by all having count(*) > 1
    """)
    return f"from ({lines}) left join {repeated} using (_delivery, {key}) where coalesce(_line = _last, true)"


def column_types(db: sql.Connection, rows: str) -> dict[str, str]:
    relation = db.sql(rows)
    return dict(zip(relation.columns, map(str, relation.types), strict=True))


def conformed(db: sql.Connection, rows: str, types: Mapping[str, str]) -> str:
    """A query for exactly these columns. A feature that turned out to be text has 12001 for the number 12001.0."""
    given, values = {name.lower(): kind for name, kind in column_types(db, rows).items()}, []
    for name, kind in types.items():
        column = sql.name(name)
        if name.lower() not in given:
            values.append(f"null::{kind} as {column}")
        elif (given[name.lower()], kind) == ("DOUBLE", "VARCHAR"):
            values.append(f"{as_text(column)} as {column}")
        else:
            values.append(f"{column if given[name.lower()] == kind else f'try_cast({column} as {kind})'} as {column}")
    return f"select {', '.join(values)} from ({rows})"
