"""Removing a lake table's old versions."""

from collections.abc import Collection
from pathlib import Path

from deltalake import DeltaTable

from nightmill.lib.store.lake import Lake

VERSION_DIGITS = 20


def remove_versions(lake: Lake, table: str, keep: Collection[int]) -> None:
    """Leave the data files of the newest version and of `keep`, and the log from the oldest of those on.

    The caller holds the lock of the table's one writer, so a file that no version names is a dead writer's.
    Delta's own `vacuum` goes by age, and leaves the log, whose statistics quote rows.
    """
    log = lake.path(table) / "_delta_log"
    entries = sorted(log.glob("[0-9]*"))
    commits = [_version(entry) for entry in entries if entry.suffix == ".json"]
    checkpoints = [_version(entry) for entry in entries if entry.name.endswith(".checkpoint.parquet")]
    first = 0 if commits[0] == 0 else checkpoints[0]
    kept = {version for version in {*keep, commits[-1]} if first <= version <= commits[-1]}
    needed = {Path(file).name for version in kept for file in lake.files(table, version)}
    if min(kept) > first and min(kept) not in checkpoints:
        DeltaTable(lake.path(table), version=min(kept)).create_checkpoint()
    # Oldest first, so that after a kill the log is still whole from its first checkpoint on.
    for entry in sorted(entries, key=lambda entry: (_version(entry), entry.suffix == ".json")):
        if _version(entry) < min(kept) or "#" in entry.name:
            entry.unlink()
    for file in lake.path(table).glob("*.parquet*"):
        if file.name not in needed:
            file.unlink()


def _version(entry: Path) -> int:
    return int(entry.name[:VERSION_DIGITS])
