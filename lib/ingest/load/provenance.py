"""What every file said, so that a table can be merged again without its files. Delta's readers pass it over.

A stored row never changes, and is known by its `_row`: the number of the file that brought it in the upper 32 bits and
its line in the lower, or a negative number if a later merge made it. It is in the table or in `_former`. A line that a
stored row already holds is not stored again: `_claims` has it, in runs, so an overlap costs a few bytes.
Both are written before the table's commit, and do no harm if that never comes.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import duckdb
import pyarrow.parquet as pq

from nightmill.lib.core import sql
from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.load.views import LINE_BITS, conformed
from nightmill.lib.store.folder import Folder
from nightmill.lib.store.lake_writer import integers

CLAIMS, FORMER = "_claims", "_former"


@dataclass(frozen=True)
class Provenance:
    """It reads the table's rows from the view `held`."""

    db: duckdb.DuckDBPyConnection
    folder: Folder
    types: Mapping[str, str]

    def lines(self, files: Sequence[IngestedFile]) -> str:
        """A query for the files' lines, as they were read."""
        numbers, stored = integers(one.number for one in files), sql.names([*self.types, "_row"])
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
                from ({self._claims()}) where _by in {numbers}
            ), placed as (
                select _row, _by, _row + shift as _line from claimed where shift is not null
                union all
                select _row, _by, -row_number() over (partition by _by order by _row desc)
                from (select distinct _by, _row from claimed where shift is null)
            )
            select {values}, _delivery::int as _delivery, _line, null::bigint as _row from (
                select *, _row >> {LINE_BITS} as _delivery, _row & {(1 << LINE_BITS) - 1} as _line
                from stored where _row >> {LINE_BITS} in {numbers}
                union all select * from stored join placed using (_row)
            )
        """

    def keep_lines(self, lines: str, files: Sequence[IngestedFile], rows: str) -> None:
        """Store lines that are not in the table under their own `_row`. `rows` are table rows that may hold them."""
        layouts = defaultdict(list)
        for one in files:
            layouts[one.columns].append(one.number)
        for columns, numbers in layouts.items():
            own, content = f"from ({lines}) where _delivery in {integers(numbers)}", f"hash({sql.names(columns)})"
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
