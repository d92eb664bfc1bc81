"""Telling counters, which add up what has happened since a start, from gauges, which measure how things are."""

import re
from dataclasses import dataclass

from nightmill.lib.core import sql
from nightmill.lib.core.event_types import words

TOTAL = r"\b(total|counter)$|\b(cumulative|cum|uptime|octets|odometer)\b"
EVENTS = (
    r"\b(total|count|sum|bucket|requests?|errors?|packets|sent|recv|received|rx|tx|reads?|writes?|written|hits|misses"
    r"|drops|dropped|restarts|retries|failures|queries|transactions|seconds|ticks|energy|k?wh)\b"
)
LEVEL = (
    r"mem|disk|swap|heap|\b(rss|ram|fs|filesystem|storage|used|usage|free|avail\w*|size|space|percent|pct|ratio|util\w*"
    r"|temp\w*|level|depth|length|queue|backlog|lag|age|open|active|threads?|goroutines|connections|fds|handles|inodes"
    r"|pressure|load|latency|leak\w*|capacity|limit|cache)\b"
)
FLOW = r"\b(reads?|writes?|written|io)\b"
"""Patterns over a metric's words. What a disk has written is no level."""
FEW, MANY = 3, 100


@dataclass(frozen=True)
class Moves:
    """How a series went from each sample to the next, in all entities."""

    samples: int
    rises: int
    holds: int
    """Repeats of a value other than 0."""
    falls: int
    slips: int
    """Falls that keep more than half of the value, as a restart or a wrap does not."""
    lowest: float
    whole: bool
    step: float
    regular: bool

    @property
    def rules_out_a_counter(self) -> bool:
        return self.lowest < 0 or self.slips > 1 + self.rises / 100 or self.falls > 1 + (self.rises + self.holds) / 4


def count_moves(db: sql.Connection, samples: str) -> dict[str, Moves]:
    """By series. The query `samples` gives `_entity`, `_series`, `time` and `_value`."""
    found = db.sql(f"""
        with moves as (
            select _entity, _series, _value, lag(_value) over earlier as last,
                epoch(time) - lag(epoch(time)) over earlier as pause
            from ({samples}) window earlier as (partition by _entity, _series order by time, _value)
        ), entities as (
            select _series, count(*) as samples, count(*) filter (_value > last) as rises,
                count(*) filter (_value = last and last <> 0) as holds, count(*) filter (_value < last) as falls,
                count(*) filter (_value < last and 2 * _value > last) as slips,
                min(_value) as lowest, bool_and(_value = floor(_value)) as whole,
                quantile_cont(pause, [0.2, 0.5, 0.8]) filter (pause > 0) as steps
            from moves group by _entity, _series
        )
        select _series, sum(samples), sum(rises), sum(holds), sum(falls), sum(slips), min(lowest), bool_and(whole),
            quantile_disc(steps[2], 0.5), median(steps[3] / steps[1]) < 1.5
        from entities group by _series having count(steps) > 0 order by _series
    """)
    return {series: Moves(*moves) for series, *moves in found.fetchall()}


def is_sparse_count(series: str, moves: Moves) -> bool:
    """Whether it is a count that comes now and then, and is never 0."""
    name = _name(series)
    counts = re.search(EVENTS, name) and not re.search(LEVEL, name)
    return bool(counts and moves.whole and moves.lowest > 0 and not moves.regular)


def _name(series: str) -> str:
    return words(re.sub(r"{.*}", "", series))


def is_counter(series: str, moves: Moves) -> bool:
    """The less its name says, the more its values must show. A leak or a filling disk only rises too."""
    name = _name(series)
    level = re.search(LEVEL, name) and not re.search(FLOW, name)
    if moves.rules_out_a_counter:
        return False
    if re.search(TOTAL, name):
        return not level or (moves.rises >= FEW and not re.search(r"\b(used|size)\b", name))
    if level:
        return False
    if re.search(EVENTS, name):
        return moves.rises >= FEW and 10 * moves.falls <= moves.rises
    return moves.whole and moves.rises >= max(MANY, moves.samples / 2) and 50 * moves.falls <= moves.rises
