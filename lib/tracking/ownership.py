"""Which workspace a run or a model on a shared server belongs to, and which process an open run."""

import uuid
from pathlib import Path

from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.workspace import Workspace

WORKSPACE_TAG = "nightmill.workspace"
RUN_LOCK = "run-"
ID = "id"


def workspace_id(workspace: Workspace) -> str:
    """Drawn once and kept in the workspace, so that it outlasts a move."""
    file = workspace.root / ID
    if not file.exists():
        with workspace.lock("id"):
            if not file.exists():
                write_text(file, uuid.uuid4().hex[:12])
    return file.read_text().strip()


def lake_id(workspace: Workspace) -> str:
    """The id of the first workspace that had this lake. On S3 it outlasts that one, so `forget` finds its models."""
    if kept := workspace.store.read(ID):
        return kept.decode().strip()
    first = workspace_id(workspace)
    with workspace.lock("id"):
        workspace.store.write(ID, first)
    return first


def run_locks(workspace: Workspace) -> list[Path]:
    """A file for each MLflow run that has not been ended. Its process holds the lock for as long as it works on it."""
    return list(workspace.locks.glob(f"{RUN_LOCK}*.lock"))
