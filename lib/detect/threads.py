"""Working through blocks of rows on all CPUs, with only a few of them in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.core.threads import usable_cpus

B = TypeVar("B")
R = TypeVar("R")


def map_ahead(work: Callable[[B], R], blocks: Iterable[B]) -> Iterator[R]:
    """As `map`, on threads. `Executor.map` would draw all blocks at once, and hold all results."""
    with thread_pool() as threads:
        running = deque[Future[R]]()
        for block in blocks:
            running.append(threads.submit(work, block))
            if len(running) > min(usable_cpus(), 4):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
