"""`nightmill up`: the schedules, and the servers that do not exist already, until it is told to stop."""

import os
import shlex
import signal
import time
from contextlib import AbstractContextManager, ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import cast
from uuid import UUID

import httpx
from filelock import Timeout

from nightmill.cli.servers import Child, child, log_in, mlflow_server, prefect_server, use_prefect
from nightmill.cli.supervisor import Supervised
from nightmill.cli.terminal import output, text
from nightmill.flows.engine.delivery import send_alerts
from nightmill.flows.engine.project import WORKSPACE_VARIABLE, Project, load_project
from nightmill.lib.core.errors import UserError, one_line
from nightmill.lib.core.progress import console
from nightmill.lib.core.servers import prefect_api
from nightmill.lib.store.attempts import read_attempts
from nightmill.lib.store.releases import Outcome
from nightmill.lib.store.workspace import Addresses
from nightmill.lib.tracking.server_errors import NAMES, listens

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
HEARTBEAT = "heartbeat"
"""A file whose time of change is the last moment at which the schedules were served."""


def serve(file: Path | None) -> int:
    project = load_project(file)
    for number in STOP_SIGNALS:
        signal.signal(number, _stop)
    try:
        with ExitStack() as stack:
            _watch(project, _start(project, stack))
    except KeyboardInterrupt:
        console.print("Stopped.")
    return 0


def _stop(*_: object) -> None:
    """Leave through the exit stack. A second signal must not cut that short."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _start(project: Project, stack: ExitStack) -> list[Supervised]:
    config, workspace, ports = project.config, project.workspace, project.config.servers
    log_in(ports)
    if not workspace.is_locked("up"):
        for server, port in ports.own_ports.items():
            if listens(port, ports.own_host):
                raise UserError(
                    f"Port {port} is taken. Stop what uses it, or set servers.{server}_port in {config.file}."
                )
    try:
        stack.enter_context(workspace.lock("up").acquire(timeout=2))
    except Timeout:
        raise UserError(f"`nightmill up` already runs for {workspace.root}.") from None
    workspace.withdraw()
    servers = Addresses(prefect=ports.url("prefect"), mlflow=ports.url("mlflow"), guarded=bool(ports.login))
    use_prefect(workspace, servers.prefect)
    console.print(f"Starting {' and '.join(NAMES[server] for server in ports.own_ports) or 'the runner'}", style="dim")

    from nightmill.lib.tracking.experiment import open_experiment

    experiment = open_experiment(workspace, config.name)
    experiment.close_dead_runs()
    mlflow = None if ports.mlflow_url else Supervised(partial(mlflow_server, workspace, ports), stack)
    prefect = (
        None if ports.prefect_url else Supervised(partial(prefect_server, workspace, ports, temporary=False), stack)
    )
    if mlflow:
        mlflow.child.wait_for(ports.mlflow_port, ports.own_host)
    runs = f"{ports.link('mlflow')}/#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning"
    workspace.announce(servers.model_copy(update={"runs": runs}))
    stack.callback(workspace.withdraw)
    runner = Supervised(partial(_runner, project), stack)

    out = output()
    out.print(f"Prefect  {ports.link('prefect')}")
    out.print(f"MLflow   {runs}", soft_wrap=True)
    for flow, line in config.schedules.items():
        out.print(text(f"{flow} runs at '{line}' ({config.timezone})"))
    deployment = shlex.quote(f"nightly/{config.name}")
    trigger = f"PREFECT_API_URL={prefect_api(servers.prefect)} prefect deployment run {deployment}"
    out.print(text(f"To start a night now: nightmill run, or {trigger}"), soft_wrap=True)
    out.print("Ctrl-C stops all that was started here.")
    return [one for one in (mlflow, prefect, runner) if one]


def _runner(project: Project) -> AbstractContextManager[Child]:
    from nightmill.flows.engine.catch_up import catch_up
    from nightmill.flows.engine.liveness import close_dead_flow_runs
    from nightmill.flows.engine.prefect_flow import reach_prefect
    from nightmill.flows.engine.schedules import deployments, refuse_taken_name

    config, workspace = project.config, project.workspace
    if config.servers.prefect_url:
        reach_prefect(config.servers)
        refuse_taken_name(project)
    # The runner registers them too, but this way they can be triggered from the moment that the addresses appear.
    deployed = {str(deployment.flow_name): cast(UUID, deployment.apply()) for deployment in deployments(project)}
    beat = workspace.locks / HEARTBEAT
    stopped = datetime.fromtimestamp(beat.stat().st_mtime, UTC) if beat.exists() else None
    close_dead_flow_runs(workspace)
    for flow in catch_up(project, deployed, stopped):
        console.print(f"{flow} missed its schedule, and runs once now")
    beat.touch()
    return child(
        "Runner",
        workspace,
        ["nightmill.cli.runner", str(config.file)],
        os.environ | {WORKSPACE_VARIABLE: str(workspace.root)},
    )


def _watch(project: Project, children: list[Supervised]) -> None:
    """Restart what dies. Each minute, and at once after the machine slept, thin out late runs and send what waits."""
    from nightmill.flows.engine.catch_up import drop_overdue

    chores, seen = time.time() + 60, datetime.now(UTC)
    while True:
        time.sleep(0.5)
        try:
            for one in children:
                one.revive()
        except UserError as error:
            send_alerts(project, Outcome(flow="up", status="failed", headline=str(error)))
            raise
        try:
            (project.workspace.locks / HEARTBEAT).touch()
            if time.time() > chores:
                chores = time.time() + 60
                # A run that could not read the config did not know the webhooks either.
                for attempt in read_attempts(project.workspace.root):
                    if attempt.error and attempt.flows is None and attempt.time > seen:
                        send_alerts(project, Outcome(flow=attempt.name, status="failed", headline=attempt.error))
                seen = datetime.now(UTC)
                send_alerts(project)
                drop_overdue(project)
        except (OSError, httpx.HTTPError) as error:
            console.print(text(one_line(error)), soft_wrap=True)
