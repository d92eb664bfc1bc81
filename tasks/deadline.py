"""The time limit of a night, or of a flow that runs by itself."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from prefect.utilities.timeout import timeout

from nightmill.lib.config.model import Config
from nightmill.lib.errors import UserError
from nightmill.lib.store.releases import Outcome
from nightmill.tasks.deliver import send_alerts

GRACE_SECONDS = 60.0

_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)


class _Expired(TimeoutError):
    """Told apart from a library's timeout, after which a flow is started again."""


@contextmanager
def deadline(config: Config) -> Iterator[float]:
    """Give the seconds that are left. Flows that are called inside the block share its deadline."""
    moment = _deadline.get() or time.monotonic() + config.timeout_hours * 3600
    token = _deadline.set(moment)
    try:
        yield moment - time.monotonic()
    finally:
        _deadline.reset(token)


@contextmanager
def time_limit(config: Config, flow: str) -> Iterator[None]:
    """Stop the block at the deadline. Native code may not notice, so a timer then sends the alert."""
    message = f"The run reached its limit of {config.timeout_hours:g} hours (timeout_hours)"
    stuck = Outcome(flow=flow, status="failed", headline=f"{message} and does not stop. End process {os.getpid()}.")
    with deadline(config) as seconds:
        if seconds <= 0:
            raise UserError(f"{message} before {flow} could start.")
        timer = threading.Timer(seconds + GRACE_SECONDS, send_alerts, [config, stuck])
        timer.daemon = True
        timer.start()
        try:
            with timeout(seconds, _Expired):
                yield
        except _Expired:
            pass
        else:
            return
        finally:
            timer.cancel()
    raise UserError(f"{message} and was stopped.")
