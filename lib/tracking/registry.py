"""Models in MLflow: logged with their run, registered when released, and named by the alias while in service."""

from importlib import import_module
from pathlib import Path

from mlflow.entities import LoggedModelStatus
from mlflow.utils.file_utils import local_file_uri_to_path

from nightmill.lib.store.atomic import link_tree
from nightmill.lib.store.releases import ReleaseFolder
from nightmill.lib.tracking.experiment import Experiment
from nightmill.lib.tracking.location import ALIAS, model_name
from nightmill.lib.tracking.portable import portable_model


def log_model(experiment: Experiment, run_id: str, flow: str, loader: str, files: Path) -> str:
    """Log a flow's model files as a pyfunc model, and return its id. It must load and answer its own example."""
    client, scratch = experiment.client, experiment.workspace.releases(flow).root / "draft"
    scratch.mkdir(parents=True, exist_ok=True)  # What a kill leaves there goes with the next run, or with `forget`.
    with portable_model(import_module(loader), files, scratch) as saved:
        model = client.create_logged_model(experiment.experiment_id, flow, run_id, experiment.mark)
        if experiment.workspace.existing.mlflow_url:
            client.log_model_artifacts(model.model_id, str(saved))
        else:
            link_tree(saved, Path(local_file_uri_to_path(model.artifact_location)))
    client.finalize_logged_model(model.model_id, "READY")
    return str(model.model_id)


def follow_alias(experiment: Experiment, project: str, loader: str, release: ReleaseFolder) -> None:
    """Point the alias at a release's model, and register that first if need be. Safe to repeat after a crash."""
    manifest = release.manifest()
    client, name = experiment.client, model_name(project, manifest.flow)
    registered = client.search_registered_models(f"name = '{name}'")
    champion = registered[0].aliases.get(ALIAS) if registered else None
    if manifest.model_id is None:
        if champion:
            client.delete_registered_model_alias(name, ALIAS)
        return
    if not registered:
        client.create_registered_model(name, description=f"The {manifest.flow} model. @{ALIAS} is the one in service.")
    versions = client.search_model_versions(f"name = '{name}' and run_id = '{manifest.run_id}'")
    number = str(versions[0].version) if versions else _register(experiment, name, loader, release)
    if str(champion) != number:
        client.set_registered_model_alias(name, ALIAS, number)


def _register(experiment: Experiment, name: str, loader: str, release: ReleaseFolder) -> str:
    """If this MLflow never saw the model, or has lost it, it is logged again from the release's own files."""
    manifest, client = release.manifest(), experiment.client
    logged = experiment.own_models(f"source_run_id = '{manifest.run_id}'")
    model_id = next((model.model_id for model in logged if model.status == LoggedModelStatus.READY), None)
    model_id = model_id or log_model(experiment, manifest.run_id, manifest.flow, loader, release.model)
    version = client.create_model_version(
        name,
        client.get_logged_model(model_id).artifact_location,
        manifest.run_id,
        tags={"release": manifest.number},
        description=manifest.headline,
        model_id=model_id,
    )
    return str(version.version)
