"""Files that new settings would read differently, and that are no longer there to be read.

Such a file can be dropped if the source's present files say all that it said, as a grown export does for the one that
it overwrote. To compare like with like, the new files are read with the old settings for this.
"""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nightmill.lib.core import sql
from nightmill.lib.core.errors import UserError
from nightmill.lib.ingest.changes import Changes
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.fetching import fetch_exports
from nightmill.lib.ingest.ledger import Dialect, IngestedFile, Ledger, numbers, rows_by_file
from nightmill.lib.ingest.load.provenance import open_views
from nightmill.lib.ingest.load.related_files import by_recency, set_save_times
from nightmill.lib.ingest.load.resolving import Resolver
from nightmill.lib.ingest.normalize.reader import Reader
from nightmill.lib.ingest.normalize.times import measure_precision
from nightmill.lib.ingest.scratch import scratch, spool_folder
from nightmill.lib.ingest.settings import Fetched, Source
from nightmill.lib.ingest.summary import Summary, TableCounts
from nightmill.lib.ingest.tables import schema_of
from nightmill.lib.store.lake import Lake


@dataclass(frozen=True)
class OrphanLines:
    """The lines of a missing file that no present file has."""

    file: IngestedFile
    lines: Path | None
    """A Parquet file with them. None where they are all of its lines, so that the file stays as it is."""


def missing_files(changes: Changes) -> list[IngestedFile]:
    """A query is always read anew as a whole, so its fetches of format 1 count too."""
    present = {file.number for file in changes.replaced.values()}
    due = [file for file in changes.known if file.number in changes.misread or (file.partition and file.outdated)]
    return [file for file in due if file.number not in present and not file.retracted]


def find_orphans(changes: Changes, found: Fetched, lake: Lake) -> list[OrphanLines]:
    if not (missing := [one for one in missing_files(changes) if one.columns]):
        return []
    if changes.source.mode == "snapshot":
        files = [*(one for one in changes.known if not one.retracted), *(one for _, one in changes.unread)]
        return [OrphanLines(one, None) for one in by_recency(files)[-1:] if one in missing]
    old = changes.ledger.read_settings.get(changes.source.label, changes.settings)
    source = changes.source.with_settings(old.values)
    if not source.spec.partitioned:
        unread = [(export, one) for export, one in changes.unread if one.number not in changes.replaced]
        orphans = _compare(changes, source, old.timezone, unread, missing, lake)
        # The old settings may refuse a grown file, which is why they were changed.
        grown = {export.name: export for export, _ in unread}
        return [one for one in orphans if not _is_start_of(one.file, grown.get(one.file.name))]
    unread = changes.unread
    if old != changes.settings:
        with suppress(UserError):  # The old query may no longer run, if it was edited because the database had changed.
            found = fetch_exports(source, None, spool_folder(lake))
        unread = [(export, changes.describe(export, found.source.mode)) for export in found.exports]
        set_save_times([one for _, one in unread])
    return _compare(changes, found.source, old.timezone, unread, missing, lake)


def explain(changes: Changes, orphans: Sequence[OrphanLines]) -> str:
    names = list(dict.fromkeys(one.file.name for one in orphans))
    if changes.source.spec.partitioned:
        lost, remedy = "the database no longer gives some of its rows", "Undo the change"
    else:
        listed = ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
        lost = f"some of its rows came only from files that are gone or overwritten ({listed})"
        remedy = "Put the files back, undo the change, take their rows out with `nightmill retract FILE`"
    return (
        f"{changes.source.label}: {changes.changed_settings} changed, so it must be read again, but {lost}. Nothing of "
        f"it was taken. {remedy}, or keep those rows as they were read with `nightmill run ingest --force`"
    )


def _is_start_of(file: IngestedFile, export: Export | None) -> bool:
    return bool(export and export.size > file.size and replace(export, size=file.size).digest == file.digest)


def _compare(
    changes: Changes,
    source: Source,
    timezone: str,
    unread: Sequence[tuple[Export, IngestedFile]],
    missing: Sequence[IngestedFile],
    lake: Lake,
) -> list[OrphanLines]:
    table, lost = source.table, numbers(missing)
    known = [file for file in changes.known if file.columns and not file.retracted]
    present = [file for file in known if file.number not in lost and not file.partition]
    with scratch(lake) as db:
        reader = Reader(db, lake, table, timezone, (), Summary({table: TableCounts()}))
        if unread:
            reader.read(source, [(export, replace(file, dialect=Dialect())) for export, file in unread], known)
        new = [file for rows in reader.typed for file in rows.files]
        provenance = open_views(db, lake, table, [*known, *new], reader.typed)
        db.execute(f"""
            create table recalled as {provenance.lines([*present, *missing])};
            create view lines as from incoming union all from recalled;
        """)
        measure_precision(db, "from recalled", [file for file in known if file.outdated])
        ordered = by_recency([*present, *missing, *new])
        newer = {file.number: ordered[place + 1 :] for place, file in enumerate(ordered) if file.number in lost}
        probes = [replace(file, mode="overlap") if file.partition else file for file in missing]
        others = [file for file in ordered if file.number not in lost]
        Resolver(db, schema_of(table), provenance.types, [*others, *probes]).run(newer)
        left, lines = rows_by_file(db, "resolved"), rows_by_file(db, "recalled")
        return [
            OrphanLines(file, None) if left[file.number] == lines[file.number] else _save(reader, "resolved", file)
            for file in missing
            if file.number in left
        ]


def _save(reader: Reader, lines: str, file: IngestedFile) -> OrphanLines:
    """The file's rows among `lines`, which is a table or a query in brackets."""
    own = f"select {sql.names([*file.columns, '_line'])} from {lines} where _delivery = {file.number}"
    path = spool_folder(reader.lake) / f"{uuid.uuid4().hex}.parquet"
    reader.db.sql(own).write_parquet(str(path))
    return OrphanLines(file, path)


def without_misread_lines(
    reader: Reader, ledger: Ledger, read_again: Sequence[IngestedFile], missing: Sequence[IngestedFile]
) -> list[OrphanLines]:
    """What is left of those `missing` files that share a line with one that was `read_again` and came out differently.

    A grown export's earlier versions hold its rows as format 1 read them, and would keep those beside today's.
    """
    if not read_again or not missing:
        return []
    db, files = reader.db, [*ledger.files, *(file for rows in reader.typed for file in rows.files)]
    provenance = open_views(db, reader.lake, reader.table, files, reader.typed)
    content = f"hash({sql.names(provenance.types)})"
    db.execute(f"""
        create or replace table misread as
        select {content} as _content from ({provenance.lines(read_again)}) except select {content} from incoming
    """)
    if not sql.has_rows(db, "from misread"):
        return []
    marked = f"select *, {content} in (from misread) as _misread from ({provenance.lines(missing)})"
    db.execute(f"create or replace table marked as {marked}")
    concerned = rows_by_file(db, "marked where _misread")
    return [_save(reader, "(from marked where not _misread)", file) for file in missing if file.number in concerned]
