"""Bringing `out/` and the lake's history in line with a flow's release in service. Safe to repeat after a crash."""

import re
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal

import duckdb
from deltalake import CommitProperties, Transaction
from pydantic.dataclasses import dataclass

from nightmill.lib.core import sql
from nightmill.lib.core.errors import UserError
from nightmill.lib.store.atomic import replacing, stamp
from nightmill.lib.store.compaction import TARGET_BYTES
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.lake_writer import write_rows
from nightmill.lib.store.workspace import Workspace


@dataclass(frozen=True)
class View:
    """What `nightmill show user` or `nightmill show item` prints of a table."""

    kind: Literal["user", "item"]
    title: str
    query: str
    """A SELECT, in which `$id` is the id as text. `_titled` has the catalogue's `item_id` and `title`, or no rows."""


@dataclass(frozen=True)
class Output:
    """A table that a flow releases."""

    key: tuple[str, ...] = ()
    """The columns that its rows are looked up by: an index in a database, and the key in Redis."""
    order: str | None = None
    """Where a key has several rows, their order in SQL."""
    history: str | None = None
    """For a table with a `release` column, the lake table that keeps the rows of every release."""
    show: View | None = None


def check_tables(files: Mapping[str, Path], outputs: Mapping[str, Output], user_columns: Collection[str]) -> None:
    """Refuse a draft's tables that could not be queried, delivered or erased from."""
    if outputs and not files:
        raise UserError(f"The flow wrote none of its tables: {', '.join(outputs)}.")
    seen, db = set[str](), sql.connect()
    for name, file in files.items():
        if name not in outputs:
            raise UserError(f"The flow wrote the table '{name}', which its spec's `outputs` lack.")
        try:
            rows = db.sql(f"from {sql.parquet_files([str(file)])}")
            kinds, empty = dict(zip(rows.columns, map(str, rows.types), strict=True)), not rows.limit(1).fetchall()
        except duckdb.Error:
            raise UserError(f"The table '{name}' is not a Parquet file.") from None
        seen |= kinds.keys()
        if missing := [column for column in outputs[name].key if column not in kinds]:
            raise UserError(f"The table '{name}' lacks the column '{missing[0]}' of its `key`.")
        for column in kinds.keys() & {"user_id", *user_columns}:
            if not empty and not re.fullmatch(r"VARCHAR|\w*INT(EGER)?|ENUM.*|\"NULL\"", kinds[column]):
                raise UserError(f"{name}.{column} is {kinds[column]}. `forget` needs one id in a row, as text.")
    if missing := [column for column in user_columns if column not in seen]:
        raise UserError(f"No table has the column '{missing[0]}' that `user_columns` names.")


def follow_outputs(workspace: Workspace, flow: str, outputs: Mapping[str, Output]) -> None:
    releases = workspace.releases(flow)
    release = releases.in_service()
    if release is None:
        return
    tables = release.tables()
    for name, file in tables.items():
        if history := outputs.get(name, Output()).history:
            _keep_history(file, release.manifest().number, workspace.lake, history)
        copy = workspace.out / file.name
        if not copy.exists() or stamp(copy) != stamp(file):
            # A copy and not a hard link, so that nothing done to `out/` can reach the release.
            with replacing(copy) as draft:
                shutil.copy2(file, draft)
    for name in releases.table_names() - set(tables):
        (workspace.out / f"{name}.parquet").unlink(missing_ok=True)


def _keep_history(file: Path, number: int, lake: Lake, table: str) -> None:
    """Append a release's own rows, once: the commit that holds them also records the release's number."""
    if lake.version(table) is not None:
        with lake.opened(table) as delta:
            if (delta.transaction_version("release") or 0) >= number:
                return
    with sql.connect() as db:
        rows = db.sql(f"from {sql.parquet_files([str(file)])}").filter(f"release = {number:d}")
        commit = CommitProperties(app_transactions=[Transaction("release", number)])
        # Delta's allocator keeps the memory of whole files for the rest of the night.
        how = {"mode": "append", "schema_mode": "merge", "target_file_size": TARGET_BYTES}
        write_rows(lake, table, sql.batches(db, rows, 50_000), commit_properties=commit, **how)
