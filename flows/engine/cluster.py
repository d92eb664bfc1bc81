"""Running partitions on a Dask cluster, with an error in place of every wait that would not end."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any
from uuid import uuid4

import dask
from distributed import Client, Future, KilledWorker
from prefect import Flow, Task
from prefect.context import FlowRunContext, TaskRunContext, get_settings_context
from prefect.events.worker import EventsWorker
from prefect.settings import temporary_settings
from prefect_dask.client import PrefectDaskClient

from nightmill.flows.engine.partition import Sealed, on_worker, other_version
from nightmill.lib.core.errors import TransientError, UserError, one_line
from nightmill.lib.core.progress import console
from nightmill.lib.store.fingerprint import code_version

CONNECT_SECONDS = 10.0
TIMEOUT_SECONDS = 120.0
"""How long the scheduler may be silent, or without a worker."""
POLL_SECONDS = 1.0

WITHOUT_PREFECT_SERVER: Any = {
    "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": False,
    "PREFECT_LOGGING_TO_API_ENABLED": False,
}
"""With these settings a worker sends Prefect only the tasks' states, in the background, and needs no answer."""


class _Wrapping(Client):
    def submit(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return super().submit(partial(on_worker, code_version(), func), *args, **kwargs)


class _Client(PrefectDaskClient, _Wrapping):
    """prefect-dask turns a task into a call of Prefect's engine, and that call is then wrapped in `on_worker`."""


class Cluster:
    def __init__(self, client: PrefectDaskClient, address: str) -> None:
        self._client, self._address = client, address
        with temporary_settings(WITHOUT_PREFECT_SERVER):
            self._settings = get_settings_context()

    def capacity(self) -> int:
        """One partition runs on each thread while the next is on its way."""
        return 2 * self._threads()

    def start(self, task: Task[..., Any], sealed: Sealed[Any]) -> Callable[[], Sealed[Any]]:
        # The data is part of the task, so the scheduler can hand it out again when a worker dies.
        with self._explained(), dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            future = Context().run(self._submit, task, sealed, [self._settings, *_slim_contexts(task)])
        return partial(self._finish, task.name, future)

    def check_versions(self) -> None:
        """Each partition checks again, for the workers that join later."""
        self._threads()
        with self._explained():
            found = {}
            with suppress(TimeoutError):  # A worker has gone silent, and the scheduler will give it up.
                found = self._client.run(code_version, on_error="return", callback_timeout=TIMEOUT_SECONDS)
            self._threads()
            versions = {f"the worker {worker}": version for worker, version in found.items()}
            try:
                versions["the scheduler"] = self._client.run_on_scheduler(code_version)
            except ImportError as error:
                versions["the scheduler"] = error
        for who, version in versions.items():
            if isinstance(version, ImportError):
                raise other_version(who, "missing", code_version())
            if isinstance(version, str) and version != code_version():
                raise other_version(who, version, code_version())

    def send_states(self) -> None:
        """A worker stays connected to the first Prefect server that it met until its queue is drained."""
        with suppress(Exception):
            self._client.run(_drain, on_error="ignore", callback_timeout=CONNECT_SECONDS)

    def _submit(self, task: Task[..., Any], sealed: Sealed[Any], contexts: list[Any]) -> Future[Any]:
        with ExitStack() as stack:
            for context in contexts:
                stack.enter_context(context)
            key, parameters = f"{task.name}-{uuid4().hex}", {"sealed": sealed}
            future: Future[Any] = self._client.submit(task, key=key, parameters=parameters, return_type="state")
            return future

    def _finish(self, name: str, future: Future[Any]) -> Sealed[Any]:
        try:
            with self._explained():
                outcome = self._wait(future)
        except KilledWorker as error:
            raise UserError(
                f"dask: {error.allowed_failures + 1} workers in turn died while they ran '{name}'. "
                "Look at their logs, and give them a higher --memory-limit."
            ) from None
        finally:
            future.release()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _wait(self, future: Future[Sealed[Any] | Exception]) -> Sealed[Any] | Exception:
        while True:
            with suppress(TimeoutError):
                future.exception(POLL_SECONDS)
                # A result is lost, and made again, if its worker dies before it has been fetched.
                return future.result(TIMEOUT_SECONDS)
            self._threads()

    def _threads(self) -> int:
        """Waits for there to be some."""
        deadline, told = time.monotonic() + TIMEOUT_SECONDS, False
        while True:
            with self._explained():
                if self._client.status != "running" or self._client.scheduler is None:
                    raise ConnectionError("the connection was lost")
                ask = self._client.scheduler.identity
                workers = self._client.sync(ask, n_workers=-1, callback_timeout=TIMEOUT_SECONDS)["workers"].values()
            # A worker that is short of memory pauses: it finishes what it has begun, and starts nothing.
            if threads := sum(one["nthreads"] for one in workers if one["status"] == "running" or _is_busy(one)):
                return int(threads)
            if time.monotonic() > deadline:
                raise UserError(
                    f"dask: for {TIMEOUT_SECONDS:.0f} s the scheduler {self._address} had no worker that takes work. "
                    f"Start some with `dask worker {self._address}`, or leave `dask` empty to work on this machine."
                )
            if not told:
                console.print(f"Waiting for a worker at {self._address}", style="dim")
                told = True
            time.sleep(POLL_SECONDS)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or self._client.status != "running":
                raise _unreachable(self._address) from ConnectionError(one_line(error))
            raise


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    # Dask logs tracebacks to the terminal for the faults that are explained here.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client: PrefectDaskClient = _Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except OSError as error:
        raise _unreachable(address) from ConnectionError(one_line(error))
    except (TypeError, ImportError) as error:  # TLS without certificates, or a scheduler that Dask does not accept.
        raise UserError(f"dask: cannot use the scheduler {address}: {one_line(error)}") from error
    try:
        cluster = Cluster(client, address)
        cluster.check_versions()
        try:
            yield cluster
        finally:
            cluster.send_states()
    finally:
        with suppress(OSError):
            client.close()


def _unreachable(address: str) -> TransientError:
    return TransientError(
        f"dask: the scheduler {address} does not answer. Start it, or leave `dask` empty to work on this machine."
    )


def _is_busy(worker: dict[str, Any]) -> bool:
    return bool(worker["metrics"].get("task_counts", {}).get("executing"))


def _slim_contexts(task: Task[..., Any]) -> list[Any]:
    """prefect-dask sends the calling flow and task, with their parameters, with every partition. Ids are enough."""
    contexts: list[Any] = []
    if flow := FlowRunContext.get():
        contexts.append(flow.model_copy(update={"flow": Flow(task.fn, name=task.name), "parameters": {}}))
    if parent := TaskRunContext.get():
        contexts.append(parent.model_copy(update={"task": task, "parameters": {}}))
    return contexts


async def _drain() -> None:
    await asyncio.to_thread(EventsWorker.drain_all, timeout=2)
