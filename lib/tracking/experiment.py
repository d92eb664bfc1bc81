"""The project's MLflow experiment, and the life of its runs."""

import json
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModel, Run, ViewType
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.entities import PagedList

from nightmill.lib.store.fingerprint import fingerprint
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.database import artifact_root, prepare_database
from nightmill.lib.tracking.existing import reach_mlflow
from nightmill.lib.tracking.location import tracking_uri
from nightmill.lib.tracking.ownership import RUN_LOCK, WORKSPACE_TAG, dead_run_locks, lake_id
from nightmill.lib.tracking.run import FILES_TAG, OWNER_TAG, TrackedRun

T = TypeVar("T")


@dataclass(frozen=True)
class Experiment:
    workspace: Workspace
    tracking_uri: str
    experiment_id: str

    @property
    def client(self) -> MlflowClient:
        return MlflowClient(self.tracking_uri, self.tracking_uri)

    @property
    def mark(self) -> dict[str, str]:
        """The tag of this workspace's runs and models."""
        return {WORKSPACE_TAG: lake_id(self.workspace)}

    def own_runs(self, *conditions: str, view: int = ViewType.ACTIVE_ONLY) -> list[Run]:
        return _all_pages(partial(self.client.search_runs, [self.experiment_id], self._own(*conditions), view))

    def own_models(self, *conditions: str) -> list[LoggedModel]:
        return _all_pages(partial(self.client.search_logged_models, [self.experiment_id], self._own(*conditions)))

    def files(self, location: str) -> ArtifactRepository:
        """The artifacts of a run or of a model, wherever the server keeps them."""
        return get_artifact_repository(location, self.tracking_uri)

    def _own(self, *conditions: str) -> str:
        """On an existing server, other workspaces and people may log to the same experiment."""
        marked = f"tags.`{WORKSPACE_TAG}` = '{lake_id(self.workspace)}'"
        return " and ".join([*conditions, marked] if self.workspace.existing.mlflow_url else conditions)

    @contextmanager
    def start_run(self, name: str, tags: Mapping[str, str]) -> Iterator[TrackedRun]:
        """A run that ends with the block: FINISHED, or FAILED with the error. A lock shows that its process lives."""
        owner = f"{RUN_LOCK}{uuid.uuid4().hex}"
        with self.workspace.lock(owner) as lock:
            tags = {**tags, **self.mark, OWNER_TAG: owner, FILES_TAG: "kept"}
            run_id = self.client.create_run(self.experiment_id, tags=tags, run_name=name).info.run_id

            def end(status: str) -> None:
                self.client.set_terminated(run_id, status)
                Path(lock.lock_file).unlink(missing_ok=True)

            try:
                yield TrackedRun(self.tracking_uri, run_id)
            except Exception as error:
                self.client.set_tag(run_id, "nightmill.error", str(error)[:5000])
                self.client.log_text(run_id, traceback.format_exc(), "error.txt")
                end("FAILED")
                raise
            except BaseException:
                end("KILLED")
                raise
            else:
                end("FINISHED")

    def close_dead_runs(self) -> None:
        """Mark as KILLED the runs whose process died, which MLflow would show as running for ever."""
        dead = dead_run_locks(self.workspace)
        for run in self.own_runs("attributes.status = 'RUNNING'"):
            owner = run.data.tags.get(OWNER_TAG)
            abandoned = owner and not self.workspace.is_locked(owner)
            # The run may have ended in good order since the search.
            if abandoned and self.client.get_run(run.info.run_id).info.status == "RUNNING":
                self.client.set_terminated(run.info.run_id, "KILLED")
        for file in dead:
            if not self.workspace.is_locked(file.stem):  # Its process may have been about to take the lock.
                file.unlink(missing_ok=True)

    def log_tables_used(self, run: TrackedRun, versions: Mapping[str, int], context: str) -> None:
        """Record lake tables, at these versions, as the run's datasets."""
        datasets = [
            Dataset(
                name=f"{table} v{version}",
                digest=fingerprint(table=table, version=version)[:8],
                source_type="delta_table",
                source=json.dumps({"path": f"lake/{table}", "delta_table_version": version}),
            )
            for table, version in versions.items()
        ]
        tags = [InputTag("mlflow.data.context", context)]
        self.client.log_inputs(run.run_id, [DatasetInput(dataset, tags) for dataset in datasets])


def open_experiment(workspace: Workspace, name: str) -> Experiment:
    workspace.record_format()
    if existing := workspace.existing.mlflow_url:
        reach_mlflow(workspace.existing)
    else:
        prepare_database(workspace)
    uri = tracking_uri(workspace)
    with workspace.lock("mlflow"):
        client = MlflowClient(uri, uri)
        found = client.get_experiment_by_name(name)
        if found is None:
            # With artifacts as plain files, the same experiment works through the server and without it.
            files = None if existing else artifact_root(workspace)
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return Experiment(workspace, uri, client.create_experiment(name, files, tags))
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
    return Experiment(workspace, uri, found.experiment_id)


def _all_pages(search: Callable[..., PagedList[T]]) -> list[T]:
    found: list[T] = list(page := search())
    while page.token:
        found += (page := search(page_token=page.token))
    return found
