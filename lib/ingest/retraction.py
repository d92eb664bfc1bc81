"""Taking a delivery back out of a table, so that it is as if the other files had come without it."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import duckdb

from nightmill.lib.errors import ConfigError
from nightmill.lib.ingest import provenance, rejects
from nightmill.lib.ingest.ledger import IngestedFile, Ledger
from nightmill.lib.ingest.scratch import scratch
from nightmill.lib.ingest.tables import shape_of
from nightmill.lib.store import sql
from nightmill.lib.store.lake import HIDDEN, Lake
from nightmill.lib.store.lake_writer import integers, replace_deliveries
from nightmill.lib.store.workspace import Workspace


def retract(workspace: Workspace, folder: Path, file: str, version: int | None = None) -> list[str]:
    """Retract a file's latest version, or the one with that number, from each table that took it. Says what it did.

    `folder` is where the config's relative paths start.
    """
    lake, lines = workspace.lake, []
    ledgers = {table: Ledger.load(lake.folder(table)) for table in lake.versions()}
    names = {one.name for ledger in ledgers.values() for one in ledger.deliveries}
    # The members of an archive are named as if it were a folder.
    archives = {name[: found.end()] for name in names if (found := re.search(r"(?i)\.zip(?=/)", name))}
    named = _named(names | archives, folder, file)
    with workspace.lock("lake"):
        for table in ledgers:
            ledger = Ledger.load(lake.folder(table))
            for name in sorted({one.name for one in ledger.deliveries if f"{one.name}/".startswith(f"{named}/")}):
                versions = _versions([one for one in ledger.deliveries if one.name == name])
                lines += _retract(lake, table, ledger, versions, version or len(versions))
    return lines


def finish_retraction(lake: Lake, table: str, ledger: Ledger) -> None:
    """Bring the table in line with what the ledger is retracting. It can be repeated after a crash."""
    if not ledger.retracting:
        return
    with scratch(lake) as db:
        _rebuild(db, lake, table, ledger)
    for name in {one.name for one in ledger.deliveries if one.number in ledger.retracting}:
        if all(one.retracted for one in ledger.deliveries if one.name == name) and lake.version(rejects.TABLE):
            chosen = f"table_name = {sql.literal(table)} and file = {sql.literal(name)}"
            with lake.opened(rejects.TABLE) as delta:
                delta.delete(chosen)
    ledger.retracting = []
    ledger.save(lake.folder(table))


def _named(names: Collection[str], folder: Path, file: str) -> str:
    """The file as the user's shell or the config leads to it, or else by the end of its path. It may be gone."""
    places = {Path(file).expanduser().resolve(), (folder / file).resolve()}
    found = [name for name in names if name == file or (folder / name).resolve() in places]
    found = sorted(found or (name for name in names if name.endswith(f"/{file}")))
    if not found:
        raise ConfigError(f"The lake has taken no file {file}. Give its path as the config's `sources` lead to it.")
    if len(found) > 1:
        raise ConfigError(f"{file} may be any of {', '.join(found[:5])}. Give its full path.")
    return found[0]


def _versions(deliveries: Sequence[IngestedFile]) -> list[list[IngestedFile]]:
    """A reading that was cut short belongs to the version that finished it."""
    versions: list[list[IngestedFile]] = []
    for one in deliveries:
        if not versions or versions[-1][-1].taken:
            versions.append([])
        versions[-1].append(one)
    return versions


def _retract(lake: Lake, table: str, ledger: Ledger, versions: list[list[IngestedFile]], number: int) -> list[str]:
    name = versions[0][0].name
    if not 1 <= number <= len(versions):
        raise ConfigError(f"{name} has no version {number}; {table} took {len(versions)}, numbered from 1.")
    before, done = _rows(lake, table), all(one.retracted for one in versions[number - 1]) and not ledger.retracting
    for one in versions[number - 1]:
        one.retracted = True
    if not done:
        ledger.retracting += [one.number for one in versions[number - 1]]
        ledger.save(lake.folder(table))
        finish_retraction(lake, table, ledger)
    which = name if len(versions) == 1 else f"Version {number} of {name}"
    outcome = "was already retracted" if done else f"is retracted: {before:,} rows became {_rows(lake, table):,}"
    others = [
        f"  --version {place} would retract the one of {own[-1].modified:%Y-%m-%d %H:%M} UTC, {own[-1].size:,} bytes"
        for place, own in enumerate(versions, 1)
        if not own[-1].retracted
    ]
    return [f"{table}: {which} {outcome}.", *others[-5:]]


def _rows(lake: Lake, table: str) -> int:
    with lake.connect({table: lake.version(table) or 0}) as db:
        return int(db.execute(f"select count(*) from {sql.name(table)}").fetchall()[0][0])


def _standing(deliveries: Sequence[IngestedFile], without: Collection[int]) -> set[int]:
    """The deliveries whose rows count. Of a source's snapshots, only the last does."""
    left = [one for one in deliveries if one.number not in without]
    last = {one.source: one.number for one in left if one.snapshot and one.columns}
    return {one.number for one in left if not one.snapshot} | set(last.values())


def _rebuild(db: duckdb.DuckDBPyConnection, lake: Lake, table: str, ledger: Ledger) -> None:
    """Each value of an affected row comes from the latest standing delivery that has the row and that column.

    A keyed row is then a mixture that no one file brought. It gets a negative `_row`, and what it was is kept.
    """
    version, shape, folder = lake.version(table) or 0, shape_of(table), lake.folder(table)
    retracted = {one.number for one in ledger.deliveries if one.retracted}
    standing = _standing(ledger.deliveries, retracted)
    revived = integers(standing - _standing(ledger.deliveries, retracted - set(ledger.retracting)))
    columns = [name for name in lake.schema(table, version).names if name not in HIDDEN]
    key = "_row::varchar"
    if set(shape.key) <= set(columns):
        keyed = shape.keyed if "time" in columns or table != "ratings" else "true"
        key = f"if({keyed}, to_json([{', '.join(shape.key)}])::varchar, {key})"
    values = ", ".join(
        f"arg_max_null({sql.name(name)}, _by) filter (_by in {integers(givers)}) as {sql.name(name)}"
        for name in columns
        for givers in [[one.number for one in ledger.deliveries if name in one.columns]]
    )
    db.execute(f"""
        create view held as select *, {key} as _key from ({lake.rows(db, table, version)});
        create view copies as select * exclude (_key), {key} as _key
            from (select *, true as _held from held union all by name {provenance.former(folder)});
        create table claims as {provenance.claims(folder)};
        create macro support(rows) as table
            select _row, _row >> {provenance.LINE_BITS} as _by from query_table(rows)
            union all select _row, _by from query_table(rows) join claims on _row between _first and _last;
        create table affected as from copies where _key in (
            select _key from copies semi join (
                from support('copies') where _by in {integers(ledger.retracting)} or _by in {revived}
            ) using (_row)
        )
        qualify row_number() over (partition by _row order by _held nulls last) = 1;
        create table present as select _key, _delivery from held semi join affected using (_key);
        create table rebuilt as
        select {values}, coalesce(any_value(present._delivery), max(_by) filter (_by in {revived}))::int as _delivery,
            if(_key like '[%', -{(version + 1) << provenance.LINE_BITS} - row_number() over (), max(_row)) as _row
        from affected join support('affected') using (_row) left join present using (_key)
        where _by in {integers(standing)}
        group by _key having count(present._delivery) > 0 or bool_or(_by in {revived});
    """)
    touched = [n for (n,) in db.execute("select _delivery from present union select _delivery from rebuilt").fetchall()]
    if touched:
        provenance.keep_former(
            db, folder, "select * exclude (_key, _held) from affected where _held and _key like '[%'"
        )
        rest = (
            f"select * exclude (_key) from held anti join present using (_key) where _delivery in {integers(touched)}"
        )
        replace_deliveries(lake, table, touched, db.sql(f"{rest} union all by name from rebuilt").to_arrow_reader())
