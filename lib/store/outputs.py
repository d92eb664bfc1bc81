"""Bringing `out/` and the lake's history in line with a flow's release in service. Safe to repeat after a crash."""

import shutil
from pathlib import Path

from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake

from nightmill.lib.store import sql
from nightmill.lib.store.atomic import replacing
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
            _keep_history(file, release.manifest().number, workspace.lake.path(HISTORIES[name]))
        copy = workspace.out / file.name
        if not copy.exists() or _stamp(copy) != _stamp(file):
            # A copy and not a hard link, so that nothing done to `out/` can reach the release.
            with replacing(copy) as draft:
                shutil.copy2(file, draft)
    for name in {name for number in releases.numbers() for name in releases.folder(number).tables()} - set(tables):
        (workspace.out / f"{name}.parquet").unlink(missing_ok=True)


def _stamp(file: Path) -> tuple[int, int]:
    stat = file.stat()
    return stat.st_size, stat.st_mtime_ns


def _keep_history(file: Path, number: int, table: Path) -> None:
    """Append a release's own rows, once: the commit that holds them also records the release's number."""
    if DeltaTable.is_deltatable(str(table)) and (DeltaTable(table).transaction_version("release") or 0) >= number:
        return
    with sql.connect() as db:
        rows = db.sql(f"from {sql.parquet_files([str(file)])}").filter(f"release = {number:d}").to_arrow_reader()
        commit = CommitProperties(app_transactions=[Transaction("release", number)])
        write_deltalake(table, rows, mode="append", schema_mode="merge", commit_properties=commit)
