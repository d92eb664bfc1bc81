"""Lines that an earlier format misread, in files that are gone.

A grown export's earlier versions hold its rows as they were read then. If today's readers make other rows of the
export, those versions would keep the old ones in the table beside them.
"""

from collections.abc import Sequence

from nightmill.lib.core import sql
from nightmill.lib.ingest.gone_files import Remnant
from nightmill.lib.ingest.ledger import IngestedFile, Ledger
from nightmill.lib.ingest.lines import open_views
from nightmill.lib.ingest.provenance import Provenance
from nightmill.lib.ingest.reading import Reader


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
