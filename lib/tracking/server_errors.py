"""Whether a server answers, and what to tell the user if an existing one does not."""

import socket

from nightmill.lib.core.errors import ConfigError, TransientError, UserError
from nightmill.lib.core.servers import Server, Servers

TIMEOUT_SECONDS = 10
NAMES: dict[Server, str] = {"prefect": "Prefect", "mlflow": "MLflow"}
OWN_LOGIN = {"prefect": "PREFECT_API_KEY or PREFECT_API_AUTH_STRING", "mlflow": "MLflow's MLFLOW_TRACKING_* variables"}


def listens(port: int, host: str = "127.0.0.1") -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def server_fault(servers: Servers, server: Server, status: int | None) -> UserError:
    """`status` is that of an answer which was not the expected one, or None if there was no answer."""
    subject = f"{NAMES[server]} at {servers.url(server)} (servers.{server}_url)"
    if status in (401, 403):
        hosts = " It must also list this host name in --allowed-hosts." if (server, status) == ("mlflow", 403) else ""
        return ConfigError(
            f"{subject} refuses the login (HTTP {status}). Set servers.login to a variable that holds its "
            f"user:password, or set {OWN_LOGIN[server]}, which go first.{hosts}"
        )
    if status is None or status >= 500 or status == 429:
        how = "does not answer" if status is None else f"answers with HTTP {status}"
        return TransientError(f"{subject} {how}. Start it, or correct the setting.")
    return ConfigError(f"{subject} does not answer as {NAMES[server]} does (HTTP {status}). Give its base URL.")
