"""The project's MLflow experiment, and the life of its runs."""

import json
import traceback
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from nightmill.lib.store.atomic import replacing
from nightmill.lib.store.fingerprint import fingerprint
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.location import artifact_root, database, tracking_uri
from nightmill.lib.tracking.run import OWNER_TAG, TrackedRun


@dataclass(frozen=True)
class Experiment:
    workspace: Workspace
    tracking_uri: str
    experiment_id: str

    @property
    def client(self) -> MlflowClient:
        return MlflowClient(self.tracking_uri, self.tracking_uri)

    @contextmanager
    def start_run(self, name: str, tags: Mapping[str, str]) -> Iterator[TrackedRun]:
        """A run that ends with the block: FINISHED, or FAILED with the error. A lock shows that its process lives."""
        owner = f"run-{uuid.uuid4().hex}"
        with self.workspace.lock(owner) as lock:
            run_id = self.client.create_run(
                self.experiment_id, tags={**tags, OWNER_TAG: owner}, run_name=name
            ).info.run_id
            try:
                yield TrackedRun(self.tracking_uri, run_id)
            except Exception as error:
                self.client.set_tag(run_id, "nightmill.error", str(error)[:5000])
                self.client.log_text(run_id, traceback.format_exc(), "error.txt")
                self.client.set_terminated(run_id, "FAILED")
                raise
            except BaseException:
                self.client.set_terminated(run_id, "KILLED")
                raise
            else:
                self.client.set_terminated(run_id, "FINISHED")
            finally:
                Path(lock.lock_file).unlink(missing_ok=True)

    def close_dead_runs(self) -> None:
        """Mark as KILLED the runs whose process died, which MLflow would show as running for ever."""
        for run in self.client.search_runs([self.experiment_id], "attributes.status = 'RUNNING'"):
            owner = run.data.tags.get(OWNER_TAG)
            if owner and not self.workspace.is_locked(owner):
                # The run may have ended in good order since the search.
                if self.client.get_run(run.info.run_id).info.status == "RUNNING":
                    self.client.set_terminated(run.info.run_id, "KILLED")
                Path(self.workspace.lock(owner).lock_file).unlink(missing_ok=True)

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
    create_store(workspace)
    uri = tracking_uri(workspace)
    with workspace.lock("mlflow"):
        client = MlflowClient(uri, uri)
        found = client.get_experiment_by_name(name)
        if found is None:
            # With artifacts as plain files, the same experiment works through the server and without it.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return Experiment(workspace, uri, client.create_experiment(name, artifact_root(workspace), tags))
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
    return Experiment(workspace, uri, found.experiment_id)


def create_store(workspace: Workspace) -> None:
    """Build the database aside, because one that was killed halfway through its migrations never opens again."""
    with workspace.lock("mlflow"):
        if not database(workspace).exists():
            with replacing(database(workspace)) as draft:
                draft.unlink(missing_ok=True)
                SqlAlchemyStore(f"sqlite:///{draft}", artifact_root(workspace)).engine.dispose()
