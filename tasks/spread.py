"""Running pieces of work as Prefect tasks: on this machine's CPUs, or on the workers of a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture
from prefect.task_runners import ThreadPoolTaskRunner
from threadpoolctl import threadpool_limits

from nightmill.lib.config.model import Config
from nightmill.lib.pieces import Map
from nightmill.lib.threads import usable_cpus

P = TypeVar("P")
R = TypeVar("R")


class Sealed(Generic[P]):
    """Prefect walks through dataclasses and collections, and keeps what it finds for as long as the flow runs."""

    def __init__(self, content: P) -> None:
        self._content = [content]

    def take(self) -> P:
        return self._content.pop()


@task(cache_policy=NO_CACHE, persist_result=False)
def _piece(sealed: Sealed[tuple[Callable[[P], R], P]]) -> Sealed[R]:
    work, piece = sealed.take()
    with threadpool_limits(1):
        return Sealed(work(piece))


def spread(config: Config, name: str) -> Map:
    """A `map` whose pieces each run on one thread, as a task called `name`. Only a few are drawn ahead."""

    def each(work: Callable[[P], R], pieces: Iterable[P], /) -> Iterator[R]:
        named, running = _piece.with_options(name=name), deque[PrefectFuture[Any]]()
        with threadpool_limits(1, "blas"), ThreadPoolTaskRunner[Any](usable_cpus()) as runner:
            for piece in pieces:
                running.append(runner.submit(named, {"sealed": Sealed((work, piece))}))
                if len(running) > usable_cpus():
                    yield running.popleft().result().take()
            while running:
                yield running.popleft().result().take()

    return each
