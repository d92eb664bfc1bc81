"""Which columns mark an order as cancelled, voided or a test, and the conditions that leave such orders out."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from nightmill.lib.ingest.formats.column_names import ORDER, words
from nightmill.lib.ingest.infer.links import Column, Links, columns_at
from nightmill.lib.ingest.infer.sample import Values

STAGES = "financial|payment|fulfill?ment|delivery"
STATUS = f"(({ORDER}|{STAGES}|line|item|sale) ?)?(status|state|statut|estado)( (name|code|id))?"
MARK = r"(is |was |order )?(cancell?ed|cancel(lation)?|void(ed)?|test|deleted|storniert)( (order|flag|at|on|date))?"
NO_SALE = (
    r"(?i)^((wc|order|buyer|seller|payment|fully).)?"
    r"(cancel|void|storn|annul|test|refunded|returned|failed|declined|rejected|draft|fraud|expired|unavailable)"
)
"""A partly refunded order stays."""
MOST_STATUSES = 12
SOLD = f"not regexp_matches(coalesce({{}}, ''), '{NO_SALE}')"


def sale_conditions(
    columns: Sequence[Column], money: Sequence[Values], links: Links
) -> tuple[list[tuple[Column, str]], list[str]]:
    """Columns, each with the SQL that it must meet, and notes. `money` has the lines' own numbers."""
    conditions, notes = [], []
    for column in columns:
        if re.fullmatch(STATUS, words(column.name)) and column.values.numeric:
            if names := _status_names(column, links):
                conditions.append((names, SOLD))
            elif column.values.distinct > 1:
                notes.append(f"{column.shown} has only codes. If one means cancelled, leave it out in a `query`.")
        elif (text := _condition(column)) and (column.route or not _offsets_sales(column.values, money)):
            conditions.append((column, text))
    return conditions, notes + [_sorted_statuses(column) for column, text in conditions if text == SOLD]


def _sorted_statuses(column: Column) -> str:
    seen = [value for value, _ in Counter(column.values.filled).most_common(MOST_STATUSES)]
    out = [value for value in seen if re.search(NO_SALE, value)]
    sold = ", ".join(value for value in seen if value not in out) or "nothing"
    return f"Of {column.shown}, {sold} counts as sold" + (f", and {', '.join(out)} is left out." if out else ".")


def _condition(column: Column) -> str | None:
    """The SQL that a row must meet, with `{}` for the column. It covers statuses that the sample lacks, too."""
    name, values = words(column.name), column.values
    if re.fullmatch(STATUS, name) and values.filled:
        # A bare `state` is more often a part of the address.
        if name in ("state", "delivery state") and not values.share(f"{NO_SALE}|^(paid|complete|done|sale)"):
            return None
        return SOLD
    if name == "parent item id":  # The parts of a bundle or of a configurable product repeat its line.
        return "{} is null"
    if not re.fullmatch(MARK, name):
        return None
    if values.dated or values.since_1970 or re.search(" (at|on|date)$", name) or values.share("(?i)^x$") == 1:
        return "{} is null"
    return "try_cast({} as boolean) is not true" if values.binary or not values.filled else None


def _offsets_sales(status: Values, numbers: Sequence[Values]) -> bool:
    """Whether refunds are negative rows of their own, without which the sales that they undo would count."""
    marked = np.array([bool(re.search(NO_SALE, cell)) for cell in status.cells])
    return bool(marked.any()) and any(np.mean(values.numbers[marked] < 0) > 0.5 for values in numbers)


def _status_names(code: Column, links: Links) -> Column | None:
    routes = [(*code.route, link) for link in links.of(code.input, code.name) if link.joinable]
    return next((one for route in routes for one in columns_at(code.input, route) if one.values.share(NO_SALE)), None)
