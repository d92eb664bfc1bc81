"""Which workspace owns a run or a model on a shared server, and whether an open run's process is alive."""

import uuid
from pathlib import Path

from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.workspace import Workspace

WORKSPACE_TAG = "nightmill.workspace"
RUN_LOCK = "run-"
FLOW_RUN_LOCK = "prefect-run-"
ID = "id"


def workspace_id(workspace: Workspace) -> str:
    """A random id that is kept in the workspace, so that it stays the same after a move."""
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


def dead_run_locks(workspace: Workspace, prefix: str = RUN_LOCK) -> list[Path]:
    """A run's process holds a lock until the run has ended, and then removes its file. These files are left over."""
    return [file for file in workspace.locks.glob(f"{prefix}*.lock") if not workspace.is_locked(file.stem)]
