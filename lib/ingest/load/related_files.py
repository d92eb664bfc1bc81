"""What the ledger alone says of a table's files: which count, which is newer, and which can have rows in common."""

import re
import time
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from itertools import pairwise

from nightmill.lib.ingest.exports import save_times
from nightmill.lib.ingest.ledger import IngestedFile, Span, numbers
from nightmill.lib.ingest.normalize.times import MONTHS
from nightmill.lib.ingest.tables import EVENTS, MEASUREMENTS, MONEY, RATINGS, TableSchema, plain

YEAR, MONTH, DAY = r"(?P<year>(?:19|20)\d\d)", r"(?P<month>0[1-9]|1[0-2])", r"(?P<day>0[1-9]|[12]\d|3[01])"
CLOCK = r"(?P<clock>(?:[-_T ]?(?:[01]\d|2[0-3])(?:[-_:.]?[0-5]\d){1,2})?)"
MONTH_NAME = rf"(?P<month>{'|'.join(MONTHS)})[a-z]*"
DATES = (
    re.compile(rf"(?<!\d){YEAR}(?P<gap>[-_./]?){MONTH}(?:(?P=gap){DAY}{CLOCK})?(?!\d)"),
    re.compile(rf"(?<!\d){DAY}\.{MONTH}\.{YEAR}{CLOCK}(?!\d)"),
    re.compile(rf"(?i)(?<![a-z\d])(?:(?P<day>\d\d?)[-_. ]*)?{MONTH_NAME}[-_. ]*{YEAR}{CLOCK}(?!\d)"),
    re.compile(rf"(?i)(?<![a-z]){MONTH_NAME}[-_. ]*(?P<day>\d\d?)[-_., ]+{YEAR}{CLOCK}(?!\d)"),
)
ALWAYS: Span = datetime(1000, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
EXPORT_STAMP = re.compile(
    r"(export|extract|ingest|download|dump|sync|etl|batch)(ed|ion)?(at|on|date|time|datetime|timestamp|ts|id)$"
    r"|(loaded|generated|retrieved|fetched|emitted)(at|on|date|ts)$|(exported|extracted|synced)$"
)


def set_save_times(files: Sequence[IngestedFile]) -> None:
    """Set `saved_ns` for the files that one run found. One from a clock that is ahead must not stay the newest."""
    now = time.time_ns()
    saved = save_times(min(file.modified_ns, now) for file in files if not file.partition)
    for file in files:
        file.saved_ns = file.modified_ns if file.partition else saved[min(file.modified_ns, now)]


def active_files(files: Sequence[IngestedFile]) -> list[IngestedFile]:
    """The files whose rows make up the table, oldest first. Of a source's snapshots, only the newest does."""
    ordered = by_recency([file for file in files if file.columns and not file.retracted])
    newest = {file.source: file for file in ordered}
    return [file for file in ordered if file.mode != "snapshot" or file is newest[file.source]]


def by_recency(files: Sequence[IngestedFile]) -> list[IngestedFile]:
    """Oldest first, by the time of saving and then in the order of arrival.

    A copy gets a new time, so `items-2024-03-01.csv` is never taken for newer than `items-2024-03-02.csv`.
    """
    keys = {file.number: (file.saved_ns, place, 0) for place, file in enumerate(files)}
    series = defaultdict(list)
    for file in files:
        if not file.partition and (dated := _series_and_date(file.name)):
            series[dated[0]].append((dated[1], keys[file.number], file.number))
    for members in series.values():
        members.sort(reverse=True)
        for (_, _, later), (_, own, number) in pairwise(members):
            saved, place, before = keys[later]
            keys[number] = min(own, (saved, place, before - 1))
    return sorted(files, key=lambda file: keys[file.number])


def _series_and_date(name: str) -> tuple[str, str] | None:
    """The name without its dates, format and mark of a copy, and the last date in sortable form."""
    name = re.sub(r"(?i)( ?\(\d+\)|[ _-]+copy)?(\.[a-z]+)*$", "", name, count=1)
    for pattern in DATES:
        if found := list(pattern.finditer(name)):
            year, month, day, clock = (part or "" for part in found[-1].group("year", "month", "day", "clock"))
            month = month if month.isdigit() else str(MONTHS.index(month.lower()) + 1)
            return pattern.sub("", name), year + month.zfill(2) + day.zfill(2) + re.sub(r"\D", "", clock)
    return None


def comparable_columns(
    file: IngestedFile, other: IngestedFile, schema: TableSchema, types: Mapping[str, str]
) -> tuple[str, ...]:
    """Those on which the rows of the two files are compared. Empty if only a key can link their rows."""
    (start, end), (other_start, other_end) = file.period or ALWAYS, other.period or ALWAYS
    if end <= other_start or other_end <= start or _are_kept_apart(file, other):
        return ()
    if not schema.numbered and schema.has_key(file.columns) and schema.has_key(other.columns):
        return ()
    # A payment stays the same when its label arrives.
    keys = (*(schema.key if schema.numbered else ()), *["label"] * (schema is EVENTS))
    own, theirs = (
        {name for name in one.columns if name not in keys and not is_export_stamp(name)} for one in (file, other)
    )
    # Views and orders come from different sources with different columns, and so do different metrics.
    alike = own == theirs if schema.has_readings else len({one.isdisjoint(MONEY) for one in (own, theirs)}) == 1
    if not alike and other.source != file.source:
        return ()
    shared = tuple(name for name in file.columns if name in own & theirs)
    return shared if schema is not MEASUREMENTS or any(types[name] == "DOUBLE" for name in shared) else ()


def is_export_stamp(column: str) -> bool:
    """Whether a feature says when a row was exported, and nothing about the row."""
    return bool(EXPORT_STAMP.search(plain(column).replace("_", "")))


def _are_kept_apart(file: IngestedFile, other: IngestedFile) -> bool:
    """That the parts of a query do not overlap one another says nothing about other sources."""
    if other.source == file.source:
        return file.mode == "append" and other.origin != file.origin
    return any(one.mode == "append" and not one.partition for one in (file, other))


def overlap_is_declared(file: IngestedFile, other: IngestedFile, schema: TableSchema) -> bool:
    """Whether the config or the database says that the two may overlap, so that equal rows are repeats."""
    if other.source == file.source:
        # A user rates an item once, whether or not an export says when.
        return file.mode == "overlap" or file.partition or schema is RATINGS
    return any(one.mode == "overlap" and not one.partition for one in (file, other))


def connected(files: Sequence[IngestedFile], seeds: Collection[int], schema: TableSchema) -> set[int]:
    """The numbers of `seeds` and of the files that keys or shared time lead to from them, in any number of steps."""
    chains = list[list[IngestedFile]]()
    for group in _comparable_groups(files):
        end = None
        for file in sorted(group, key=lambda file: file.period or ALWAYS):
            start, own_end = file.period or ALWAYS
            if not end or start >= end:
                chains.append([])
            chains[-1].append(file)
            end = max(end or own_end, own_end)
    keyed = [chain for chain in chains if any(schema.has_key(file.columns) for file in chain)]
    groups = [[file for chain in keyed for file in chain], *chains]
    return {file.number for group in groups if any(file.number in seeds for file in group) for file in group}


def shared_periods(files: Sequence[IngestedFile], settled: Sequence[IngestedFile]) -> dict[int, tuple[Span, Span]]:
    """By file, two periods that hold all the time which it shares with another. Two `settled` files share none.

    Two are enough for the usual file, which meets one neighbour at its start and another at its end.
    """
    wanted, found = numbers(files), {}
    for group in _comparable_groups([*files, *settled]):
        overlaps = _overlaps(group, wanted)
        firsts, lasts = ([period[side] for period in overlaps] for side in (0, 1))
        for file in group:
            start, end = file.period or ALWAYS
            # A row of 10:00 may be the other file's row of 10:00:31.
            shared = overlaps[bisect_right(lasts, start) : bisect_left(firsts, end)]
            own = [(first - file.step, last) for first, last in shared]
            if own:
                gap = max(range(len(own)), key=lambda place: own[place][0] - own[place - 1][1])
                found[file.number] = (own[0][0], own[gap - 1][1]), (own[gap][0], own[-1][1])
    return found


def _comparable_groups(files: Sequence[IngestedFile]) -> list[list[IngestedFile]]:
    """Only keys link the rows of files in different groups."""
    several, groups = len({file.source for file in files}) > 1, defaultdict(list)
    overlapping = {file.source for file in files if file.mode != "append" or (file.partition and several)}
    for file in files:
        groups[None if file.source in overlapping else file.origin].append(file)
    return list(groups.values())


def _overlaps(files: Sequence[IngestedFile], wanted: Collection[int]) -> list[Span]:
    """The periods that several files cover, with a `wanted` one among them."""
    everyone, of_wanted = Counter[datetime](), Counter[datetime]()
    for file in files:
        for moment, change in zip(file.period or ALWAYS, (1, -1), strict=True):
            everyone[moment] += change
            of_wanted[moment] += change * (file.number in wanted)
    periods, covering, wanted_covering = list[Span](), 0, 0
    for start, end in pairwise(sorted(everyone)):
        covering, wanted_covering = covering + everyone[start], wanted_covering + of_wanted[start]
        if covering > 1 and wanted_covering:
            periods.append((periods.pop()[0] if periods and periods[-1][1] == start else start, end))
    return periods
