"""Prefect's retries and timeouts. Only a task can have a retry condition, so a flow's work runs inside one."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import httpx
from prefect import State, Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import TaskRun
from prefect.task_engine import TaskRunTimeoutError

from nightmill.flows.engine.context import Unsuccessful
from nightmill.flows.engine.delivery import send_alerts
from nightmill.flows.engine.project import Project
from nightmill.flows.engine.tracking import is_scheduled
from nightmill.lib.core.errors import ConfigError, TransientError, UserError, one_line
from nightmill.lib.core.progress import console
from nightmill.lib.store.releases import Outcome

T = TypeVar("T")

RETRY_DELAYS = [5.0, 30.0]
GRACE_SECONDS = 60.0

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


@contextmanager
def deadline(project: Project) -> Iterator[float]:
    """Give the seconds that are left of `timeout_hours`. Flows that are called inside the block share them."""
    moment = _deadline.get() or time.monotonic() + project.config.timeout_hours * 3600
    token = _deadline.set(moment)
    try:
        yield moment - time.monotonic()
    finally:
        _deadline.reset(token)


def run_with_retries(project: Project, flow: str, title: str, work: Callable[[], T]) -> T:
    """Run `work` as a task, until the deadline. Native code may not notice that, so a timer then sends the alert."""
    limit = f"The run reached its limit of {project.config.timeout_hours:g} hours (timeout_hours)"
    stuck = Outcome(flow=flow, status="failed", headline=f"{limit} and does not stop. End process {os.getpid()}.")
    with deadline(project) as seconds:
        if seconds <= 0:
            raise UserError(f"{limit} before {flow} could start.")
        retries: dict[str, Any] = {"retries": len(RETRY_DELAYS), "retry_delay_seconds": RETRY_DELAYS}
        task = Task(
            work, title, timeout_seconds=seconds, cache_policy=NO_CACHE, retry_condition_fn=_should_retry, **retries
        )
        timer = threading.Timer(seconds + GRACE_SECONDS, send_alerts, [project, stuck])
        timer.daemon = True
        timer.start()
        try:
            return task()
        except TaskRunTimeoutError:
            pass  # Raised in here, the error would count as transient, as a library's timeout does.
        finally:
            timer.cancel()
    raise UserError(f"{limit} and was stopped.")


def failure(flow: str, error: Exception) -> Outcome:
    return Outcome(
        flow=flow,
        status="failed",
        headline=str(error) if isinstance(error, UserError) else one_line(error),
        wrong_config=isinstance(error, ConfigError),
        transient=is_transient(error),
    )


def _should_retry(task: Task[..., Any], run: TaskRun, state: State[Any]) -> bool:
    error: Any = state.data
    # Whoever starts a flow by hand hears at once that a server is down from the start.
    down = isinstance(error, TransientError) and run.run_count == 1 and not is_scheduled()
    transient = error.outcomes[0].transient if isinstance(error, Unsuccessful) else is_transient(error)
    if retry := transient and not down and not isinstance(error, TaskRunTimeoutError):
        # Prefect times each attempt by itself.
        task.timeout_seconds = max((_deadline.get() or 0) - time.monotonic() - max(RETRY_DELAYS), 1)
        console.print(f"'{task.name}' met a transient error, and starts again shortly", style="dim")
    return retry


def is_transient(error: BaseException | None) -> bool:
    """Whether a server was away or a database busy, anywhere in the chain of causes."""
    import requests  # Only MLflow's client needs it, and an idle night loads neither.

    away = TransientError, ConnectionError, TimeoutError, httpx.TransportError
    while error:
        if isinstance(error, (*away, requests.ConnectionError, requests.Timeout)):
            return True
        if isinstance(error, sqlite3.OperationalError) and "locked" in str(error):
            return True
        error = error.__cause__ or error.__context__
    return False
