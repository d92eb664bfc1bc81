"""Cron lines, read as Debian's cron reads them. Prefect is given each line in a form that has only one reading."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator


class ExplicitCron(NamedTuple):
    line: str
    """Lists of numbers, with no ranges, steps or names."""
    day_or: bool
    """Whether a day needs to match only one of the two day fields."""


def explicit_cron(line: str) -> ExplicitCron:
    if len(line.split()) != 5:
        raise CronSimError("five fields are needed")
    cron = CronSim(line, datetime.now(UTC))
    if CronSim.LAST_WEEKDAY in cron.days:
        raise CronSimError("Prefect cannot schedule LW")
    days = _listed({"L" if day == CronSim.LAST else day for day in cron.days}, 31 + (CronSim.LAST in cron.days))
    weekdays = _listed({day % 7 if isinstance(day, int) else _nth(*day) for day in cron.weekdays}, 7)
    if any(isinstance(day, tuple) for day in cron.weekdays) and (len(cron.weekdays) > 1 or line.split()[2] != "*"):
        raise CronSimError("a weekday with # or L must stand alone, with * as the day of the month")
    if not cron.day_and and "*" in (days, weekdays):
        days = weekdays = "*"
    fields = [_listed(cron.minutes, 60), _listed(cron.hours, 24), days, _listed(cron.months, 12), weekdays]
    return ExplicitCron(" ".join(fields), day_or=not cron.day_and or "*" in (days, weekdays))


def last_slots(schedules: Mapping[Any, str], timezone: str, before: datetime) -> dict[str, datetime]:
    """By scheduled flow, its latest slot before that moment."""
    local = before.astimezone(ZoneInfo(timezone))
    found = {flow: next(CronSim(line, local, reverse=True), None) for flow, line in schedules.items()}
    return {flow: slot for flow, slot in found.items() if slot}


def next_slot(line: str, timezone: str, after: datetime) -> datetime | None:
    return next(CronSim(line, after.astimezone(ZoneInfo(timezone))), None)


def _listed(values: Collection[int | str], possible: int) -> str:
    return "*" if len(values) == possible else ",".join(sorted(map(str, values), key=lambda value: value.zfill(2)))


def _nth(weekday: int, nth: int) -> str:
    return f"L{weekday % 7}" if nth == CronSim.LAST else f"{weekday % 7}#{nth}"


def _checked(line: str) -> str:
    try:
        explicit_cron(line)
    except CronSimError as error:
        raise ValueError(f"'{line}' is not a cron line that can run ({error}); '0 2 * * *' is 02:00 daily") from None
    return line


CronLine = Annotated[str, AfterValidator(_checked)]
