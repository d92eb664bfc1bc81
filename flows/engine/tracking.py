"""The MLflow run that stands for a Prefect flow run, with links both ways."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any
from uuid import UUID
from zoneinfo import ZoneInfo

import coolname.data
import httpx
from prefect import get_client, get_run_logger
from prefect.client.schemas.actions import ArtifactCreate
from prefect.runtime import flow_run

from nightmill.lib.config.model import Config
from nightmill.lib.store.fingerprint import code_version

if TYPE_CHECKING:
    from nightmill.lib.tracking.experiment import Experiment
    from nightmill.lib.tracking.run import TrackedRun

LINK_TAG = "nightmill.url"
SCHEDULED = "auto-scheduled"

_enclosing: ContextVar["TrackedRun | None"] = ContextVar("enclosing_run", default=None)
_scheduled: ContextVar[bool] = ContextVar("scheduled", default=False)


def is_scheduled() -> bool:
    """Prefect's scheduler tags its runs, but their subflows do not inherit that."""
    return _scheduled.get() or SCHEDULED in flow_run.tags


def is_nested() -> bool:
    return _enclosing.get() is not None


@contextmanager
def tracked(experiment: "Experiment", config: Config, flow: str) -> Iterator["TrackedRun"]:
    """Start the current flow run's MLflow run. A flow that is called inside the block gets a child run."""
    # The addresses are those of existing servers or of `up`, so the links also work for runs made while it was down.
    prefect_link = config.servers.prefect_run_link(str(flow_run.id))
    tags = {
        "nightmill.flow": flow,
        "nightmill.code_version": code_version(),
        "prefect.flow_run_id": str(flow_run.id),
        "prefect.flow_run_url": prefect_link,
        "mlflow.source.name": f"nightmill.flows.{flow}",
    }
    if config.simulated:
        tags["nightmill.data"] = "simulated"
    if parent := _enclosing.get():
        tags["mlflow.parentRunId"] = parent.run_id
    experiment.close_dead_runs()
    with experiment.start_run(flow, tags) as run:
        link = config.servers.mlflow_run_link(run.run_id, experiment.experiment_id)
        run.set_tags({LINK_TAG: link})
        _attach(f"[MLflow run]({link})", "Metrics, plots and the model", key=f"{flow.replace('_', '-')}-mlflow-run")
        get_run_logger().info("MLflow run: %s", link)
        token, inherited = _enclosing.set(run), _scheduled.set(is_scheduled())
        try:
            yield run
        finally:
            _enclosing.reset(token)
            _scheduled.reset(inherited)


def night_name(config: Config) -> str:
    return f"night of {datetime.now(ZoneInfo(config.timezone)):%Y-%m-%d %H:%M}"


def describe(run: "TrackedRun", name: str, status: str, lines: list[str]) -> None:
    """Name a run for its outcome, and say what happened in its description."""
    tags = run.client.get_run(run.run_id).data.tags
    note = _markdown(lines)[:7500] + f"\n\n[This run in Prefect]({tags['prefect.flow_run_url']})"
    run.set_tags({"mlflow.runName": name, "nightmill.outcome": status, "mlflow.note.content": note})
    describe_in_prefect(name, lines, tags[LINK_TAG])


def describe_in_prefect(name: str, lines: list[str], link: str | None = None) -> None:
    title = f"**{name}** ([in MLflow]({link}))" if link else f"**{name}**"
    _attach(f"{title}\n\n{_markdown(lines)}", "Summary")
    name_flow_run(name)
    get_run_logger().info("%s", "\n".join([name, *lines]))


def name_flow_run(name: str) -> None:
    """Replace the two random words that Prefect names a run with, but not a name that the user typed."""
    lists: Any = coolname.data.config
    vocabulary = {word for entry in lists.values() for word in entry.get("words", ())}
    words = (flow_run.name or "").split("-")
    if len(words) == 2 and vocabulary.issuperset(words):
        with suppress(httpx.TransportError), get_client(sync_client=True) as client:
            client.update_flow_run(UUID(flow_run.id), name=name)


def _attach(markdown: str, description: str, key: str | None = None) -> None:
    """The flow run's own client waits for a server that restarts. `prefect.artifacts` opens another, which does not."""
    artifact = ArtifactCreate(
        type="markdown", key=key, description=description, data=markdown, flow_run_id=UUID(flow_run.id)
    )
    with get_client(sync_client=True) as client:
        client.create_artifact(artifact)


def _markdown(lines: list[str]) -> str:
    """The lines may quote users' text. MLflow shows most backslashes, so signs with a meaning become entities."""
    signs = re.compile(r"^\W|(?<=\d)[.)](?= )|:(?=//|\w+:)|[\\`*_\[\]<>&#|~@\n]")
    return "\n\n".join(signs.sub(lambda sign: f"&#{ord(sign[0])};", line[:600]) for line in lines)
