"""Erasing a person from the whole workspace and the deliveries. Every step can be repeated after a kill."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from filelock import Timeout

from nightmill.flows.engine.delivery import deliver_tables
from nightmill.flows.engine.project import Project
from nightmill.flows.engine.report import write_report
from nightmill.flows.engine.spec import FlowSpec, holds_no_users
from nightmill.lib.core import sql
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.plugins import resolved
from nightmill.lib.core.progress import console
from nightmill.lib.housekeeping.erase_messages import erase_from_messages
from nightmill.lib.housekeeping.erase_rows import erase_from_folder, erase_from_inputs, erase_from_lake
from nightmill.lib.housekeeping.erase_tracked import Erased, Erasers, erase_from_own_store, erase_on_server
from nightmill.lib.housekeeping.old_releases import remove_leftovers
from nightmill.lib.housekeeping.person import Person, UserColumn
from nightmill.lib.ingest.forgotten import keep_out, user_column
from nightmill.lib.ingest.tables import read_id
from nightmill.lib.report import REPORT
from nightmill.lib.store.outputs import follow_outputs


def forget(project: Project, user_id: str) -> Erased:
    user_id = read_id(user_id)
    if not user_id:
        raise ConfigError("forget needs a user's id, as the exports write it.")
    workspace, erased = project.workspace, Erased()
    erasers = {
        name: resolved(spec.erase_from_model)
        for name, spec in project.specs.items()
        if spec.erase_from_model and spec.erase_from_model is not holds_no_users
    }
    with _all_locks(project):
        keep_out(workspace.lake, user_id)
        person = _person(project, user_id)
        # A flow's further columns count in its own tables alone. Elsewhere their names may mean something else.
        by_flow = {name: replace(person, columns=_user_columns(project, spec)) for name, spec in project.specs.items()}
        by_table = {one.history: by_flow[name] for name, spec in project.specs.items() for one in spec.outputs.values()}
        for flow in workspace.flows():
            _erase_from_releases(project, flow, by_flow.get(flow, person), erasers, erased)
        erase_from_folder(workspace.out, person)
        erase_from_inputs(workspace.lake, person)
        for table, version in workspace.lake.versions().items():
            if rows := erase_from_lake(workspace.lake, table, version, by_table.get(table, person)):
                erased.lake_rows[table] = rows
        workspace.prune()
        for unfinished in {*workspace.root.glob(".ingest-*"), *workspace.store.local.glob(".ingest-*")}:
            shutil.rmtree(unfinished, ignore_errors=True)
        sql.remove_spills(workspace.root)
        person = replace(person, columns=[column for one in by_flow.values() for column in one.columns])
        erase_from_own_store(workspace, person, erasers, erased)
        erased.faults += erase_from_messages(workspace, user_id)
        if (workspace.out / REPORT).exists():
            write_report(project)
        for flow in project.flows:
            erased.faults += deliver_tables(project, flow, force=True)
        if project.config.servers.mlflow_url:
            erase_on_server(workspace, project.config.name, person, erasers, erased)
    return erased


@contextmanager
def _all_locks(project: Project) -> Iterator[None]:
    """Hold every writer's lock. It waits with none in hand, because a run may hold one and need another."""
    workspace, names = project.workspace, [*(f"flow-{flow}" for flow in project.specs), "lake"]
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


def _person(project: Project, user_id: str) -> Person:
    config, lake = project.config, project.workspace.lake
    return Person(
        user_id,
        other_tables={table for table, at in lake.versions().items() if not user_column(lake.schema(table, at).names)},
        delimiters={source.delimiter for source in config.sources if source.delimiter},
    )


def _user_columns(project: Project, spec: FlowSpec[Any]) -> Sequence[UserColumn]:
    earlier = [release.settings for release in project.workspace.releases(spec.name).manifests()]
    today = [spec.params(project.config.section(spec.key), project.config)] if spec.name in project.flows else []
    return spec.user_columns([*earlier, *today])


def _erase_from_releases(project: Project, flow: str, person: Person, erasers: Erasers, erased: Erased) -> None:
    releases, spec = project.workspace.releases(flow), project.specs.get(flow)
    releases.discard_draft()
    shutil.rmtree(releases.checkpoints, ignore_errors=True)
    shutil.rmtree(releases.cache, ignore_errors=True)
    remove_leftovers(releases)
    for release in map(releases.folder, releases.numbers()):
        with release.store.editing() as folder:
            erased.release_rows += erase_from_folder(folder / "tables", person)
            if flow in erasers and release.manifest().model_id:
                erased.models += erasers[flow](folder / "model", person.user_id)
    follow_outputs(project.workspace, flow, spec.outputs if spec else {})
    if spec is None and any(release.model_id for release in releases.manifests()):
        erased.faults.append(f"Could not erase from the models of {flow}. Add its plug-in to `plugins` again.")
