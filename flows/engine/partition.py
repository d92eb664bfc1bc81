"""One partition as a Prefect task. It is all of nightmill's orchestration that a Dask worker runs."""

import pickle
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import cloudpickle
from prefect import State, task
from prefect.cache_policies import NO_CACHE
from threadpoolctl import threadpool_limits

from nightmill.lib.core.errors import UserError
from nightmill.lib.core.parallel import one_torch_thread
from nightmill.lib.store.fingerprint import code_version

P = TypeVar("P")
R = TypeVar("R")


class Sealed(Generic[P]):
    """Hides data from Prefect, which walks through parameters and results and may hold on to them.

    It travels as bytes, so a scheduler does not unpack it, and a worker only once it has compared versions.
    """

    def __init__(self, content: P) -> None:
        self._content: list[P] = [content]
        self._packed: list[bytes] = []

    def take(self) -> P:
        return self._content.pop() if self._content else pickle.loads(self._packed.pop())

    def __getstate__(self) -> dict[str, Any]:
        if self._content:
            self._packed.append(cloudpickle.dumps(self._content.pop()))
        return vars(self)


@task(cache_policy=NO_CACHE, persist_result=False)
def run_partition(sealed: Sealed[tuple[Callable[[P], R], P]]) -> Sealed[R]:
    work, partition = sealed.take()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    with threadpool_limits(1):
        return Sealed(work(partition))


def on_worker(runner_version: str, run_task: Callable[..., State[Any]], **arguments: Any) -> Sealed[Any] | Exception:
    """Run Prefect's engine, and take the result away from it: a worker would keep it until a full garbage collection.

    An error is returned, since Dask logs the arguments of what raises, and Prefect's login is among them.
    """
    if runner_version != code_version():
        return other_version("a worker", code_version(), runner_version)
    # For good, since a partition that ends would otherwise lift the limit for those that still run beside it.
    threadpool_limits(1, "blas")
    try:
        return Sealed(run_task(**arguments).result().take())
    except Exception as error:
        error.add_note(f"On the worker:\n{traceback.format_exc()}")
        traceback.clear_frames(error.__traceback__)
        return error


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keeps BLAS and torch on one thread, which are settings of the whole process."""
    with threadpool_limits(1, "blas"), one_torch_thread():
        yield


def other_version(who: str, found: str, wanted: str) -> UserError:
    return UserError(
        f"dask: {who} has nightmill {found}, but this run has {wanted}. "
        "Install the same code on the scheduler and on every worker, and restart them."
    )
