"""Running the partitions of a job as Prefect tasks: on this machine's CPUs, or on the workers of a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec
from typing import Any, Protocol, TypeVar

from prefect import Task
from prefect.task_runners import ThreadPoolTaskRunner

from nightmill.flows.engine.partition import Sealed, run_partition, single_threaded
from nightmill.lib.config.cluster import scheduler_address
from nightmill.lib.config.model import Config
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.partitions import Map
from nightmill.lib.core.threads import usable_cpus

P = TypeVar("P")
R = TypeVar("R")


class Executor(Protocol):
    def capacity(self) -> int:
        """How many partitions may be in flight now."""

    def start(self, task: Task[..., Any], sealed: Sealed[Any]) -> Callable[[], Sealed[Any]]:
        """Return a function that waits for the result."""


class Threads:
    def __init__(self, runner: ThreadPoolTaskRunner[Any]) -> None:
        self._runner = runner

    def capacity(self) -> int:
        return usable_cpus() + 1

    def start(self, task: Task[..., Any], sealed: Sealed[Any]) -> Callable[[], Sealed[Any]]:
        return self._runner.submit(task, {"sealed": sealed}).result


def parallel_map(config: Config, name: str) -> Map:
    """A `map` whose partitions each run on one thread, as a task called `name`. Only a few are drawn ahead."""

    def each(work: Callable[[P], R], partitions: Iterable[P], /) -> Iterator[R]:
        named, running = run_partition.with_options(name=name), deque[Callable[[], Sealed[R]]]()
        with single_threaded(), _executor(config) as executor:
            for partition in partitions:
                running.append(executor.start(named, Sealed((work, partition))))
                del partition
                while running and len(running) >= executor.capacity():
                    yield running.popleft()().take()
            while running:
                yield running.popleft()().take()

    return each


def _executor(config: Config) -> AbstractContextManager[Executor]:
    address = scheduler_address(config.dask)
    if address is None:
        return _threads()
    if find_spec("prefect_dask") is None:
        raise ConfigError("dask: prefect-dask is not installed. Install nightmill with its extra `dask`.")
    from nightmill.flows.engine.cluster import connected  # Dask is an extra.

    return connected(address)


@contextmanager
def _threads() -> Iterator[Threads]:
    with ThreadPoolTaskRunner[Any](usable_cpus()) as runner:
        yield Threads(runner)
