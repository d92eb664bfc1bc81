"""Running a flow again after a passing fault, and telling the owner how it ended."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from inspect import signature
from typing import ParamSpec

import httpx

from nightmill.lib.config.model import Config
from nightmill.lib.config.plan import chosen_flows
from nightmill.lib.errors import ConfigError, PassingError, UserError, one_line
from nightmill.lib.progress import console
from nightmill.lib.report.page import write_report
from nightmill.lib.store.releases import Outcome
from nightmill.lib.store.workspace import Workspace
from nightmill.tasks.deadline import deadline, time_limit
from nightmill.tasks.deliver import send_alerts
from nightmill.tasks.liveness import alive
from nightmill.tasks.request import Request, Unsuccessful
from nightmill.tasks.tracking import is_nested, is_scheduled

P = ParamSpec("P")

PAUSES = (5.0, 30.0)
"""Seconds before each further attempt."""
PASSING = (PassingError, ConnectionError, TimeoutError, httpx.TransportError)


def is_passing(error: BaseException | None) -> bool:
    """Whether a server was away or a database busy, anywhere in the chain of causes."""
    import requests  # Only MLflow's client needs it, and an idle night loads neither.

    away = (*PASSING, requests.ConnectionError, requests.Timeout)
    while error:
        if isinstance(error, away) or (isinstance(error, sqlite3.OperationalError) and "locked" in str(error)):
            return True
        error = error.__cause__ or error.__context__
    return False


def failure(flow: str, error: Exception) -> Outcome:
    return Outcome(
        flow=flow,
        status="failed",
        headline=str(error) if isinstance(error, UserError) else one_line(error),
        wrong_config=isinstance(error, ConfigError),
        passing=is_passing(error),
    )


def attempted(body: Callable[P, Outcome]) -> Callable[P, Outcome]:
    """For the function of a flow. Prefect's own retries cannot tell a passing fault from bad input."""

    @wraps(body)
    def attempts(*args: P.args, **kwargs: P.kwargs) -> Outcome:
        given = signature(body).bind(*args, **kwargs)
        given.apply_defaults()
        request = Request(**given.arguments)
        config = request.load()
        workspace = Workspace.of(config)
        chosen_flows(config, [body.__name__])
        with deadline(config), alive(workspace):
            outcome, cause = _until_settled(partial(body, *args, **kwargs), body.__name__, config)
        if not request.trial:
            if not is_nested():
                with suppress(OSError, UserError):  # A full disk must not keep the alert from going out.
                    write_report(config)
            told = outcome.model_copy(update={"status": "failed"}) if outcome.status == "undelivered" else outcome
            outcome = outcome.model_copy(update={"notes": (*outcome.notes, *send_alerts(config, told))})
        if not outcome.succeeded:
            raise Unsuccessful([outcome]) from cause
        return outcome

    return attempts


def _until_settled(run: Callable[[], Outcome], flow: str, config: Config) -> tuple[Outcome, Exception | None]:
    workspace = Workspace.of(config)
    pauses = list(PAUSES)
    while True:
        try:
            with time_limit(config, flow):
                return run(), None
        except Exception as error:
            outcome = error.outcomes[0] if isinstance(error, Unsuccessful) else record(workspace, failure(flow, error))
            # Whoever starts a flow by hand hears at once that a server is down from the start.
            down = isinstance(error, PassingError) and len(pauses) == len(PAUSES) and not is_scheduled()
            if down or not outcome.passing or not pauses:
                return outcome, error
        console.print(f"{flow} met a passing fault, and starts again in {pauses[0]:.0f} s", style="dim")
        time.sleep(pauses.pop(0))


def record(workspace: Workspace, outcome: Outcome) -> Outcome:
    """For a run that could not record its own outcome. A run of the flow that is under way will record a newer one."""
    with suppress(OSError, UserError):
        releases = workspace.releases(outcome.flow)
        pointer = releases.pointer()
        outcome = outcome.model_copy(update={"release": pointer.release if pointer else None})
        with workspace.lock(f"flow-{outcome.flow}").acquire(timeout=1):
            releases.record(outcome)
    return outcome
