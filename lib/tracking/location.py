"""Where the workspace's MLflow store is. This module does not import MLflow, so `status` stays quick."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from nightmill.lib.config.servers import Servers
from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.answers import listens

ALIAS = "champion"

ABSOLUTE_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def database(workspace: Workspace) -> Path:
    return workspace.mlflow / "mlflow.db"


def store_uri(workspace: Workspace) -> str:
    return f"sqlite:///{database(workspace)}"


def artifact_root(workspace: Workspace) -> str:
    return (workspace.mlflow / "artifacts").as_uri()


def model_name(project: str, flow: str) -> str:
    return f"{project}-{flow}"


def tracking_uri(workspace: Workspace) -> str:
    """An existing server; else the server of `up` while it answers without a login; else the database itself."""
    if workspace.existing.mlflow_url:
        return workspace.existing.url("mlflow")
    if database(workspace).exists():
        _follow_move(workspace)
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


def _follow_move(workspace: Workspace) -> None:
    """MLflow stores artifact paths as absolute ones, so rewrite them when the workspace was moved or copied."""
    record, root = workspace.mlflow / "artifact_root.txt", artifact_root(workspace)
    if record.exists() and record.read_text() == root:
        return
    with workspace.lock("mlflow"):
        old = record.read_text() if record.exists() else root
        with closing(sqlite3.connect(database(workspace), timeout=60)) as db, db:
            for table, column in ABSOLUTE_PATHS:
                db.execute(
                    f"update {table} set {column} = :root || substr({column}, length(:old) + 1)"
                    f" where substr({column}, 1, length(:old)) = :old",
                    {"old": old, "root": root},
                )
        write_text(record, root)
