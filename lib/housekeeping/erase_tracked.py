"""Erasing a person from the files that MLflow holds: logged tables, reports and models."""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

from markupsafe import escape
from mlflow.entities import LoggedModelStatus, ViewType
from mlflow.store.artifact.artifact_repo import ArtifactRepository

from nightmill.lib.core.errors import UserError, one_line
from nightmill.lib.housekeeping.erase_rows import erase_from_logged_table
from nightmill.lib.housekeeping.person import Person
from nightmill.lib.report import REPORT
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.database import logged_model_names
from nightmill.lib.tracking.experiment import open_experiment
from nightmill.lib.tracking.portable import MODEL_FILES
from nightmill.lib.tracking.run import FILES_TAG

Erasers = Mapping[str, Callable[[Path, str], bool]]
"""By flow, what takes a user id out of its model's folder."""


@dataclass
class Erased:
    logged_rows: int = 0
    models: int = 0
    """MLflow's copy of a model counts by itself."""
    release_rows: int = 0
    lake_rows: dict[str, int] = field(default_factory=dict)
    """By table, where there were any."""
    faults: list[str] = field(default_factory=list)


def erase_from_own_store(workspace: Workspace, person: Person, erasers: Erasers, erased: Erased) -> None:
    """It goes by the files, so it also reaches the runs of an earlier `name`, and models that were deleted by hand."""
    root = workspace.mlflow / "artifacts"
    erased.logged_rows += sum(erase_from_logged_table(file, person) for file in root.glob("*/artifacts/tables/*.json"))
    for report in root.glob(f"*/artifacts/{REPORT}"):
        if _names_person(report, person):
            report.unlink()
    released = {release.model_id for flow in workspace.flows() for release in workspace.releases(flow).manifests()}
    flows = logged_model_names(workspace)
    for folder in sorted(root.glob("models/*")):
        try:
            if folder.name not in flows:
                raise FileNotFoundError(folder)
            if (erase := erasers.get(flows[folder.name])) and (folder / "artifacts" / MODEL_FILES).exists():
                erased.models += erase(folder / "artifacts" / MODEL_FILES, person.user_id)
        except (BadZipFile, EOFError, FileNotFoundError, ValueError):
            if folder.name in released and folder.name in flows:
                raise
            shutil.rmtree(folder)  # A killed run left half of it, or MLflow's database no longer knows it.


def erase_on_server(workspace: Workspace, project: str, person: Person, erasers: Erasers, erased: Erased) -> None:
    """Fetch, erase and send back this workspace's runs and models. The caller holds every flow's lock."""
    try:
        experiment = open_experiment(workspace, project)
        for run in experiment.own_runs(f"tags.`{FILES_TAG}` = 'kept'", view=ViewType.ALL):
            with _scratch(workspace) as folder:
                erased.logged_rows += _erase_from_run(experiment.files(run.info.artifact_uri), folder, person)
        for model in experiment.own_models():
            files = experiment.files(model.artifact_location)
            if model.status != LoggedModelStatus.READY:
                files.delete_artifacts()  # A killed run left part of it, and no release has it.
            elif (erase := erasers.get(model.name)) and files.list_artifacts(MODEL_FILES):
                with _scratch(workspace) as folder:
                    if erase(copy := Path(files.download_artifacts(MODEL_FILES, folder)), person.user_id):
                        files.log_artifacts(str(copy), MODEL_FILES)
                        erased.models += 1
    except Exception as error:  # The server may keep its files in any store, and each client has errors of its own.
        cause = str(error) if isinstance(error, UserError) else one_line(error)
        erased.faults.append(f"Could not erase from the MLflow of servers.mlflow_url: {cause}")


@contextmanager
def _scratch(workspace: Workspace) -> Iterator[str]:
    """Always the same folder, so that the next call removes the copies that a kill leaves."""
    folder = workspace.root / ".forget-spool"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield str(folder)
    finally:
        shutil.rmtree(folder)


def _names_person(report: Path, person: Person) -> bool:
    return str(escape(person.user_id)) in re.sub(r"data:image/png[^\"]*", "", report.read_text(encoding="utf-8"))


def _erase_from_run(files: ArtifactRepository, folder: str, person: Person) -> int:
    rows, names = 0, {entry.path for entry in files.list_artifacts()}
    if REPORT in names and _names_person(Path(files.download_artifacts(REPORT, folder)), person):
        files.delete_artifacts(REPORT)
    for table in Path(files.download_artifacts("tables", folder)).glob("*.json") if "tables" in names else ():
        if found := erase_from_logged_table(table, person):
            files.log_artifact(str(table), "tables")
        elif not table.exists():
            files.delete_artifacts(f"tables/{table.name}")
        rows += found
    return rows
