"""Removing the files that MLflow holds for releases that are gone. Runs, with their settings and metrics, stay."""

import shutil
from collections.abc import Collection
from datetime import datetime

from mlflow.entities import LoggedModel

from nightmill.lib.store.releases import Manifest
from nightmill.lib.tracking.experiment import Experiment
from nightmill.lib.tracking.location import model_name

RUNS_AT_ONCE = 500


def remove_models(experiment: Experiment, project: str, flow: str, kept: Collection[Manifest]) -> None:
    """The caller holds the flow's lock. A model's record goes last, so that the next call finds it after a kill."""
    client, needed = experiment.client, {release.model_id for release in kept}
    for model in [model for model in _logged(experiment, flow) if model.model_id not in needed]:
        name = model_name(project, flow)
        for version in client.search_model_versions(f"name = '{name}' and run_id = '{model.source_run_id}'"):
            client.delete_model_version(name, version.version)
        files = experiment.workspace.mlflow / "artifacts" / "models" / model.model_id
        if files.exists():
            shutil.rmtree(files)
        client.delete_logged_model(model.model_id)


def remove_run_files(experiment: Experiment, flow: str, kept: Collection[Manifest], before: datetime) -> None:
    """The plots and tables of the flow's runs that began `before`, apart from the runs that made `kept`."""
    root = experiment.workspace.mlflow / "artifacts"
    ids = sorted({folder.parent.name for folder in root.glob("*/artifacts")} - {release.run_id for release in kept})
    old = f"tags.`nightmill.flow` = '{flow}' and attributes.start_time < {int(before.timestamp() * 1000)}"
    for start in range(0, len(ids), RUNS_AT_ONCE):
        among = ", ".join(f"'{run_id}'" for run_id in ids[start : start + RUNS_AT_ONCE])
        for run in experiment.client.search_runs([experiment.experiment_id], f"{old} and run_id in ({among})"):
            shutil.rmtree(root / run.info.run_id)


def _logged(experiment: Experiment, flow: str) -> list[LoggedModel]:
    models: list[LoggedModel] = []
    token = None
    while True:
        page = experiment.client.search_logged_models([experiment.experiment_id], f"name = '{flow}'", page_token=token)
        models += page
        if not (token := page.token):
            return models
