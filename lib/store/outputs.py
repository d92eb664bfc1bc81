"""Bringing `out/` and the lake's history in line with a flow's release in service. Safe to repeat after a crash."""

import shutil
from pathlib import Path

from deltalake import CommitProperties, Transaction

from nightmill.lib.store import sql
from nightmill.lib.store.atomic import replacing, stamp
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.lake_writer import write_rows
from nightmill.lib.store.workspace import Workspace

HISTORIES = {"anomaly_scores": "anomaly_history"}
"""Output tables with a `release` column, and the lake table that keeps the rows of every release."""


def follow_outputs(workspace: Workspace, flow: str) -> None:
    releases = workspace.releases(flow)
    release = releases.in_service()
    if release is None:
        return
    tables = release.tables()
    for name, file in tables.items():
        if name in HISTORIES:
            _keep_history(file, release.manifest().number, workspace.lake, HISTORIES[name])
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
