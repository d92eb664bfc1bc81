"""Grouping files by their columns, and the paths that find a group's files, tomorrow's included."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.extract.files import find_exports, oldest_first
from nightmill.lib.ingest.formats.column_names import NORMAL_RUNNING, hinted_table, mentions, named
from nightmill.lib.ingest.formats.opening import sheet_names
from nightmill.lib.ingest.infer.sample import Sample, take_sample
from nightmill.lib.ingest.tables import BadFile, plain

OPENED = 12
"""How many files of one series or layout are looked at."""
NUMBERED = re.compile(r"\d{4}|\d\d[-_.]\d\d|[-_ ]\d+\.")
"""A name with a date or a running number, which tomorrow's file will have too."""


@dataclass
class FileGroup:
    """Files with one layout, or the same sheet of each."""

    exports: list[Export] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)


def series_of(file: Path) -> str:
    """What files share whose paths differ only in numbers, such as dates."""
    return re.sub(r"\d+", "0", file.as_posix())


def group_files(exports: Sequence[Export]) -> tuple[list[FileGroup], dict[Path, str]]:
    """The groups, and for each file that cannot be read the cause."""
    series: dict[str, list[Export]] = defaultdict(list)
    for export in sorted(exports, key=lambda export: export.path):
        series[series_of(export.path)].append(export)
    groups: dict[Hashable, FileGroup] = defaultdict(FileGroup)
    unread: dict[Path, str] = {}

    def look(chosen: Sequence[Export]) -> set[tuple[Hashable, ...]]:
        """Returns the layouts that each file has."""
        layouts = set()
        for export in chosen:
            try:
                samples = _sample_sheets(export)
            except BadFile as error:
                unread[export.path] = str(error)
                continue
            layouts.add(tuple(map(_layout, samples)))
            for sample in samples:
                (group := groups[_layout(sample)]).exports.append(export)
                if len(group.samples) < OPENED:
                    group.samples.append(sample)
        return layouts

    for alike in series.values():
        places = {step * (len(alike) - 1) // (OPENED - 1) for step in range(OPENED)}
        layouts = look([alike[place] for place in sorted(places)])
        rest = [export for place, export in enumerate(alike) if place not in places]
        if len(layouts) == 1:
            for layout in layouts.pop():
                groups[layout].exports += rest
        else:
            look(rest)
    return list(groups.values()), unread


def _sample_sheets(export: Export) -> list[Sample]:
    """A file's only sheet is not named, since tomorrow's may be called otherwise."""
    sheets: list[str] = []
    with suppress(BadFile):  # An archive of several files has no sheets, and any other fault is met again below.
        sheets = sheet_names(replace(export, finished=True))
    samples, faults = [], []
    for sheet in sheets if len(sheets) > 1 else [None]:
        try:
            samples.append(take_sample(export, sheet))
        except BadFile as error:
            faults.append(error)
    if not samples:
        raise faults[0]
    return samples


def _layout(sample: Sample) -> Hashable:
    """Where the columns do not say what the rows are, the file's name keeps users and items apart."""
    vague = not sample.headed or named("own_id", sample.columns)
    return (
        frozenset(map(plain, sample.columns)),
        None if sample.headed else tuple((one.numeric, one.dated) for one in sample.columns.values()),
        hinted_table(sample.file) if vague else None,
        mentions(sample.file, NORMAL_RUNNING),
        sample.sheet,
    )


def exports_at(pattern: str, home: Path) -> list[Export]:
    """`home` is the config's folder."""
    return oldest_first(find_exports(pattern, home), home / "workspace")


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
    if len(files) == 1 and not NUMBERED.search(first.name):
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
