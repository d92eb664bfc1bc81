"""Threads for steps that share large arrays, and each keep one CPU busy."""

import sys
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

from nightmill.lib.core.memory import release_memory
from nightmill.lib.core.threads import usable_cpus


@contextmanager
def thread_pool() -> Iterator[Executor]:
    """A thread for each usable CPU, with BLAS on one each. A step that uses torch or OpenMP limits those itself."""
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(usable_cpus()) as threads:
        yield threads
    release_memory()  # glibc keeps what a thread frees for that thread.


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
