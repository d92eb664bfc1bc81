"""Threads for steps that share large arrays, and each keep one CPU busy."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from threadpoolctl import threadpool_limits

from nightmill.lib.core.memory import release_memory
from nightmill.lib.core.threads import usable_cpus

B = TypeVar("B")
R = TypeVar("R")


@contextmanager
def thread_pool() -> Iterator[Executor]:
    """A thread for each usable CPU, with BLAS on one each. A step that uses torch or OpenMP limits those itself."""
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(usable_cpus()) as threads:
        yield threads
    release_memory()  # glibc keeps what a thread frees for that thread.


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


def ahead(values: Iterator[R]) -> Iterator[R]:
    """A thread makes the next value, which is never None, while the caller works on this one."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, values, None)
        while (value := coming.result()) is not None:
            coming = thread.submit(next, values, None)
            yield value


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """For the calling thread, and for threads that first use torch meanwhile. It does not load torch."""
    torch = sys.modules.get("torch")
    if torch is None:
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
