"""Finding the run behind the `champion` alias without MLflow's client, which loads too slowly for an idle night."""

import os
import sqlite3
from contextlib import closing, suppress

import httpx

from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.database import database
from nightmill.lib.tracking.location import ALIAS, log_in_to_mlflow, model_name, tracking_uri
from nightmill.lib.tracking.server_errors import TIMEOUT_SECONDS


def champion_run(workspace: Workspace, project: str, flow: str) -> str | None:
    """None if there is no champion, or if only MLflow's own client could tell, as with other kinds of login."""
    name, uri = model_name(project, flow), tracking_uri(workspace)
    with suppress(sqlite3.Error, httpx.HTTPError, ValueError, KeyError):
        if workspace.existing.mlflow_url:
            log_in_to_mlflow(workspace.existing)
            return _from_server(uri, name)
        with closing(sqlite3.connect(f"{database(workspace).as_uri()}?mode=rw", timeout=60, uri=True)) as db:
            query = (
                "select run_id from registered_model_aliases natural join model_versions where (name, alias) = (?, ?)"
            )
            return next((run for (run,) in db.execute(query, [name, ALIAS])), None)
    return None


def _from_server(url: str, name: str) -> str:
    user, password, token = (os.environ.get(f"MLFLOW_TRACKING_{name}") for name in ("USERNAME", "PASSWORD", "TOKEN"))
    reply = httpx.get(
        f"{url}/api/2.0/mlflow/registered-models/alias",
        params={"name": name, "alias": ALIAS},
        auth=(user, password) if user and password else None,
        headers={"Authorization": f"Bearer {token}"} if token else None,
        timeout=TIMEOUT_SECONDS,
    )
    return str(reply.raise_for_status().json()["model_version"]["run_id"])
