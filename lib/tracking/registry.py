"""Models in MLflow: logged with their run, registered when released, and named by the alias while in service."""

from importlib import import_module
from pathlib import Path

from mlflow.entities import LoggedModelOutput
from mlflow.exceptions import MlflowException

from nightmill.lib.store.releases import Manifest
from nightmill.lib.tracking.experiment import Experiment
from nightmill.lib.tracking.location import ALIAS, model_name
from nightmill.lib.tracking.portable import portable_model
from nightmill.lib.tracking.run import TrackedRun


def log_model(experiment: Experiment, run: TrackedRun, flow: str, files: Path) -> str:
    """Log a flow's model files as a pyfunc model, and return its id. It must load and answer its own example."""
    client = experiment.client
    with portable_model(import_module(f"nightmill.lib.serving.{flow}"), files) as saved:
        model_id: str = client.create_logged_model(experiment.experiment_id, flow, run.run_id, experiment.mark).model_id
        client.log_model_artifacts(model_id, str(saved))
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run.run_id, [LoggedModelOutput(model_id, step=0)])
    return model_id


def follow_alias(experiment: Experiment, project: str, release: Manifest) -> None:
    """Point the alias at a release's model, and register that first if need be. Safe to repeat after a crash."""
    if release.model_id is None:
        return
    client, name = experiment.client, model_name(project, release.flow)
    registered = client.search_registered_models(f"name = '{name}'")
    try:
        client.get_run(release.run_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        # The release is older than MLflow's store. After a rollback, the alias would name the model that was withdrawn.
        if registered and ALIAS in registered[0].aliases:
            client.delete_registered_model_alias(name, ALIAS)
        return
    if not registered:
        client.create_registered_model(name, description=f"The {release.flow} model. @{ALIAS} is the one in service.")
    versions = client.search_model_versions(f"name = '{name}' and run_id = '{release.run_id}'")
    if versions:
        number = str(versions[0].version)
    else:
        number = client.create_model_version(
            name,
            client.get_logged_model(release.model_id).artifact_location,
            release.run_id,
            tags={"release": release.number},
            description=release.headline,
            model_id=release.model_id,
        ).version
    if not registered or str(registered[0].aliases.get(ALIAS)) != number:
        client.set_registered_model_alias(name, ALIAS, str(number))
