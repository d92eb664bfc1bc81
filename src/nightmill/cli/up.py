"""`nightmill up`: both servers and the schedules, until it is told to stop."""

import shlex
import signal
import time
from contextlib import ExitStack
from pathlib import Path

from filelock import Timeout

from nightmill.cli.servers import Child, address, child, listens, mlflow_server, prefect_server, use_prefect
from nightmill.cli.terminal import output, text
from nightmill.lib.config.load import load_config
from nightmill.lib.config.model import Config
from nightmill.lib.errors import UserError
from nightmill.lib.progress import console
from nightmill.lib.store.workspace import Addresses, Workspace

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def serve(file: Path | None) -> int:
    config = load_config(file)
    workspace = Workspace(config.workspace_root)
    for number in STOP_SIGNALS:
        signal.signal(number, _stop)
    try:
        with ExitStack() as stack:
            children = _start(config, workspace, stack)
            while True:
                time.sleep(1)
                for one in children:
                    one.check()
    except KeyboardInterrupt:
        console.print("Stopped.")
        return 0


def _stop(*_: object) -> None:
    """Leave through the exit stack. A second signal must not cut that short."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _start(config: Config, workspace: Workspace, stack: ExitStack) -> list[Child]:
    ports = config.servers
    if not workspace.is_locked("up"):
        for key, port in ports.model_dump().items():
            if listens(port):
                raise UserError(f"Port {port} is taken. Stop what uses it, or set servers.{key} in {config.file}.")
    try:
        stack.enter_context(workspace.lock("up").acquire(timeout=2))
    except Timeout:
        raise UserError(f"`nightmill up` already runs for {workspace.root}.") from None
    workspace.withdraw()
    servers = Addresses(prefect=address(ports.prefect_port), mlflow=address(ports.mlflow_port))
    use_prefect(workspace, servers.prefect)
    console.print("Starting Prefect and MLflow", style="dim")

    from nightmill.lib.tracking.experiment import open_experiment

    experiment = open_experiment(workspace, config.name)
    mlflow = stack.enter_context(mlflow_server(workspace, ports.mlflow_port))
    prefect = stack.enter_context(prefect_server(workspace, ports.prefect_port, temporary=False))
    mlflow.wait_for(ports.mlflow_port)
    workspace.announce(servers)
    stack.callback(workspace.withdraw)

    from nightmill.flows.schedules import deployments

    # The runner registers them too, but this way they can be triggered from the moment that the addresses appear.
    for deployment in deployments(config):
        deployment.apply()
    runner = stack.enter_context(child("Runner", workspace, ["nightmill.cli.runner", str(config.file)], {}))

    out = output()
    out.print(f"Prefect  {servers.prefect}")
    out.print(f"MLflow   {servers.mlflow}/#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning")
    for flow, line in config.schedules.items():
        out.print(text(f"{flow} runs at '{line}' ({config.timezone})"))
    trigger = f"PREFECT_API_URL={servers.prefect}/api prefect deployment run {shlex.quote(f'nightly/{config.name}')}"
    out.print(text(f"To start a night now: nightmill run, or {trigger}"), soft_wrap=True)
    out.print("Ctrl-C stops everything.")
    return [mlflow, prefect, runner]
