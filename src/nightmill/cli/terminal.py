"""Results on standard output. Users' text stays text: no markup, and no control characters."""

import re
import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def output() -> Console:
    """Piped output is not wrapped."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 10_000)


def text(value: object, style: str = "") -> Text:
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", str(value)), style)


def table(*headers: str) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        grid.add_column(text(header), overflow="fold")
    return grid
