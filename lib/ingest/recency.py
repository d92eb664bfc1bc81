"""Which files count, and which of them is the newer. The order of arrival only breaks ties."""

import re
import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from nightmill.lib.ingest.exports import save_times
from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.times import MONTHS

YEAR, MONTH, DAY = r"(?P<year>(?:19|20)\d\d)", r"(?P<month>0[1-9]|1[0-2])", r"(?P<day>0[1-9]|[12]\d|3[01])"
CLOCK = r"(?P<clock>(?:[-_T ]?(?:[01]\d|2[0-3])(?:[-_:.]?[0-5]\d){1,2})?)"
MONTH_NAME = rf"(?P<month>{'|'.join(MONTHS)})[a-z]*"
DATES = (
    re.compile(rf"(?<!\d){YEAR}(?P<gap>[-_./]?){MONTH}(?:(?P=gap){DAY}{CLOCK})?(?!\d)"),
    re.compile(rf"(?<!\d){DAY}\.{MONTH}\.{YEAR}{CLOCK}(?!\d)"),
    re.compile(rf"(?i)(?<![a-z\d])(?:(?P<day>\d\d?)[-_. ]*)?{MONTH_NAME}[-_. ]*{YEAR}{CLOCK}(?!\d)"),
    re.compile(rf"(?i)(?<![a-z]){MONTH_NAME}[-_. ]*(?P<day>\d\d?)[-_., ]+{YEAR}{CLOCK}(?!\d)"),
)


def date_arrivals(files: Sequence[IngestedFile]) -> None:
    """Set `saved_ns` for the files that one run found. One from a clock that is ahead must not stay the newest."""
    now = time.time_ns()
    saved = save_times(min(one.modified_ns, now) for one in files if not one.queried)
    for one in files:
        one.saved_ns = one.modified_ns if one.queried else saved[min(one.modified_ns, now)]


def standing(files: Sequence[IngestedFile]) -> list[IngestedFile]:
    """The files whose rows make up the table, oldest first. Of a source's snapshots, only the newest does."""
    ordered = by_recency([one for one in files if one.columns and not one.retracted])
    newest = {one.source: one for one in ordered}
    return [one for one in ordered if one.mode != "snapshot" or one is newest[one.source]]


def by_recency(files: Sequence[IngestedFile]) -> list[IngestedFile]:
    """Oldest first, by the time of saving and then as given.

    A copy gets a new time, so `items-2024-03-01.csv` is never taken for newer than `items-2024-03-02.csv`.
    """
    keys = {one.number: (one.saved_ns, place, 0) for place, one in enumerate(files)}
    series = defaultdict(list)
    for one in files:
        if not one.queried and (dated := _series_and_date(one.name)):
            series[dated[0]].append((dated[1], keys[one.number], one.number))
    for members in series.values():
        members.sort(reverse=True)
        for (_, _, later), (_, own, number) in pairwise(members):
            saved, place, before = keys[later]
            keys[number] = min(own, (saved, place, before - 1))
    return sorted(files, key=lambda one: keys[one.number])


def _series_and_date(name: str) -> tuple[str, str] | None:
    """The name without its dates, format and mark of a copy, and the last date in sortable form."""
    name = re.sub(r"(?i)( ?\(\d+\)|[ _-]+copy)?(\.[a-z]+)*$", "", name, count=1)
    for pattern in DATES:
        if found := list(pattern.finditer(name)):
            year, month, day, clock = (part or "" for part in found[-1].group("year", "month", "day", "clock"))
            month = month if month.isdigit() else str(MONTHS.index(month.lower()) + 1)
            return pattern.sub("", name), year + month.zfill(2) + day.zfill(2) + re.sub(r"\D", "", clock)
    return None
