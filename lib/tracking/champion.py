"""Which runs the alias names, asked without MLflow's client, whose import takes longer than an idle night."""

import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing

import httpx

from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.answers import PATIENCE_SECONDS
from nightmill.lib.tracking.database import database
from nightmill.lib.tracking.location import ALIAS, log_in_to_mlflow, model_name, tracking_uri


def champion_runs(workspace: Workspace, project: str, flows: Iterable[str]) -> dict[str, str]:
    """By flow. One is missing if it has no champion, or if the server wants more than a password or a token."""
    names, uri = {flow: model_name(project, flow) for flow in flows}, tracking_uri(workspace)
    if workspace.existing.mlflow_url:
        log_in_to_mlflow(workspace.existing)
        return _from_server(uri, names)
    with closing(sqlite3.connect(f"{database(workspace).absolute().as_uri()}?mode=rw", timeout=60, uri=True)) as db:
        query = "select name, run_id from registered_model_aliases natural join model_versions where alias = ?"
        runs = dict(db.execute(query, [ALIAS]))
    return {flow: runs[name] for flow, name in names.items() if name in runs}


def _from_server(url: str, names: dict[str, str]) -> dict[str, str]:
    user, password, token = (os.environ.get(f"MLFLOW_TRACKING_{name}") for name in ("USERNAME", "PASSWORD", "TOKEN"))
    with httpx.Client(
        base_url=f"{url}/api/2.0/mlflow",
        auth=(user, password) if user and password else None,
        headers={"Authorization": f"Bearer {token}"} if token else None,
        timeout=PATIENCE_SECONDS,
    ) as web:
        replies = {
            flow: web.get("registered-models/alias", params={"name": name, "alias": ALIAS})
            for flow, name in names.items()
        }
    return {flow: reply.json()["model_version"]["run_id"] for flow, reply in replies.items() if reply.is_success}
