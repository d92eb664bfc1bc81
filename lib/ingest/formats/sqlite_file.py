"""Reading one table or view of a SQLite file, which another program may be writing. A row's line is its place."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from nightmill.lib.core import sql
from nightmill.lib.ingest.exports import write_ahead_log
from nightmill.lib.ingest.formats.column_names import map_columns
from nightmill.lib.ingest.formats.layout import DELIMITER, FIRST_ROWS
from nightmill.lib.ingest.formats.raw_table import Fraction, RawTable, Record, text_chunks
from nightmill.lib.ingest.formats.sheets import only_sheet, sheets_called
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import BadFile, plain

LOCK_SECONDS = 30
LONGEST_BLOB = 64
"""A blob up to this size may be an id. A longer one, such as a picture, counts as empty."""


@contextmanager
def open_sqlite(path: Path, start: bytes) -> Iterator[sqlite3.Connection]:
    """`start` are the file's first bytes.

    Even a reader of a closed database in WAL mode creates its log. That fails in a read-only folder, and a log that
    belongs to another user would lock the owner out. Such a file is read without locks, and must not change meanwhile.
    """
    path = path.resolve()
    before = path.stat()
    page_size = size if (size := int.from_bytes(start[16:18])) > 1 else 65_536
    if before.st_size % page_size:
        raise BadFile("it is truncated: it ends inside a page of the database")
    ours = before.st_uid == os.geteuid() and os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    unlocked = start[18:19] == b"\x02" and not ours and not write_ahead_log(path).exists()
    uri = f"{path.as_uri()}?mode=ro&immutable={unlocked:d}"
    try:
        with closing(sqlite3.connect(uri, LOCK_SECONDS, uri=True, check_same_thread=False)) as db:
            db.execute("begin")
            yield db
    except sqlite3.Error as error:
        raise BadFile(f"SQLite cannot read it ({error})") from None
    if unlocked and path.stat().st_mtime_ns != before.st_mtime_ns:
        raise BadFile("it changed while it was read; the next run reads it again")


def table_names(db: sqlite3.Connection, kind: str = "table") -> list[str]:
    """Without SQLite's own tables, and without virtual tables, such as a search index, and their storage."""
    query = """
        select name from sqlite_master as own
        where type = ? and name not glob 'sqlite_*' and not exists (
            select 1 from sqlite_master where sql like 'create virtual table%' and own.name || '_' glob name || '_*'
        )
    """
    return [name for (name,) in db.execute(query, [kind])]


def read_sqlite(db: sqlite3.Connection, source: Source) -> RawTable:
    if (name := _choose(db, source)) is None:
        return RawTable(iter(()), alike={"sheet": []})
    header = _header(db, name)
    places = map_columns(header, source)
    db.text_factory = lambda data: data.decode(errors="replace")
    first = db.execute(f"select * from {sql.name(name)} limit {FIRST_ROWS}").fetchall()
    first_rows = [[_written(cell).strip() for cell in column] for column in zip(*first, strict=True)]
    alike: dict[str, list[str | None]] = {"sheet": [plain(name)]}

    def decode(data: bytes) -> str:
        """SQLite stores whatever bytes a program gives it as text."""
        try:
            return data.decode()
        except UnicodeError:
            alike["encoding"] = []
            return data.decode(source.encoding or "utf-8")

    db.text_factory = decode
    records = _records(db, name, [header[place] for place in places.values()])
    return RawTable(text_chunks(records, list(places), source), DELIMITER, [], header, places, first_rows, alike)


def _choose(db: sqlite3.Connection, source: Source) -> str | None:
    """A view is the default only where no table has the columns."""
    tables, views = table_names(db), table_names(db, "view")
    fitting, faults = list[str](), list[tuple[str, Exception]]()
    for names in [sheets_called(source.sheet, tables + views, "table")] if source.sheet else [tables, views]:
        for name in names:
            try:
                map_columns(_header(db, name), source)
                fitting.append(name)
            except (BadFile, sqlite3.OperationalError) as error:
                faults.append((name, error))
        if fitting:
            break
    return only_sheet(fitting, faults, "table")


def _header(db: sqlite3.Connection, table: str) -> list[str]:
    return [column[0] for column in db.execute(f"select * from {sql.name(table)} limit 0").description]


def _records(db: sqlite3.Connection, table: str, columns: Sequence[str]) -> Iterator[Record]:
    """An index that covers the columns would give the rows in its own order."""
    rows = db.execute(f"select {sql.names(columns) or 'null'} from {sql.name(table)} not indexed")
    for line, row in enumerate(rows, 1):
        texts = list(map(_written, row[: len(columns)]))
        yield Record(line, DELIMITER.join(texts), texts)


def _written(cell: Any) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else Fraction(cell)
    if isinstance(cell, bytes):
        return cell.hex() if len(cell) <= LONGEST_BLOB else ""
    return "" if cell is None else str(cell)
