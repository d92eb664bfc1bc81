"""Files that new settings would read differently, and that are no longer there to be read.

Such a file can be let go if the source's present files say all that it said, as a grown export does for the one that
it overwrote. To compare like with like, the new files are read with the old settings for this.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.ingest.changes import Arrivals
from nightmill.lib.ingest.extract.database.cursors import Bookmark
from nightmill.lib.ingest.extract.files import Export
from nightmill.lib.ingest.fetching import Fetched, fetched
from nightmill.lib.ingest.ledger import Dialect, IngestedFile, Ledger
from nightmill.lib.ingest.load.provenance import Provenance
from nightmill.lib.ingest.load.related_files import by_recency, date_arrivals
from nightmill.lib.ingest.load.resolving import Resolver
from nightmill.lib.ingest.load.views import open_views
from nightmill.lib.ingest.normalize.reader import Reader
from nightmill.lib.ingest.normalize.times import measure_precision
from nightmill.lib.ingest.scratch import scratch
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.summary import Counts, Tally
from nightmill.lib.ingest.tables import shape_of
from nightmill.lib.store.workspace import Workspace


@dataclass(frozen=True)
class Remnant:
    """The lines of a gone file that no present file has."""

    file: IngestedFile
    rows: int
    lines: pa.Table | str | None
    """A table, or a query on the run's database. None where they are all of its lines."""


def gone_files(arrivals: Arrivals) -> list[IngestedFile]:
    """A query is always read anew as a whole, so its fetches of format 1 count too."""
    present = {one.number for one in arrivals.replaced.values()}
    due = [one for one in arrivals.known if one.number in arrivals.misread or (one.queried and one.outdated)]
    return [one for one in due if one.number not in present and not one.retracted]


def find_remnants(arrivals: Arrivals, found: Fetched, workspace: Workspace) -> list[Remnant]:
    gone = [one for one in gone_files(arrivals) if one.columns]
    if gone and arrivals.source.mode == "snapshot":
        files = [*(one for one in arrivals.known if not one.retracted), *(one for _, one in arrivals.unread)]
        return [Remnant(one, one.rows, None) for one in by_recency(files)[-1:] if one in gone]
    if not gone:
        return []
    old = arrivals.ledger.readings.get(arrivals.source.label, arrivals.reading)
    source = Source.model_validate(arrivals.source.model_dump(exclude_unset=True) | old.settings)
    if source.query is None:
        unread = [(export, one) for export, one in arrivals.unread if one.number not in arrivals.replaced]
        remnants = _compare(arrivals, source, old.timezone, unread, gone, workspace)
        # The old settings may refuse a grown file, which is why they were changed.
        grown = {export.name: export for export, _ in unread}
        return [one for one in remnants if not _is_start_of(one.file, grown.get(one.file.name))]
    if old == arrivals.reading:
        return _compare(arrivals, found.source, old.timezone, arrivals.unread, gone, workspace)
    with fetched(source, Bookmark(), workspace.root) as earlier:
        # The old query may no longer run, if it was edited because the database had changed.
        found = found if earlier.failure else earlier
        unread = [(export, arrivals.describe(export, found.source)) for export in found.exports]
        date_arrivals([one for _, one in unread])
        return _compare(arrivals, found.source, old.timezone, unread, gone, workspace)


def explain(arrivals: Arrivals, remnants: Sequence[Remnant]) -> str:
    names = list(dict.fromkeys(one.file.name for one in remnants))
    if arrivals.source.query:
        lost, remedy = "the database no longer gives some of its rows", "Undo the change"
    else:
        listed = ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
        lost = f"some of its rows came only from files that are gone or overwritten ({listed})"
        remedy = "Put the files back, undo the change, take their rows out with `nightmill retract FILE`"
    return (
        f"{arrivals.source.label}: {arrivals.changes} changed, so it must be read again, but {lost}. Nothing of it was "
        f"taken. {remedy}, or keep those rows as they were read with `nightmill run ingest --force`"
    )


def _is_start_of(file: IngestedFile, export: Export | None) -> bool:
    return bool(export and export.size > file.size and replace(export, size=file.size).digest == file.digest)


def _compare(
    arrivals: Arrivals,
    source: Source,
    timezone: str,
    unread: Sequence[tuple[Export, IngestedFile]],
    gone: Sequence[IngestedFile],
    workspace: Workspace,
) -> list[Remnant]:
    lake, table, numbers = workspace.lake, source.table, {one.number for one in gone}
    known = [one for one in arrivals.known if one.columns and not one.retracted]
    present = [one for one in known if one.number not in numbers and not one.queried]
    with scratch(lake) as db, ExitStack() as stack:
        reader = Reader(db, lake, table, timezone, (), Tally({table: Counts()}), stack)
        if unread:
            reader.read(source, [(export, replace(one, dialect=Dialect())) for export, one in unread], known)
        for rows in reader.typed:
            measure_precision(db, rows.good, rows.files)
        new = [one for rows in reader.typed for one in rows.files]
        types = open_views(db, lake, table, [*known, *new], reader.typed).types
        db.execute(f"""
            create table recalled as {Provenance(db, lake.folder(table), types).lines([*present, *gone])};
            create view lines as from incoming union all from recalled;
        """)
        measure_precision(db, "from recalled", [one for one in known if one.outdated])
        ordered = by_recency([*present, *gone, *new])
        newer = {one.number: ordered[place + 1 :] for place, one in enumerate(ordered) if one.number in numbers}
        probes = [replace(one, mode="overlap") if one.queried else one for one in gone]
        Resolver(db, shape_of(table), types, [*(one for one in ordered if one.number not in numbers), *probes]).run(
            newer
        )
        left, lines = (
            dict(db.execute(f"select _delivery, count(*) from {rows} group by all").fetchall())
            for rows in ("resolved", "recalled")
        )

        def part(file: IngestedFile) -> pa.Table:
            own = f"select {sql.names([*file.columns, '_line'])} from resolved where _delivery = {file.number}"
            return db.sql(own).to_arrow_table()

        return [
            Remnant(one, left[one.number], None if left[one.number] == lines[one.number] else part(one))
            for one in gone
            if one.number in left
        ]


def without_misread_lines(
    reader: Reader, ledger: Ledger, read_again: Sequence[IngestedFile], gone: Sequence[IngestedFile]
) -> list[Remnant]:
    """What is left of those `gone` files that share a line with one that was `read_again` and came out differently."""
    if not read_again or not gone:
        return []
    db, files = reader.db, [*ledger.files, *(one for rows in reader.typed for one in rows.files)]
    types = open_views(db, reader.lake, reader.table, files, reader.typed).types
    provenance, content = Provenance(db, reader.lake.folder(reader.table), types), f"hash({sql.names(types)})"
    db.execute(f"""
        create or replace table misread as
        select {content} as _content from ({provenance.lines(read_again)}) except select {content} from incoming
    """)
    if not sql.has_rows(db, "from misread"):
        return []
    table = f"mended_{gone[0].number}"
    db.execute(f"""
        create table {table} as select *, {content} in (from misread) as _misread from ({provenance.lines(gone)})
    """)
    counts = f"select _delivery, count_if(not _misread) from {table} group by all having bool_or(_misread)"
    left = dict(db.execute(counts).fetchall())

    def lines(file: IngestedFile) -> str:
        columns = sql.names([*file.columns, "_line"])
        return f"select {columns} from {table} where _delivery = {file.number} and not _misread"

    return [Remnant(one, left[one.number], lines(one)) for one in gone if one.number in left]
