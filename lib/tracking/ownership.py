"""Which workspace a run or a model on a shared server belongs to, and which process an open run."""

import uuid
from pathlib import Path

from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.workspace import Workspace

WORKSPACE_TAG = "nightmill.workspace"
RUN_LOCK = "run-"


def workspace_id(workspace: Workspace) -> str:
    """Drawn once and kept in the workspace, so that it outlasts a move."""
    file = workspace.root / "id"
    if not file.exists():
        with workspace.lock("id"):
            if not file.exists():
                write_text(file, uuid.uuid4().hex[:12])
    return file.read_text().strip()


def run_locks(workspace: Workspace) -> list[Path]:
    """A file for each MLflow run that has not been ended. Its process holds the lock for as long as it works on it."""
    return list(workspace.locks.glob(f"{RUN_LOCK}*.lock"))
