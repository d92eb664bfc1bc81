"""Paths for a source that find today's files and tomorrow's, and none of another table."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from nightmill.lib.ingest.exports import Export, find_exports
from nightmill.lib.recognise.survey import series_of

DATED = re.compile(r"\d{4}|\d\d[-_.]\d\d")


def exports_at(pattern: str, home: Path) -> list[Export]:
    """`home` is the config's folder."""
    return find_exports(pattern, home, home / "workspace")


def source_paths(files: Collection[Path], given: Sequence[str], unread: Collection[Path], home: Path) -> list[str]:
    """`given` are the user's own paths. An `unread` file of the same series may match: ingest will name it."""
    series: dict[str, list[Path]] = defaultdict(list)
    for file in sorted(files):
        series[series_of(file)].append(file)
    allowed = {*files, *(file for file in unread if series_of(file) in series)}

    def first_exact(patterns: Sequence[str], wanted: Collection[Path]) -> list[str]:
        for pattern in patterns:
            if set(wanted) <= {export.path for export in exports_at(pattern, home)} <= allowed:
                return [pattern]
        return []

    # The config's own folder will come to hold other files, such as saved query results.
    own = [path for path in given if not Path(path).is_file() and not home.is_relative_to(path)]
    paths = first_exact([*own, *_globs(files)], files) or [
        path for alike in series.values() for path in first_exact(_globs(alike), alike) or map(str, alike)
    ]
    starts = (f"{glob.escape(str(home))}/", f"{home}/")
    return [next((path.removeprefix(start) for start in starts if path.startswith(start)), path) for path in paths]


def _globs(files: Collection[Path]) -> list[str]:
    """The wider first. Numbers in the names of files and folders are left open."""
    root, first = Path(os.path.commonpath([file.parent for file in files])), min(files)
    if len(files) == 1 and not DATED.search(first.name):
        return []
    while len(files) > 1 and re.fullmatch(r"(\w+=)?[\d_-]+", root.name) and root.parent.name:
        root = root.parent
    folder = Path(glob.escape(str(root)), "" if all(file.parent == root for file in files) else "**")
    heads = {re.split(r"\d", file.name)[0] for file in files}
    start = heads.pop() if len(heads) == 1 else re.sub(r"[^\W_]+$", "", os.path.commonprefix(list(heads)))  # noqa: RUF071
    suffix = glob.escape(first.suffix) if all(file.suffix == first.suffix for file in files) else ""
    wide = glob.escape(start) if all(file.name == start for file in files) else f"{glob.escape(start)}*{suffix}"
    narrow = re.sub(r"\d+", "[0-9]*", glob.escape(first.name))
    return [str(folder / wide), str(folder / narrow), str(Path(glob.escape(str(first.parent)), narrow))]
