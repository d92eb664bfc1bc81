"""Progress bars on standard error. They appear only on a terminal, and vanish when the work is done."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

T = TypeVar("T")

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that moves the bar on by the given amount of work. Without a total it only pulses."""
    columns = TextColumn("  {task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)


def track(items: Collection[T], description: str) -> Iterator[T]:
    with progress(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)
