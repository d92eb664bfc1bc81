"""Steps that each keep one CPU busy, run at the same time."""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

from nightmill.lib.threads import usable_cpus


@contextmanager
def side_by_side() -> Iterator[Executor]:
    """A thread for each usable CPU, with BLAS on one each. Not for torch or implicit, which have pools of their own."""
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(usable_cpus()) as threads:
        yield threads
