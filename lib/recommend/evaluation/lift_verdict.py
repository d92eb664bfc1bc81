"""Whether the personal lists earn money, in words, from the rows of `list_lift`."""

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

Row = Mapping[str, Any]
FEWEST_DAYS = 7
"""A verdict waits for every day of the week."""
SMALLEST_LIFT = 0.02
"""A smaller one is not worth waiting for."""
POWER = (1.96 + 0.84) / 1.96
"""A lift of so many half-widths of the interval shows four times in five."""
WORDS = {
    "spend": ("earn money", "lose money", "spend per user is"),
    "orders": ("bring more orders", "bring fewer orders", "orders per user are"),
}


def main_row(record: Sequence[Row]) -> Row:
    """The latest period's spend, or its orders where the data has no money."""
    return max(record, key=lambda row: (row["running"], row["start"], row["measure"] == "spend"))


def lift_headline(row: Row) -> str:
    """Empty until there is a verdict."""
    gain, loss, _ = WORDS[row["measure"]]
    if row["lift"] is None or _days(row) < FEWEST_DAYS or row["low"] <= 0 <= row["high"]:
        return ""
    return f"personal lists {gain if row['low'] > 0 else loss} ({row['lift']:+.1%})"


def lift_sentence(row: Row) -> str:
    (gain, loss, figure), days = WORDS[row["measure"]], _days(row)
    unknown = f"It is too early to tell whether personal lists {gain}"
    if not row["running"]:
        unknown = f"The hold-out ended before it could tell whether personal lists {gain}"
    if row["lift"] is None:
        wait = f"; look again in {_span(max(days, FEWEST_DAYS - days))}" if row["running"] else ""
        return f"{unknown}: too few users {'have ' * row['running']}bought{wait}."
    found = (
        f"over {_span(days)}, {figure} {abs(row['lift']):.1%} {'lower' if row['lift'] < 0 else 'higher'} than with "
        f"popular lists (95% interval {row['low']:+.1%} to {row['high']:+.1%})"
    )
    if lift_headline(row):
        return f"Personal lists {gain if row['low'] > 0 else loss}: {found}."
    if days >= FEWEST_DAYS and max(-row["low"], row["high"]) < SMALLEST_LIFT:
        return f"Personal lists make little or no difference: {found}."
    bounds = f"after {_span(days)}, the lift is between {row['low']:+.1%} and {row['high']:+.1%} (95% interval)"
    if not row["running"]:
        return f"{unknown}: {bounds}."
    # The interval narrows with the square root of the time, at best.
    size, half_width = max(abs(row["lift"]), SMALLEST_LIFT), (row["high"] - row["low"]) / 2
    more = max(days * (POWER * half_width / size) ** 2, FEWEST_DAYS) - days
    wait = f"about {_span(more)} more" if more <= 365 else "over a year more"
    advice = ", or less with a larger `holdout`" if more > 90 and row["share"] < 0.4 else ""
    return f"{unknown}: {bounds}, and it would take {wait} to know{advice}."


def _days(row: Row) -> float:
    return float((row["end"] - row["start"]) / timedelta(days=1))


def _span(days: float) -> str:
    count = max(math.floor(days + 0.5), 1)
    return f"{round(count / 7)} weeks" if count > 60 else f"{count} day{'s' * (count > 1)}"
