"""The columns of an export in long format, which has a row for each host, metric and moment."""

import re
from collections.abc import Collection, Iterable

from nightmill.lib.core.event_types import words

METRIC = (
    "metric( ?(name|id|key))?|name",
    "(field|variable|series|measure|measurement|counter|parameter|signal|kpi|item)( ?(name|key))?",
)
VALUE = (r"(metric |measure |sample )?(value|val|reading)|average|avg|mean|sum|max|maximum|p\d\d",)
MINOR_VALUE = ("min|minimum|sample ?count",)
HOST = (
    *(
        f"({things}) ?(id|name|identifier)?"
        for things in ("host|machine|server", "(db ?)?instance", "node|vm", "pod|container")
    ),
    "(resource|function|load ?balancer|queue|target|asset|equipment|station|service) ?(id|name)?|dimensions?( value)?",
    "(device|sensor|meter) ?(id|name)",
)
"""Each is patterns over a name's words, the surest first."""


def called(patterns: Iterable[str], names: Collection[str]) -> list[str]:
    """The names that fit, the surest first."""
    found = (name for pattern in patterns for name in names if re.fullmatch(pattern, words(name).strip()))
    return list(dict.fromkeys(found))


def holds_samples(column: str, columns: Collection[str]) -> bool:
    """Whether `column` has the values of several metrics. A status may have its words among their numbers."""
    return bool(value_columns([column]) and called(METRIC, columns))


def value_columns(numeric: Collection[str]) -> list[str]:
    """The columns whose names do not say what was measured, as `value` and CloudWatch's `Average` do not."""
    return called(VALUE, numeric) or called(MINOR_VALUE, numeric)
