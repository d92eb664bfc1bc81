"""Sorting files by their layout, without opening every one of a long series."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.sheet import Refusal, plain
from nightmill.lib.recognise.names import NORMAL_RUNNING, hinted_table, mentions, named
from nightmill.lib.recognise.sample import Sample, take_sample

OPENED = 12
"""How many files of one series or layout are looked at."""


@dataclass
class Pile:
    """Files with one layout."""

    files: list[Path] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)


def series_of(file: Path) -> str:
    """What files share whose paths differ only in numbers, such as dates."""
    return re.sub(r"\d+", "0", file.as_posix())


def sort_files(exports: Sequence[Export]) -> tuple[list[Pile], dict[Path, str]]:
    """The piles, and for each file that cannot be read the cause."""
    series: dict[str, list[Export]] = defaultdict(list)
    for export in sorted(exports, key=lambda export: export.path):
        series[series_of(export.path)].append(export)
    piles: dict[Hashable, Pile] = defaultdict(Pile)
    unread: dict[Path, str] = {}

    def look(chosen: Sequence[Export]) -> set[Hashable]:
        layouts = set()
        for export in chosen:
            try:
                sample = take_sample(export)
            except Refusal as refusal:
                unread[export.path] = str(refusal)
                continue
            layouts.add(layout := _layout(sample))
            piles[layout].files.append(export.path)
            if len(piles[layout].samples) < OPENED:
                piles[layout].samples.append(sample)
        return layouts

    for alike in series.values():
        places = {step * (len(alike) - 1) // (OPENED - 1) for step in range(OPENED)}
        layouts = look([alike[place] for place in sorted(places)])
        rest = [export for place, export in enumerate(alike) if place not in places]
        if len(layouts) == 1:
            piles[layouts.pop()].files += [export.path for export in rest]
        else:
            look(rest)
    return list(piles.values()), unread


def _layout(sample: Sample) -> Hashable:
    """Where the columns do not say what the rows are, the file's name keeps users and items apart."""
    vague = not sample.headed or named("own_id", sample.columns)
    return (
        frozenset(map(plain, sample.columns)),
        None if sample.headed else tuple((one.numeric, one.dated) for one in sample.columns.values()),
        hinted_table(sample.file) if vague else None,
        mentions(sample.file, NORMAL_RUNNING),
    )
