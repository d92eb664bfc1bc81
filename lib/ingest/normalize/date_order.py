"""Settling the order of day, month and year in a source's dates."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from typing import get_args

from nightmill.lib.core.masking import masked
from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.settings import DateOrder
from nightmill.lib.ingest.tables import BadFile

FUTURE_DAYS = 30
YEAR_LAST: tuple[DateOrder, ...] = ("dmy", "mdy")
RECENT, STALE = timedelta(days=7), timedelta(days=5 * 365)
CLEAR = 2
"""The votes with which one file's dates overrule the order of the source's other files."""


@dataclass(frozen=True)
class WrittenDate:
    """A day whose reading depends on the order, where a file first has it."""

    line: int
    text: str
    readings: Mapping[DateOrder, date | None]
    year_last_style: bool
    """Whether it has dots or a month's name, which rarely go with a short year in front."""

    def __str__(self) -> str:
        return f"'{masked(self.text)}' in line {self.line}"


def settle_order(
    given: DateOrder | None,
    files: Sequence[IngestedFile],
    dates: Mapping[int, Sequence[WrittenDate]],
    earlier: Sequence[IngestedFile],
) -> tuple[DateOrder | None, dict[int, str]]:
    """The order for a source's new files, which their dialects now have, and by file why it does not fit."""
    usual = next((other.dialect.date_order for other in reversed(earlier) if other.dialect.date_order), None)
    order, causes = given or usual or shown_order(dates.values()), {}
    for file in files:
        if own := dates.get(file.number):
            try:
                check_order(own, order, given=bool(given))
            except BadFile as error:
                causes[file.number] = str(error)
                continue
            file.dialect.date_order = order
            file.dialect.needs["date_order"] = list(dict.fromkeys([given, *_alike_orders(own, order)]))
    return order, causes


def shown_order(files: Collection[Sequence[WrittenDate]]) -> DateOrder | None:
    """The order that a source's files agree on, if they show one."""
    if (year_first := _year_first([day for dates in files for day in dates])) >= 0:
        return "ymd" if year_first else None
    day_first = any(_only(dates, "dmy") and not _only(dates, "mdy") for dates in files)
    month_first = any(_only(dates, "mdy") and not _only(dates, "dmy") for dates in files)
    return None if day_first == month_first else "dmy" if day_first else "mdy"


def check_order(dates: Sequence[WrittenDate], order: DateOrder | None, *, given: bool = False) -> None:
    """Refuse a file whose days, months and years could end up swapped. `given` says that `order` is the setting."""
    if order is None:
        _check_unordered(dates)
        return
    if order == "ymd":
        misfits = [day for day in dates if not day.readings["ymd"]]
        against = misfits[0] if len(misfits) == len(dates) else None
    else:
        against = None if _only(dates, order) else _only(dates, "mdy" if order == "dmy" else "dmy")
    if not given and _year_first(dates) * (-1 if order == "ymd" else 1) >= CLEAR:
        against = against or dates[0]
    if against:
        raise BadFile(
            f"{against} does not fit the source's order, {order}; "
            "correct `date_order`, or give the file a source of its own"
        )


def _check_unordered(dates: Sequence[WrittenDate]) -> None:
    day_first, month_first = _only(dates, "dmy"), _only(dates, "mdy")
    if _year_first(dates) >= 0:
        raise BadFile(
            f"the source's dates do not settle whether the year is first or last ({dates[0]}); "
            "set `date_order` to ymd, dmy or mdy"
        )
    if day_first and month_first:
        raise BadFile(f"{day_first} has the day first and {month_first} the month; set `date_order` to dmy or mdy")
    doubtful = next((day for day in dates if day.readings["dmy"] != day.readings["mdy"]), None)
    if doubtful:
        raise BadFile(
            f"the source's dates do not settle whether the day or the month is first ({doubtful}); "
            "set `date_order` to dmy or mdy"
        )


def _alike_orders(dates: Sequence[WrittenDate], order: DateOrder | None) -> list[DateOrder | None]:
    """The values of `date_order` under which the file, taken alone, is read as it is in `order`."""

    def read(one: DateOrder | None) -> list[date | None]:
        return [day.readings[one or "dmy"] for day in dates]

    alike: list[DateOrder | None] = [one for one in get_args(DateOrder) if read(one) == read(order)]
    try:
        check_order(dates, shown := shown_order([dates]))
    except BadFile:
        return alike
    return [*alike, None] if read(shown) == read(order) else alike


def _only(dates: Sequence[WrittenDate], order: DateOrder) -> WrittenDate | None:
    """The first date that can be read in this order, and not with day and month the other way round."""
    other: DateOrder = "mdy" if order == "dmy" else "dmy"
    return next((day for day in dates if day.readings[order] and not day.readings[other]), None)


def _year_first(dates: Sequence[WrittenDate]) -> int:
    """The votes for a year in front, as in 24/12/13, less those for a year at the end."""
    if not any(day.readings["ymd"] for day in dates):
        return -CLEAR
    today = datetime.now(UTC).date()
    recent, latest = today - RECENT, today + timedelta(days=FUTURE_DAYS)

    def possible(order: DateOrder) -> dict[int, date]:
        return {n: read for n, day in enumerate(dates) if (read := day.readings[order]) and read <= latest}

    ahead, behind = possible("ymd"), max(map(possible, YEAR_LAST), key=lambda days: (len(days), -_span(days.values())))
    votes = max(-CLEAR, min(CLEAR, len(ahead) - len(behind))) - any(day.year_last_style for day in dates)
    if both := [n for n in ahead if n in behind]:
        first, last = [ahead[n] for n in both], [behind[n] for n in both]
        # Days that are taken for years spread a week's rows over seven years.
        votes += sum((_span(last) >= n * _span(first)) - (_span(first) >= n * _span(last)) for n in (4, 50))
        votes += _in_order(first) - _in_order(last)
    # Exports often reach up to today, and are seldom many years old.
    votes += any(recent < day <= today for day in ahead.values())
    votes -= any(recent < day <= today for day in behind.values())
    ends = [read for day in dates for order in YEAR_LAST if (read := day.readings[order])]
    return votes - bool(ahead and ends and max(ends) - max(ahead.values()) > STALE)


def _span(days: Collection[date]) -> int:
    return (max(days) - min(days)).days + 1 if days else 0


def _in_order(days: Sequence[date]) -> bool:
    """Fewer than five days are often in order by chance."""
    return len(set(days)) >= 5 and len({one < other for one, other in pairwise(days) if one != other}) == 1
