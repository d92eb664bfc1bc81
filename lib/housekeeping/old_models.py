"""Removing the files that MLflow holds for releases that are gone."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from nightmill.lib.store.releases import Manifest
from nightmill.lib.tracking.experiment import Experiment
from nightmill.lib.tracking.location import model_name
from nightmill.lib.tracking.run import FILES_TAG


def remove_models(experiment: Experiment, project: str, flow: str, kept: Collection[Manifest]) -> None:
    """The caller holds the flow's lock. A model's record goes last, so that the next call finds it after a kill."""
    client, needed, name = experiment.client, {release.run_id for release in kept}, model_name(project, flow)
    for model in experiment.own_models(f"name = '{flow}'"):
        if model.source_run_id not in needed:
            for version in client.search_model_versions(f"name = '{name}' and run_id = '{model.source_run_id}'"):
                client.delete_model_version(name, version.version)
            _remove(experiment, model.artifact_location, f"models/{model.model_id}")
            client.delete_logged_model(model.model_id)


def remove_run_files(experiment: Experiment, flow: str, kept: Collection[Manifest], before: datetime) -> None:
    """The plots and tables of the flow's runs that began `before`, apart from the runs that made `kept`."""
    needed = {release.run_id for release in kept}
    old = f"tags.`nightmill.flow` = '{flow}' and attributes.start_time < {int(before.timestamp() * 1000)}"
    for run in experiment.own_runs(old, f"tags.`{FILES_TAG}` = 'kept'"):
        if run.info.run_id not in needed:
            _remove(experiment, run.info.artifact_uri, run.info.run_id)
            experiment.client.set_tag(run.info.run_id, FILES_TAG, "removed")


def _remove(experiment: Experiment, location: str, folder: str) -> None:
    """In the workspace's own store, MLflow leaves `folder` behind, empty."""
    experiment.files(location).delete_artifacts()
    with suppress(OSError):
        (experiment.workspace.mlflow / "artifacts" / folder).rmdir()
