"""Where the workspace's MLflow store is. This module does not import MLflow, so `status` stays quick."""

import os
from urllib.parse import urlsplit

from nightmill.lib.core.servers import Servers
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.database import database, prepare_database, store_uri
from nightmill.lib.tracking.server_errors import listens

ALIAS = "champion"


def model_name(project: str, flow: str) -> str:
    return f"{project}-{flow}"


def tracking_uri(workspace: Workspace) -> str:
    """An existing server; else the server of `up` while it answers without a login; else the database itself."""
    if workspace.existing.mlflow_url:
        return workspace.existing.url("mlflow")
    if database(workspace).exists():
        prepare_database(workspace)
    servers = workspace.servers()
    if servers and not servers.guarded:
        address = urlsplit(servers.mlflow)
        if address.port and address.hostname and listens(address.port, address.hostname):
            return servers.mlflow
    return store_uri(workspace)


def log_in_to_mlflow(servers: Servers) -> None:
    """Give this process the login for an existing server, unless the user gave MLflow one."""
    given = any(os.environ.get(f"MLFLOW_TRACKING_{name}") for name in ("USERNAME", "TOKEN", "AUTH", "AWS_SIGV4"))
    if not given and (login := servers.credentials()):
        user, _, password = login.partition(":")
        os.environ.update(MLFLOW_TRACKING_USERNAME=user, MLFLOW_TRACKING_PASSWORD=password)
