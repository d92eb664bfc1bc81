"""Erasing a person from the whole workspace and the deliveries. Every step can be repeated after a kill."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from zipfile import BadZipFile

from filelock import Timeout

from nightmill.lib.config.model import Config
from nightmill.lib.config.plan import FLOWS, plans
from nightmill.lib.errors import ConfigError
from nightmill.lib.housekeeping.erase_messages import erase_from_messages
from nightmill.lib.housekeeping.erase_models import erase_from_model
from nightmill.lib.housekeeping.erase_on_server import erase_on_server, names_person
from nightmill.lib.housekeeping.erase_rows import erase_from_folder, erase_from_lake, erase_from_logged_table
from nightmill.lib.housekeeping.old_releases import clear_leavings, manifests
from nightmill.lib.housekeeping.person import Person
from nightmill.lib.ingest.forgotten import keep_out, user_column
from nightmill.lib.ingest.missing import read_id
from nightmill.lib.progress import console
from nightmill.lib.report.page import REPORT, write_report
from nightmill.lib.store.outputs import follow_outputs
from nightmill.lib.store.workspace import Workspace
from nightmill.tasks.deliver import deliver_tables

PERSONAL = ("segment", "detect", "train", "refresh")
"""The flows whose releases can name people."""


@dataclass(frozen=True)
class Erased:
    lake_rows: dict[str, int]
    """By table, where there were any."""
    release_rows: int
    logged_rows: int
    models: int
    """MLflow's copy of a model counts by itself."""
    undelivered: list[str]


def forget(config: Config, user_id: str) -> Erased:
    user_id = read_id(user_id)
    if not user_id:
        raise ConfigError("forget needs a user's id, as the exports write it.")
    workspace = Workspace.of(config)
    with _standstill(workspace):
        keep_out(workspace.lake, user_id)
        person = _person(config, workspace, user_id)
        release_rows, models = _erase_from_releases(workspace, person)
        lake_rows = {
            table: rows
            for table, version in workspace.lake.versions().items()
            if (rows := erase_from_lake(workspace.lake, table, version, person))
        }
        workspace.prune()
        for unfinished in {*workspace.root.glob(".ingest-*"), *workspace.store.local.glob(".ingest-*")}:
            shutil.rmtree(unfinished, ignore_errors=True)
        logged_rows, copies = _erase_from_mlflow(workspace, person)
        faults = erase_from_messages(workspace, user_id)
        if (workspace.out / REPORT).exists():
            write_report(config)
        faults += [
            fault for flow in plans(config) if flow in PERSONAL for fault in deliver_tables(config, flow, force=True)
        ]
        server = erase_on_server(workspace, config.name, person, PERSONAL)
    logged_rows, models = logged_rows + server.rows, models + copies + server.models
    return Erased(lake_rows, release_rows, logged_rows, models, faults + server.faults)


@contextmanager
def _standstill(workspace: Workspace) -> Iterator[None]:
    """Hold every writer's lock. It waits with none in hand, because a run may hold one and need another."""
    names = [*(f"flow-{flow}" for flow in FLOWS), "lake"]
    while True:
        with ExitStack() as held:
            try:
                for name in names:
                    held.enter_context(workspace.lock(name).acquire(timeout=0))
            except Timeout:
                pass
            else:
                yield
                return
        console.print(f"Waiting for {name.removeprefix('flow-')} to be free")
        with workspace.lock(name):
            pass


def _person(config: Config, workspace: Workspace, user_id: str) -> Person:
    """A detector that neither the config nor a release describes any more may have been one of people."""
    settings = [release.settings for release in manifests(workspace.releases("detect"))]
    settings.append({name: detector.model_dump() for name, detector in (config.detect or {}).items()})
    detectors = [(name, one["entity"] or one["table"]) for section in settings for name, one in section.items()]
    of_people = {name for name, subject in detectors if subject == "events" or user_column([subject])}
    lake = workspace.lake
    return Person(
        user_id,
        other_detectors={name for name, _ in detectors} - of_people,
        other_tables={table for table, at in lake.versions().items() if not user_column(lake.schema(table, at).names)},
        delimiters={source.delimiter for source in config.sources if source.delimiter},
    )


def _erase_from_releases(workspace: Workspace, person: Person) -> tuple[int, int]:
    rows = models = 0
    for flow in PERSONAL:
        releases = workspace.releases(flow)
        releases.discard_draft()
        clear_leavings(releases)
        for release in map(releases.folder, releases.numbers()):
            with release.store.editing() as folder:
                rows += erase_from_folder(folder / "tables", person)
                models += erase_from_model(folder / "model", person)
        follow_outputs(workspace, flow)
    erase_from_folder(workspace.out, person)
    return rows, models


def _erase_from_mlflow(workspace: Workspace, person: Person) -> tuple[int, int]:
    root = workspace.mlflow / "artifacts"
    rows = sum(erase_from_logged_table(file, person) for file in root.glob("*/artifacts/tables/*.json"))
    for report in root.glob(f"*/artifacts/{REPORT}"):
        if names_person(report, person):
            report.unlink()
    released = {release.model_id for flow in FLOWS for release in manifests(workspace.releases(flow))}
    models = 0
    for folder in sorted(root.glob("models/*")):
        try:
            models += erase_from_model(folder / "artifacts" / "data" / "model", person)
        except (BadZipFile, EOFError, FileNotFoundError, ValueError):
            if folder.name in released:
                raise
            shutil.rmtree(folder)  # A killed run left half of it.
    return rows, models
