"""Removing a lake table's old versions."""

from collections.abc import Collection

from nightmill.lib.store.lake import Lake

VERSION_DIGITS = 20


def remove_versions(lake: Lake, table: str, keep: Collection[int]) -> None:
    """Leave the data files of the newest version and of `keep`, and the log from the oldest of those on.

    The caller holds the lock of the table's one writer, so a file that no version names is a dead writer's.
    Delta's own `vacuum` goes by age, and leaves the log, whose statistics quote rows.
    """
    folder = lake.folder(table)
    log = folder / "_delta_log"
    entries = log.find("[0-9]*")
    commits = [_version(entry) for entry in entries if entry.endswith(".json")]
    checkpoints = [_version(entry) for entry in entries if entry.endswith(".checkpoint.parquet")]
    first = 0 if commits[0] == 0 else checkpoints[0]
    kept = {version for version in {*keep, commits[-1]} if first <= version <= commits[-1]}
    needed = {name for version in kept for name in lake.sizes(table, version)}
    if min(kept) > first and min(kept) not in checkpoints:
        with lake.opened(table, min(kept)) as delta:
            delta.create_checkpoint()
    # Oldest first, so that after a kill the log is still whole from its first checkpoint on.
    entries.sort(key=lambda entry: (_version(entry), entry.endswith(".json")))
    log.remove(entry for entry in entries if _version(entry) < min(kept) or "#" in entry)
    folder.remove(name for name in folder.find("*.parquet*") if name not in needed)


def _version(entry: str) -> int:
    return int(entry[:VERSION_DIGITS])
