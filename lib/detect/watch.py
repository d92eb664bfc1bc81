"""When a table's next rows are due by the clock, judged by how its rows have arrived so far."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import pairwise

DAILY = timedelta(days=1)
LONGEST_LAG = timedelta(hours=26)
REMEMBERED = 14
EARLY = timedelta(minutes=5)
"""The run at which a delivery is missed may start a little earlier in its hour than the one before did."""


@dataclass(frozen=True)
class Watch:
    newest: datetime
    """The table's "now": the time of its newest row that is believed."""
    limit: timedelta
    """How long a machine may be silent."""
    arrivals: tuple[datetime, ...] = ()
    """By the clock, the latest runs that found newer rows."""
    reported: bool = False
    """Whether the silence since `newest` has its incidents."""

    def after(self, newest: datetime, limit: timedelta, clock: datetime) -> "Watch":
        if self.arrivals and newest <= self.newest:
            return replace(self, newest=newest, limit=limit)
        return Watch(newest, limit, (*self.arrivals[-REMEMBERED:], clock))

    @property
    def due(self) -> datetime:
        """Exports lag behind the machines and come at intervals, and neither is silence.

        Until there are two, rows that came late are taken for a daily export.
        """
        lag = self.arrivals[-1] - self.newest
        pauses = [later - earlier for earlier, later in pairwise(self.arrivals)]
        pause = max(pauses, default=DAILY if lag > self.limit else timedelta(0))
        return self.newest + max(min(lag, LONGEST_LAG) + pause - EARLY, self.limit)
