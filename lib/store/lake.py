"""The lake: one Delta table per input, read through DuckDB at pinned versions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from urllib.parse import unquote

import duckdb
import pyarrow as pa
from deltalake import DeltaTable

from nightmill.lib.errors import UserError
from nightmill.lib.store import sql

DELIVERY = "_delivery"
"""The column that says which file first brought a row."""
HIDDEN = (DELIVERY, "_row")
"""The columns that ingest keeps for itself. Users do not see them."""


@dataclass(frozen=True)
class Lake:
    root: Path

    def path(self, table: str) -> Path:
        if sign := re.search(r"[\[\]|]|%[0-9a-fA-F]{2}", str(self.root.resolve())):
            raise UserError(f"Delta tables cannot lie under a path with '{sign[0]}' in it. Move {self.root.parent}.")
        return self.root / table

    def versions(self) -> dict[str, int]:
        """The newest version of every table that users can query."""
        tables = sorted({commit.parents[1].name for commit in self.root.glob("[!_.]*/_delta_log/*.json")})
        return {table: DeltaTable(self.path(table)).version() for table in tables}

    def files(self, table: str, version: int) -> list[str]:
        actions = pa.table(DeltaTable(self.path(table), version=version).get_add_actions())
        return sorted(str(self.path(table) / unquote(file)) for file in actions["path"].to_pylist())

    def version(self, table: str) -> int | None:
        return DeltaTable(self.path(table)).version() if any(self.path(table).glob("_delta_log/*.json")) else None

    def schema(self, table: str, version: int) -> pa.Schema:
        return pa.schema(DeltaTable(self.path(table), version=version).schema().to_arrow())

    def rows(self, db: duckdb.DuckDBPyConnection, table: str, version: int) -> str:
        """A query for `db` over the table as it is stored."""
        # The empty relation gives a column that came later to the files from before it, and a shape to no files.
        shape = f"_shapes.{sql.name(table)}"
        db.execute(f"create schema if not exists _shapes; drop table if exists {shape}")
        db.from_arrow(self.schema(table, version).empty_table()).create(shape)
        files = self.files(table, version)
        return f"from {shape} union all by name from {sql.parquet_files(files)}" if files else f"from {shape}"

    def connect(self, versions: Mapping[str, int], as_of: datetime | None = None) -> duckdb.DuckDBPyConnection:
        """A connection with a view per table, named after it. Rows whose `time` is later than `as_of` are hidden."""
        db = sql.connect()
        for table, version in versions.items():
            schema = self.schema(table, version)
            columns = ", ".join(sql.name(column) for column in schema.names if column not in HIDDEN)
            visible = "true"
            if as_of is not None and "time" in schema.names and pa.types.is_timestamp(schema.field("time").type):
                visible = f"time is null or time <= {sql.literal(as_of.isoformat())}::timestamptz"
            rows = self.rows(db, table, version)
            db.execute(f"create view {sql.name(table)} as select {columns} from ({rows}) where {visible}")
        return db
