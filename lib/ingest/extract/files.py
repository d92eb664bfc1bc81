"""Exports on a disk, which are read where they are."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from nightmill.lib.ingest.exports import (
    Export,
    belongs_to_a_database,
    is_export,
    local_export,
    natural_order,
    save_times,
)
from nightmill.lib.ingest.settings import Fetched, Source


def fetch(source: Source, bookmark: str | None, folder: Path) -> Fetched:
    return Fetched(source, find_exports(str(source.path), folder))


def find_exports(pattern: str, folder: Path) -> list[Export]:
    """The files that a file name, folder or glob stands for, in the order of their names."""
    pattern = os.path.normpath(Path(pattern).expanduser())
    names = {Path(pattern)}
    if not (folder / pattern).is_file():
        matches = [Path(pattern)] if (folder / pattern).is_dir() else _glob(pattern, folder)
        names = {match for match in matches if is_export(Path(match.name))}
        names |= {match / name for match in matches for name in _glob("**", folder / match) if is_export(name)}
    files = (name for name in names if (folder / name).is_file() and not belongs_to_a_database(folder / name))
    exports = (local_export(name.as_posix(), folder / name) for name in files)
    return sorted(exports, key=lambda export: (natural_order(export.name), export.name))


def oldest_first(exports: Sequence[Export], workspace: Path) -> list[Export]:
    """Files that were saved in one go keep their order. Nothing inside `workspace` is an export."""
    workspace = workspace.resolve()
    outside = [export for export in exports if not export.path.resolve().is_relative_to(workspace)]
    saved = save_times(export.modified_ns for export in outside)
    return sorted(outside, key=lambda export: saved[export.modified_ns])


def _glob(pattern: str, folder: Path) -> list[Path]:
    # Path.glob takes no absolute pattern.
    return list(map(Path, glob.glob(pattern, root_dir=folder, recursive=True)))  # noqa: PTH207
