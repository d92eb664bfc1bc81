"""Exports on a disk: the files that a `path` names, oldest first."""

import glob
import hashlib
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nightmill.lib.ingest.ledger import save_times

# Hidden files, lock files of spreadsheets, markers such as _SUCCESS, and transfers under way.
NO_EXPORT = re.compile(r"^[._]|^~\$|~$|\.(tmp|part|partial|filepart|crdownload|crc)$", re.IGNORECASE)
PAPERWORK = re.compile(r"^(readme|licen[cs]e)(\.\w+)?$|^(thumbs\.db|desktop\.ini)$|\.(md|ya?ml)$", re.IGNORECASE)
PIECE = 4 << 20


@dataclass(frozen=True)
class Export:
    name: str
    """The path as the config leads to it, so a relative one still holds after a move."""
    path: Path
    size: int
    modified_ns: int
    finished: bool = False
    """Whether it is known that no writer is still adding to it."""

    @property
    def stamp(self) -> tuple[int, int, int]:
        """A program can set a file's time of modification back, but not the time at which its inode changed."""
        return self.size, self.modified_ns, self.path.stat().st_ctime_ns

    @cached_property
    def digest(self) -> str:
        """Of the digests of its pieces, which several cores can work on."""
        with self.path.open("rb") as stream, ThreadPoolExecutor(4) as pool:

            def piece(start: int) -> bytes:
                return hashlib.sha256(os.pread(stream.fileno(), min(PIECE, self.size - start), start)).digest()

            return hashlib.sha256(b"".join(pool.map(piece, range(0, self.size, PIECE)))).hexdigest()


def find_exports(pattern: str, folder: Path, workspace: Path) -> list[Export]:
    """The files that a file name, folder or glob stands for. Nothing inside `workspace` is an export."""
    pattern = os.path.normpath(Path(pattern).expanduser())
    if (folder / pattern).is_file():
        names = [Path(pattern)]
    else:
        matches = [pattern] if (folder / pattern).is_dir() else _glob(pattern, folder)
        names = [Path(match) for match in matches]
        for match in matches:
            inside = map(Path, _glob("**", folder / match))
            names += [match / name for name in inside if not any(map(NO_EXPORT.search, name.parts))]
        names = [name for name in names if not NO_EXPORT.search(name.name) and not PAPERWORK.search(name.name)]
    exports, own = [], workspace.resolve()
    for name in set(names):
        path = folder / name
        if path.is_file() and not path.resolve().is_relative_to(own):
            status = path.stat()
            exports.append(Export(name.as_posix(), path, status.st_size, status.st_mtime_ns))
    return _in_delivery_order(exports)


def _glob(pattern: str, folder: Path) -> list[str]:
    return glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)


def _in_delivery_order(exports: list[Export]) -> list[Export]:
    """Oldest first, and by name where they were saved in one go."""
    saved = save_times(export.modified_ns for export in exports)
    return sorted(
        exports, key=lambda e: (saved[e.modified_ns], re.sub(r"\d+", lambda n: n[0].zfill(20), e.name), e.name)
    )
