"""A file that a source offers to ingest, and the order in which such files count."""

import hashlib
import os
import re
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import Self

# Hidden files, lock files of spreadsheets, markers such as _SUCCESS, and transfers under way.
NO_EXPORT = re.compile(r"^[._]|^~\$|~$|\.(tmp|part|partial|filepart|crdownload|crc)$", re.IGNORECASE)
PAPERWORK = re.compile(r"^(readme|licen[cs]e)(\.\w+)?$|^(thumbs\.db|desktop\.ini)$|\.(md|ya?ml)$", re.IGNORECASE)
BLOCK = 4 << 20
SAME_COPY_NS = 60 * 10**9


@dataclass(frozen=True)
class Export:
    name: str
    """The path as the config leads to it, so a relative one still holds after a move."""
    path: Path
    size: int
    modified_ns: int
    finished: bool = False
    """Whether it is known that no writer is still adding to it."""

    @classmethod
    def fetched(cls, name: str, path: Path) -> Self:
        """A file that a source has just written."""
        return cls(name, path, path.stat().st_size, time.time_ns(), finished=True)

    @property
    def stamp(self) -> tuple[int, int, int]:
        """A program can set a file's time of modification back, but not the time at which its inode changed."""
        return self.size, self.modified_ns, self.path.stat().st_ctime_ns

    @cached_property
    def digest(self) -> str:
        """Of the digests of its blocks, which several cores can work on."""
        with self.path.open("rb") as stream, ThreadPoolExecutor(4) as pool:

            def block(start: int) -> bytes:
                return hashlib.sha256(os.pread(stream.fileno(), min(BLOCK, self.size - start), start)).digest()

            starts = range(0, self.size, BLOCK)
            return hashlib.sha256(b"".join(pool.map(block, starts) if starts[1:] else map(block, starts))).hexdigest()


@dataclass(frozen=True)
class WithLog(Export):
    """A SQLite file whose newest rows are in its write-ahead log. Size, time and digest are those of the two."""

    @cached_property
    def digest(self) -> str:
        own = super().digest
        with suppress(FileNotFoundError):  # The last program to close the database moves the log into it.
            log = Export(self.name, write_ahead_log(self.path), self.size, self.modified_ns)
            return hashlib.sha256((own + log.digest).encode()).hexdigest()
        return own


def local_export(name: str, path: Path) -> Export:
    status = path.stat()
    with suppress(OSError):
        if (log := write_ahead_log(path).stat()).st_size:
            return WithLog(name, path, status.st_size + log.st_size, max(status.st_mtime_ns, log.st_mtime_ns))
    return Export(name, path, status.st_size, status.st_mtime_ns)


def write_ahead_log(database: Path) -> Path:
    return Path(f"{database.resolve() if database.is_symlink() else database}-wal")


def belongs_to_a_database(path: Path) -> bool:
    """Whether it is one of the files that SQLite keeps beside a database, such as `shop.db-wal`."""
    database, _, suffix = path.name.rpartition("-")
    return suffix in ("wal", "shm", "journal") and (path.parent / database).is_file()


def is_export(name: PurePath) -> bool:
    return not any(map(NO_EXPORT.search, name.parts)) and not PAPERWORK.search(name.name)


def natural_order(name: str) -> str:
    """A sort key that puts `9.csv` before `10.csv`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def save_times(modified: Iterable[int]) -> dict[int, int]:
    """For each time of modification, the first of its run. Files saved in one go are in no meaningful order of time."""
    starts, start, last = {}, 0, -2 * SAME_COPY_NS
    for moment in sorted(modified):
        start = moment if moment - last > SAME_COPY_NS else start
        starts[moment], last = start, moment
    return starts
