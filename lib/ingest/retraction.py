"""Taking a file back out of a table, so that it is as if the other files had come without it."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from nightmill.lib.core import sql
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.masking import masking_errors
from nightmill.lib.core.secrets import public_name
from nightmill.lib.ingest.fetching import local_exports
from nightmill.lib.ingest.ledger import IngestedFile, Ledger, is_result
from nightmill.lib.ingest.load.merge import Merge
from nightmill.lib.ingest.moved_files import follow_config
from nightmill.lib.ingest.scratch import scratch, spool_folder, temporary
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.summary import Summary, TableCounts
from nightmill.lib.ingest.table_run import TableRun
from nightmill.lib.ingest.transform.progress import update_waiting
from nightmill.lib.ingest.transform.queries import all_queries, load_queries, with_inputs
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.workspace import Workspace


def retract(
    workspace: Workspace, sources: Sequence[Source], folder: Path, file: str, version: int | None = None
) -> list[str]:
    """Retract a file's latest version, or the one with that number, from each table that took it. Says what it did.

    `folder` is where the config's relative paths start.
    """
    lake, lines = workspace.lake, []
    with workspace.lock("lake"):
        before = {table: Ledger.load(lake, table) for table in lake.versions(inputs=True)}
        after = {table: ledger.model_copy(deep=True) for table, ledger in before.items()}
        with_files = with_inputs(sources, all_queries(lake))
        for table, ledger in after.items():
            own = [source for source in with_files if source.table == table]
            follow_config(ledger, own, local_exports(own, folder, workspace.root))
        names = {entry.name for ledger in after.values() for entry in ledger.files if not is_result(entry)}
        # The members of an archive are named as if it were a folder.
        archives = {name[: found.end()] for name in names if (found := re.search(r"(?i)\.zip(?=/)", name))}
        named = _named(names | archives, folder, file)
        workspace.record_format()
        for table, ledger in after.items():
            if files := [entry for entry in ledger.files if f"{entry.name}/".startswith(f"{named}/")]:
                lines += _retract(lake, table, before[table], ledger, named, files, version)
        return lines + _follow_inputs(workspace, folder)


def _follow_inputs(workspace: Workspace, folder: Path) -> list[str]:
    """Bring the results of queries in line with their inputs."""
    lake, lines = workspace.lake, []
    with masking_errors(), temporary(spool_folder(lake)):
        for table in dict.fromkeys(query.table for query in all_queries(lake)):
            ledger, summary, rows = Ledger.load(lake, table), Summary({table: TableCounts()}), _rows(lake, table)
            run = TableRun(workspace, folder, table, ledger.timezone, summary, load_queries(lake, table))
            run.labels = [file.source for file in ledger.files]
            run.update([], ledger, ledger.model_copy(deep=True))
            lines += summary.refused
            if (counts := summary.tables[table]).new or counts.updated or counts.removed:
                lines.append(f"{table}: {rows:,} rows became {_rows(lake, table):,}.")
        update_waiting(lake)
    return lines


def _named(names: Collection[str], folder: Path, file: str) -> str:
    """The file as the user's shell or the config leads to it, or else by the end of its path. It may be gone."""
    places = {Path(file).expanduser().resolve(), (folder / file).resolve()}
    found = [name for name in names if name in (file, public_name(file)) or (folder / name).resolve() in places]
    found = sorted(found or (name for name in names if name.endswith(f"/{file}")))
    if not found:
        raise ConfigError(f"The lake has taken no file {file}. Give its path as the config's `sources` lead to it.")
    if len(found) > 1:
        raise ConfigError(f"{file} may be any of {', '.join(found[:5])}. Give its full path.")
    return found[0]


def _versions(files: Sequence[IngestedFile]) -> list[list[IngestedFile]]:
    """A reading that was cut short belongs to the version that finished it. One version may give several sheets."""
    versions: list[list[IngestedFile]] = []
    for one in files:
        last = versions[-1][-1] if versions else None
        if not last or not (last.unfinished or (last.digest == one.digest and last.source != one.source)):
            versions.append([])
        versions[-1].append(one)
    return versions


def _retract(
    lake: Lake, table: str, before: Ledger, after: Ledger, named: str, files: Sequence[IngestedFile], wanted: int | None
) -> list[str]:
    """`files` are the versions of the file `named`, or of the members of that archive."""
    chosen, which, hints = [], named, []
    for name in dict.fromkeys(file.name for file in files):
        versions = _versions([file for file in files if file.name == name])
        number = wanted or len(versions)
        if not 1 <= number <= len(versions):
            raise ConfigError(f"{name} has no version {number}; {table} took {len(versions)}, numbered from 1.")
        chosen += [file for file in versions[number - 1] if not file.retracted]
        which = named if len(versions) == 1 else f"Version {number} of {named}"
        hints = [
            f"  --version {place} would retract the one of {last.modified:%Y-%m-%d %H:%M} UTC, {last.size:,} bytes"
            for place, (*_, last) in enumerate(versions, 1)
            if place != number and not last.retracted
        ]
    if not chosen:
        return [f"{table}: {which} was already retracted.", *hints[-5:]]
    for file in chosen:
        file.retracted = True
    rows = _rows(lake, table)
    with scratch(lake) as db:
        db.execute("set TimeZone = ?", [after.timezone])
        merge = Merge(db, lake, table, before, after)
        merge.resolve()
        merge.compare()
        merge.commit()
    return [f"{table}: {which} is retracted: {rows:,} rows became {_rows(lake, table):,}.", *hints[-5:]]


def _rows(lake: Lake, table: str) -> int:
    with sql.connect() as db:
        return 0 if (version := lake.version(table)) is None else sql.count(db, lake.rows(db, table, version))
