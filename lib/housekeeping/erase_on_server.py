"""Erasing a person from the files that an existing MLflow server holds: fetch, erase, and send back."""

import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from markupsafe import escape
from mlflow.entities import LoggedModelStatus, ViewType
from mlflow.store.artifact.artifact_repo import ArtifactRepository

from nightmill.lib.errors import UserError, one_line
from nightmill.lib.housekeeping.erase_models import erase_from_model
from nightmill.lib.housekeeping.erase_rows import erase_from_logged_table
from nightmill.lib.housekeeping.person import Person
from nightmill.lib.report.page import REPORT
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.experiment import open_experiment
from nightmill.lib.tracking.run import FILES_TAG

MODEL_FILES = "data/model"


@dataclass
class ErasedOnServer:
    rows: int = 0
    models: int = 0
    faults: list[str] = field(default_factory=list)


def erase_on_server(workspace: Workspace, project: str, person: Person, flows: Collection[str]) -> ErasedOnServer:
    """From this workspace's runs, and from its models of `flows`. The caller holds every flow's lock."""
    erased = ErasedOnServer()
    if not workspace.existing.mlflow_url:
        return erased
    try:
        experiment = open_experiment(workspace, project)
        for run in experiment.own_runs(f"tags.`{FILES_TAG}` = 'kept'", view=ViewType.ALL):
            with _scratch(workspace) as folder:
                erased.rows += _erase_from_run(experiment.files(run.info.artifact_uri), folder, person)
        for model in experiment.own_models():
            files = experiment.files(model.artifact_location)
            if model.status != LoggedModelStatus.READY:
                files.delete_artifacts()  # A killed run left part of it, and no release has it.
            elif model.name in flows:
                with _scratch(workspace) as folder:
                    erased.models += _erase_from_logged_model(files, folder, person)
    except Exception as error:  # The server may keep its files in any store, and each client has errors of its own.
        cause = str(error) if isinstance(error, UserError) else one_line(error)
        erased.faults.append(f"Could not erase from the MLflow of servers.mlflow_url: {cause}")
    return erased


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


def names_person(report: Path, person: Person) -> bool:
    return str(escape(person.user_id)) in re.sub(r"data:image/png[^\"]*", "", report.read_text(encoding="utf-8"))


def _erase_from_run(files: ArtifactRepository, folder: str, person: Person) -> int:
    rows, names = 0, {entry.path for entry in files.list_artifacts()}
    if REPORT in names and names_person(Path(files.download_artifacts(REPORT, folder)), person):
        files.delete_artifacts(REPORT)
    for table in Path(files.download_artifacts("tables", folder)).glob("*.json") if "tables" in names else ():
        if found := erase_from_logged_table(table, person):
            files.log_artifact(str(table), "tables")
        elif not table.exists():
            files.delete_artifacts(f"tables/{table.name}")
        rows += found
    return rows


def _erase_from_logged_model(files: ArtifactRepository, folder: str, person: Person) -> bool:
    if not files.list_artifacts(MODEL_FILES):
        return False
    model = Path(files.download_artifacts(MODEL_FILES, folder))
    if found := erase_from_model(model, person):
        files.log_artifacts(str(model), MODEL_FILES)
    return found
