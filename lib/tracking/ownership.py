"""The mark that tells a workspace's runs and models from others' on a shared server."""

import uuid

from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.workspace import Workspace

WORKSPACE_TAG = "nightmill.workspace"


def workspace_id(workspace: Workspace) -> str:
    """Drawn once and kept in the workspace, so that it outlasts a move."""
    file = workspace.root / "id"
    if not file.exists():
        with workspace.lock("id"):
            if not file.exists():
                write_text(file, uuid.uuid4().hex[:12])
    return file.read_text().strip()
