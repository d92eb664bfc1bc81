"""Bringing `out/` and the lake's history in line with a flow's release in service. Safe to repeat after a crash."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from deltalake import CommitProperties, Transaction

from nightmill.lib.core import sql
from nightmill.lib.store.atomic import replacing, stamp
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.lake_writer import write_rows
from nightmill.lib.store.workspace import Workspace


@dataclass(frozen=True)
class Output:
    """A table that a flow releases."""

    key: tuple[str, ...] = ()
    """The columns that its rows are looked up by: an index in a database, and the key in Redis."""
    order: str | None = None
    """Where a key has several rows, their order in SQL."""
    history: str | None = None
    """For a table with a `release` column, the lake table that keeps the rows of every release."""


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
        rows = db.sql(f"from {sql.parquet_files([str(file)])}").filter(f"release = {number:d}").to_arrow_reader()
        commit = CommitProperties(app_transactions=[Transaction("release", number)])
        write_rows(lake, table, rows, mode="append", schema_mode="merge", commit_properties=commit)
