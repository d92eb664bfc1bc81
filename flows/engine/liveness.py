"""Closing the Prefect runs whose process died, which Prefect would show as running for good."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Crashed

from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.ownership import FLOW_RUN_LOCK, dead_run_locks


@contextmanager
def alive(workspace: Workspace) -> Iterator[None]:
    """Hold a lock for the current flow run. A lock file that nobody holds is the trace of a dead one."""
    with workspace.lock(f"{FLOW_RUN_LOCK}{flow_run.id}") as lock:
        try:
            close_dead_flow_runs(workspace)
            yield
        finally:
            Path(lock.lock_file).unlink(missing_ok=True)


def close_dead_flow_runs(workspace: Workspace) -> None:
    for file in dead_run_locks(workspace, FLOW_RUN_LOCK):
        run_id = UUID(file.stem.removeprefix(FLOW_RUN_LOCK))
        with get_client(sync_client=True) as client, suppress(ObjectNotFound):
            state = client.read_flow_run(run_id).state
            # The run may have ended in good order, and taken its file away, since the folder was listed.
            if file.exists() and not (state and state.is_final()):
                for task_run in client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run_id]})):
                    if not (task_run.state and task_run.state.is_final()):
                        client.set_task_run_state(task_run.id, Crashed(message="Its process died."), force=True)
                client.set_flow_run_state(run_id, Crashed(message="Its process died."), force=True)
        file.unlink(missing_ok=True)
