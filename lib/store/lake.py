"""The lake: one Delta table per input, read through DuckDB at pinned versions."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from urllib.parse import unquote

import duckdb
import pyarrow as pa
from deltalake import DeltaTable

from nightmill.lib.core import sql
from nightmill.lib.core.errors import UserError
from nightmill.lib.core.events import define_events
from nightmill.lib.store.folder import Folder

FILE_NUMBER = "_delivery"
"""The column that says which file first brought a row."""
HIDDEN = (FILE_NUMBER, "_row")
"""The columns that ingest keeps for itself. Users do not see them."""
LOG, COMMITS = "_delta_log", "[0-9]*.json"


@dataclass(frozen=True)
class Lake:
    store: Folder

    @property
    def root(self) -> Path:
        """Where DuckDB reads the tables' files."""
        return self.store.local

    def folder(self, table: str) -> Folder:
        if sign := re.search(r"[\[\]|]|%[0-9a-fA-F]{2}", str(self.root.resolve())):
            raise UserError(f"Delta tables cannot lie under a path with '{sign[0]}' in it. Move {self.root.parent}.")
        return self.store / table

    @contextmanager
    def opened(self, table: str, version: int | None = None) -> Iterator[DeltaTable]:
        with (folder := self.folder(table)).through_delta() as options:
            yield DeltaTable(folder.uri, version=version, storage_options=options)

    def versions(self, *, inputs: bool = False) -> dict[str, int]:
        """The newest version of every table that users can query. The `inputs` of queries have a dot in their names."""
        commits = self.store.find(f"[!_.]*/{LOG}/{COMMITS}")
        newest = {commit.partition("/")[0]: _version(commit) for commit in commits}
        return {table: newest[table] for table in sorted(newest) if inputs or "." not in table}

    def version(self, table: str) -> int | None:
        return max(map(_version, (self.folder(table) / LOG).find(COMMITS)), default=None)

    def sizes(self, table: str, version: int) -> dict[str, int]:
        """The bytes of each data file, by its name in the table's folder."""
        return dict(self._snapshot(table, version).sizes)

    def files(self, table: str, version: int) -> list[str]:
        """Local paths."""
        names = self.sizes(table, version)
        folder = self.folder(table).fetch(names)
        return sorted(str(folder / name) for name in names)

    def schema(self, table: str, version: int) -> pa.Schema:
        return self._snapshot(table, version).schema

    def _snapshot(self, table: str, version: int) -> "_Snapshot":
        commit = (self.folder(table) / LOG).read(f"{version:020}.json")
        return _read_snapshot(self, table, version, commit and sha256(commit).digest())

    def rows(self, db: duckdb.DuckDBPyConnection, table: str, version: int) -> str:
        """A query for `db` over the table as it is stored."""
        # The empty relation gives a column that came later to the files from before it, and a shape to no files.
        shape = f"_shapes.{sql.name(table)}"
        db.execute(f"create schema if not exists _shapes; drop table if exists {shape}")
        db.from_arrow(pa.RecordBatchReader.from_batches(self.schema(table, version), [])).create(shape)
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
            rows = f"select {columns} from ({self.rows(db, table, version)}) where {visible}"
            if table == "events":
                define_events(db, rows)
            else:
                db.execute(f"create view {sql.name(table)} as {rows}")
        return db


@dataclass(frozen=True)
class _Snapshot:
    schema: pa.Schema
    sizes: Mapping[str, int]


@lru_cache(maxsize=16)
def _read_snapshot(lake: Lake, table: str, version: int, commit_digest: bytes | None) -> _Snapshot:
    """Delta replays the log on each opening. The digest tells a version from that of a table which was made anew."""
    with lake.opened(table, version) as delta:
        actions = pa.RecordBatchReader.from_stream(delta.get_add_actions()).read_all()
        sizes = dict(zip(map(unquote, actions["path"].to_pylist()), actions["size_bytes"].to_pylist(), strict=True))
        return _Snapshot(pa.schema(delta.schema().to_arrow()), sizes)


def _version(commit: str) -> int:
    return int(commit.rpartition("/")[2].partition(".")[0])
