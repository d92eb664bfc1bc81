"""`nightmill run`: flows in this process, on existing servers, on those of `up` or on a temporary Prefect server."""

import gc
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib import import_module
from pathlib import Path

from nightmill.cli.servers import HOST, log_in, on_free_ports, prefect_server, use_prefect
from nightmill.cli.summary import print_summary
from nightmill.flows.engine.context import RunOptions
from nightmill.flows.engine.project import NIGHT, Project, load_project
from nightmill.flows.engine.report import report_failure
from nightmill.lib.config.load import config_file, read_config
from nightmill.lib.config.model import Config, workspace_root
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.progress import console
from nightmill.lib.report import REPORT
from nightmill.lib.store.attempts import Attempt
from nightmill.lib.store.releases import Outcome
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.database import prepare_database
from nightmill.lib.tracking.server_errors import listens


def run_now(
    file: Path | None, names: Sequence[str], overrides: list[str], as_of: str | None, *, force: bool, trial: bool
) -> int:
    try:
        project = load_project(file, overrides)
    except ConfigError as error:
        if not overrides and not trial:
            _report_wrong_config(config_file(file), Attempt(name=NIGHT, flows=tuple(names) or None, error=str(error)))
        raise
    flows = [spec.name for spec in project.chosen(names)]  # A wrong name is refused before any server starts.
    options = RunOptions(str(project.config.file), overrides, _parse_time(as_of), force, trial)
    with prefect_session(project, flows):
        return run_and_summarise(project, names, options)


@contextmanager
def prefect_session(project: Project, flows: Sequence[str] = ()) -> Iterator[None]:
    if project.config.servers.prefect_url or project.workspace.servers():
        log_in(project.config.servers)
    with project.active(), _warnings_logged(project.workspace), _prefect(project.workspace, flows):
        yield


def run_and_summarise(project: Project, names: Sequence[str], options: RunOptions) -> int:
    from nightmill.flows.engine.night import run_flows  # Prefect loads while its server starts.

    outcomes = run_flows(names, options)
    print_summary(project, outcomes)
    return exit_code(outcomes)


def exit_code(outcomes: Sequence[Outcome]) -> int:
    if any(outcome.wrong_config for outcome in outcomes):
        return 2
    statuses = {outcome.status for outcome in outcomes}
    return 1 if statuses & {"failed", "refused", "undelivered"} else 3 if "held" in statuses else 0


def _report_wrong_config(file: Path, attempt: Attempt) -> None:
    """Nobody reads the error of a run that cron starts, so it goes on the page that an earlier run wrote."""
    workspace = Config.model_fields["workspace"].default
    with suppress(ConfigError):
        workspace = Path(str(read_config(file, ()).get("workspace", workspace)))
    root = workspace_root(file, workspace)
    with suppress(OSError):
        if file.exists() and (root / "out" / REPORT).exists():
            report_failure(root, attempt)


def _parse_time(text: str | None) -> datetime | None:
    try:
        return None if text is None else datetime.fromisoformat(text.strip())
    except ValueError:
        raise ConfigError(f"--as-of takes a time such as 2024-03-01 or 2024-03-01T18:00+01:00, not '{text}'.") from None


@contextmanager
def _warnings_logged(workspace: Workspace) -> Iterator[None]:
    """Libraries' warnings are about code that the user cannot change, so they go to a file."""

    def keep(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: object) -> None:
        workspace.logs.mkdir(parents=True, exist_ok=True)
        with (workspace.logs / "warnings.log").open("a", encoding="utf-8") as log:
            log.write(warnings.formatwarning(message, category, filename, lineno))

    with warnings.catch_warnings():
        warnings.showwarning = keep  # type: ignore[assignment]
        yield


@contextmanager
def _prefect(workspace: Workspace, flows: Sequence[str]) -> Iterator[None]:
    servers = workspace.servers()
    if url := workspace.existing.url("prefect") if workspace.existing.prefect_url else servers and servers.prefect:
        use_prefect(workspace, url)
        _import_flows()
        yield
        return
    ports = on_free_ports()
    use_prefect(workspace, ports.url("prefect"))
    console.print("Starting a temporary Prefect server", style="dim")
    with prefect_server(
        workspace, ports, temporary=True, meanwhile=lambda: _warm_up(workspace, flows, ports.prefect_port)
    ):
        try:
            yield
        finally:
            from prefect.events.worker import EventsWorker
            from prefect.logging.handlers import APILogWorker

            # Task states and logs are sent in the background, and must arrive before the server stops.
            # Prefect has no public call that waits for them, so pyproject.toml bounds its version.
            EventsWorker.drain_all(timeout=30)
            APILogWorker.drain_all(timeout=30)


def _import_flows() -> None:
    """What Prefect builds as it loads is there to stay, and searching it for garbage is much of an idle night."""
    gc.disable()
    try:
        import_module("nightmill.flows.engine.night")
        import_module("prefect.flow_engine")
    finally:
        gc.freeze()
        gc.enable()


def _warm_up(workspace: Workspace, flows: Sequence[str], port: int) -> None:
    """The libraries of the `flows` are loaded only for as long as the server takes to start."""
    _import_flows()
    if not workspace.existing.mlflow_url:
        prepare_database(workspace)
    for module in ("flows.engine.flow_run", *(f"tasks.{flow}" for flow in flows)):
        if not listens(port, HOST):
            with suppress(Exception):  # A plug-in has no such module, and a flow reports its own faults.
                import_module(f"nightmill.{module}")
