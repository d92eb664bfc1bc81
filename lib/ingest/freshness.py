"""A source's freshness and volume: how many new rows it usually brings, and how often."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median

KEPT_RUNS, MIN_RUNS = 28, 3
UNUSUAL = 3
"""A run gets a warning if it brings this many times fewer or more rows than any earlier one."""


@dataclass
class Freshness:
    arrivals: list[tuple[datetime, int]] = field(default_factory=list)
    """The latest runs that brought new rows, with their number."""
    streak: int = 0
    """How many runs in a row have brought some."""

    def usual_rows(self) -> float | None:
        """The first arrival is left out, since it tends to bring all of the past."""
        return median(rows for _, rows in self.arrivals[1:]) if len(self.arrivals) > 1 else None

    def record(self, now: datetime, rows: int) -> str | None:
        """Record a run, and say what is unusual about it."""
        warning = self._unusual_volume(rows) if rows else self._late(now)
        self.streak = self.streak + 1 if rows else 0
        if rows:
            self.arrivals = [*self.arrivals[-KEPT_RUNS:], (now, rows)]
        return warning

    def _unusual_volume(self, rows: int) -> str | None:
        earlier = [rows for _, rows in self.arrivals[1:]]
        if len(earlier) < MIN_RUNS or min(earlier) / UNUSUAL <= rows <= max(earlier) * UNUSUAL:
            return None
        return f"brought {rows:,} new rows, where {self.usual_rows():,.0f} are usual"

    def _late(self, now: datetime) -> str | None:
        if len(self.arrivals) < MIN_RUNS or now - self.arrivals[-1][0] < timedelta(minutes=1):
            return None
        times = [time for time, _ in self.arrivals]
        pauses, silent = [later - earlier for earlier, later in pairwise(times)], now - times[-1]
        # A source that never missed a run is late at its first miss, unless this run came early.
        missed = self.streak >= len(times) and silent > min(pauses) / 2
        if not missed and silent <= 1.25 * max(pauses):
            return None
        return f"has gone quiet: nothing new for {_span(silent)}, and its longest pause before was {_span(max(pauses))}"


def _span(time: timedelta) -> str:
    hours = time / timedelta(hours=1)
    return f"{60 * hours:.0f} min" if hours < 2 else f"{hours:.0f} h" if hours < 48 else f"{hours / 24:.0f} days"
