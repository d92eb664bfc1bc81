"""Joining a lake table's small files, so that years of nightly files read as fast as one."""

from nightmill.lib.store.lake import Lake

SMALL_BYTES, MOST_SMALL_FILES = 8 << 20, 16
TARGET_BYTES = 16 << 20
"""Small, since a night's compaction writes the last file that is not yet full again."""


def compact(lake: Lake, table: str) -> None:
    """The caller holds the lock of the table's one writer."""
    version = lake.version(table)
    sizes = {} if version is None else lake.sizes(table, version)
    if sum(size < SMALL_BYTES for size in sizes.values()) > MOST_SMALL_FILES:
        with lake.opened(table) as delta:
            delta.optimize.compact(target_size=TARGET_BYTES)
