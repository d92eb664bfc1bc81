"""What a release remembers of a detector's table: how much it held, and when its next rows are due by the clock."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise

Days = dict[int, tuple[int, int]]
"""By day since 1970, a table's number of rows and the sum of their hashes."""

DAILY = timedelta(days=1)
LONGEST_LAG = timedelta(hours=26)
MOST_ARRIVALS = 14
EARLY = timedelta(minutes=5)
"""Tonight's run may start a little earlier than last night's did, and must still notice a missing export."""


@dataclass(frozen=True)
class Freshness:
    newest: datetime
    """The time of the table's newest rows, strays aside."""
    limit: timedelta
    """How long a machine may be silent."""
    arrivals: tuple[datetime, ...] = ()
    """The clock times of the latest runs that found newer rows."""
    reported: bool = False
    """Whether the silence since `newest` has its incidents."""

    def after(self, newest: datetime, limit: timedelta, clock: datetime) -> "Freshness":
        if self.arrivals and newest <= self.newest:
            return replace(self, newest=newest, limit=limit)
        return Freshness(newest, limit, (*self.arrivals[-MOST_ARRIVALS:], clock))

    @property
    def due(self) -> datetime:
        """Exports lag behind the machines and come at intervals, and neither is silence.

        Until two exports have arrived, rows that came late are taken for a daily export.
        """
        lag = self.arrivals[-1] - self.newest
        pauses = [later - earlier for earlier, later in pairwise(self.arrivals)]
        pause = max(pauses, default=DAILY if lag > self.limit else timedelta(0))
        return self.newest + max(min(lag, LONGEST_LAG) + pause - EARLY, self.limit)

    def is_overdue(self, scheduled: bool, as_of: datetime | None) -> bool:
        """Only a scheduled run goes by the clock. A manual run measures silence from the table's newest row."""
        return scheduled and as_of is None and datetime.now(UTC) > self.due
