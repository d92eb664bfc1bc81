"""CSV on standard output that is safe to open in a spreadsheet."""

import csv
import re
import sys
from collections.abc import Iterable, Sequence

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|-inf|-")


def write_csv(rows: Iterable[Sequence[str | None]], *, raw: bool) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows(rows if raw else ([_as_text(cell) for cell in row] for row in rows))


def _as_text(cell: str | None) -> str | None:
    """A leading apostrophe keeps a cell from running as a formula. Signed numbers need none."""
    return f"'{cell}" if cell and FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell
