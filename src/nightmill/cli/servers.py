"""Prefect's and MLflow's servers as child processes on loopback, with their state in the workspace."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from urllib.parse import urlsplit

from nightmill import LIBRARY_DEFAULTS
from nightmill.lib.core.errors import UserError
from nightmill.lib.core.servers import Servers, prefect_api
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.database import artifact_root, store_uri
from nightmill.lib.tracking.server_errors import listens

HOST = "127.0.0.1"
START_SECONDS = 300
STOP_SECONDS = 20
LOGIN_VARIABLE = "PREFECT_API_AUTH_STRING"
"""Prefect's clients read the login from it, and so do both servers' guards."""


@dataclass(frozen=True)
class Child:
    name: str
    process: subprocess.Popen[bytes]
    log: Path

    def check(self) -> None:
        if self.process.poll() is not None:
            raise UserError(f"{self.name} stopped with code {self.process.returncode}. Its log is {self.log}.")

    def wait_for(self, port: int, host: str = HOST) -> None:
        """Both servers listen only once they are ready to answer."""
        deadline = time.monotonic() + START_SECONDS
        while not listens(port, host):
            self.check()
            if time.monotonic() > deadline:
                raise UserError(f"{self.name} did not start in {START_SECONDS} s. Its log is {self.log}.")
            time.sleep(0.1)


def on_free_ports() -> Servers:
    with socket.create_server((HOST, 0)) as one:
        return Servers(prefect_port=free_port(), mlflow_port=one.getsockname()[1])


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def use_prefect(workspace: Workspace, url: str) -> None:
    """Point this process and its children at a Prefect server."""
    bypass = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    # An existing server may lie behind the user's proxy.
    own = workspace.existing.own_host if workspace.existing.prefect_url else urlsplit(url).hostname
    os.environ.update(
        PREFECT_HOME=str(workspace.prefect),
        PREFECT_API_URL=prefect_api(url),
        # The server may still be starting while this process imports its libraries.
        PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED="false",
        no_proxy=",".join(filter(None, [bypass, HOST, own])),
    )
    if not workspace.existing.prefect_url:
        # The user's settings may name a place for results, or a block that only their own server has.
        os.environ.update(PREFECT_RESULTS_PERSIST_BY_DEFAULT="false", PREFECT_TASKS_DEFAULT_PERSIST_RESULT="false")
    # The libraries' logs go to Prefect's UI, and the terminal gets a summary.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    if context := sys.modules.get("prefect.context"):  # A plug-in has imported Prefect, which read its settings then.
        vars(context)["GLOBAL_SETTINGS_CONTEXT"] = context.root_settings_context()
        import_module("prefect.logging.configuration").setup_logging(incremental=False)


def log_in(servers: Servers) -> None:
    """Give this process and its children Prefect's login. For an existing server, the user's own goes first."""
    if servers.prefect_url and (os.environ.get("PREFECT_API_KEY") or os.environ.get(LOGIN_VARIABLE)):
        return
    if login := servers.credentials():
        os.environ[LOGIN_VARIABLE] = login


@contextmanager
def child(
    name: str, workspace: Workspace, words: list[str], env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Iterator[Child]:
    """Run `python -m WORDS...` for the length of the block, in a process group of its own."""
    workspace.logs.mkdir(parents=True, exist_ok=True)
    log = workspace.logs / f"{name.lower()}.log"
    with (
        log.open("ab") as output,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "nightmill.cli.tether", *words],
            env=env,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield Child(name, process, log)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def _private(
    name: str, workspace: Workspace, words: list[str], env: Mapping[str, str]
) -> AbstractContextManager[Child]:
    """A server that sees none of the user's Prefect and MLflow settings, which may name their own databases.

    Prefect also reads `.env`, `prefect.toml` and `pyproject.toml` in the current folder, so it starts in its own.
    """
    inherited = {
        variable: value
        for variable, value in os.environ.items()
        if variable in LIBRARY_DEFAULTS or not variable.upper().lstrip("_").startswith(("PREFECT_", "MLFLOW_"))
    }
    return child(name, workspace, words, inherited | dict(env), cwd=workspace.root / name.lower())


@contextmanager
def prefect_server(
    workspace: Workspace, servers: Servers, *, temporary: bool, meanwhile: Callable[[], object] = lambda: None
) -> Iterator[Child]:
    """A temporary server has no UI and no scheduler. `meanwhile` is called while the server starts."""
    database, unfinished = workspace.prefect / "prefect.db", workspace.prefect / "unfinished"
    env = {
        "PREFECT_HOME": str(workspace.prefect),
        "PREFECT_API_URL": f"{servers.url('prefect')}/api",
        "PREFECT_UI_API_URL": "/api",
        "PREFECT_UI_STATIC_DIRECTORY": str(workspace.prefect / "ui"),
        "PREFECT_SERVER_UI_ENABLED": str(not temporary),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # By default any web page that the user visits could call the API, which can start code.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": servers.url("prefect"),
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(not temporary),
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
        # Task states are written together. The server writes those that are left when it stops.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "2",
    }
    if login := servers.credentials():
        env["PREFECT_SERVER_API_AUTH_STRING"] = login
    app = f"nightmill.cli.prefect_app:{'temporary' if temporary else 'lasting'}"
    words = ["uvicorn", "--factory", app, "--log-level", "warning"]
    words += ["--host", str(servers.host), "--port", str(servers.prefect_port), "--timeout-graceful-shutdown", "5"]
    with ExitStack() as stack:
        with workspace.lock("prefect-start"):
            # A database whose first migrations were killed halfway never opens again, and holds nothing yet.
            if unfinished.exists() or not database.exists():
                workspace.prefect.mkdir(parents=True, exist_ok=True)
                unfinished.touch()
                for file in workspace.prefect.glob("prefect.db*"):
                    file.unlink()
                (workspace.prefect / "memo_store.toml").unlink(missing_ok=True)
            server = stack.enter_context(_private("Prefect", workspace, words, env))
            meanwhile()
            server.wait_for(servers.prefect_port, servers.own_host)
            unfinished.unlink(missing_ok=True)
        yield server


@contextmanager
def mlflow_server(workspace: Workspace, servers: Servers) -> Iterator[Child]:
    """Starts it without waiting. One worker and no job runner take a sixth of the default's memory."""
    words = ["mlflow", "server", "--host", str(servers.host), "--port", str(servers.mlflow_port)]
    words += ["--workers", "1", "--no-serve-artifacts"]
    words += ["--app-name", "nightmill", "--allowed-hosts", "*"] if servers.login else []
    words += ["--backend-store-uri", store_uri(workspace), "--default-artifact-root", artifact_root(workspace)]
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_LOGGING_LEVEL": "ERROR"}
    env[LOGIN_VARIABLE] = servers.credentials() or ""
    with _private("MLflow", workspace, words, env) as server:
        yield server
