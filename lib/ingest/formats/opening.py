"""Opening an export with the reader for its format, which its first bytes give."""

import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, TypeAlias, cast
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from nightmill.lib.core.masking import mask_quoted
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.formats.delimited import read_delimited
from nightmill.lib.ingest.formats.json_records import array_keys, is_json, read_json
from nightmill.lib.ingest.formats.packing import UNPACK_ERRORS, Member, is_workbook, members, open_gzip
from nightmill.lib.ingest.formats.parquet import read_parquet
from nightmill.lib.ingest.formats.raw_table import RawTable
from nightmill.lib.ingest.formats.sqlite_file import open_sqlite, read_sqlite, table_names
from nightmill.lib.ingest.formats.workbook import open_workbook, read_workbook, worksheets
from nightmill.lib.ingest.formats.workbook_scan import Unsaved
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import BadFile

GZIP, ZIP, PARQUET = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06"), b"PAR1"
XLS, SQLITE = b"\xd0\xcf\x11\xe0", b"SQLite format 3\0"
MAX_LAYERS = 3
UNREAD = {
    rb"\x37\x7f\x06[\x82\x83]": "the log of a SQLite file; put it beside that file, unpacked",
    rb"\x09[\x00\x02\x04\x08][\x04\x06\x08\x10]\x00": "a workbook in an early form of xls; save it as xlsx or CSV",
    rb"%PDF": "a PDF; export the table as CSV or xlsx",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)": "HTML or XML; export the table as CSV or xlsx",
    rb"(?s).{257}ustar(\x0000|  \x00)": "a tar archive; unpack it first",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "packed with neither gzip nor zip; unpack it first",
}


@dataclass(frozen=True)
class _Text:
    stream: IO[bytes]
    start: bytes
    growing: Export | None
    """The export, if a writer may still be adding to it."""


_Content: TypeAlias = tuple[CalamineWorkbook, Unsaved] | sqlite3.Connection | _Text | pq.ParquetFile


@contextmanager
def open_export(export: Export, source: Source) -> Iterator[RawTable]:
    """Whatever is wrong with the file, now or while its chunks are read, becomes a `BadFile`."""
    with _opened(export, source.encoding) as content:
        match content:
            case (book, unsaved):
                yield read_workbook(book, unsaved, source)
            case sqlite3.Connection():
                yield read_sqlite(content, source)
            case _Text(stream, start, growing) if is_json(start):
                yield read_json(stream, source, growing)
            case _Text(stream, _, growing):
                yield read_delimited(cast(BufferedIOBase, stream), source, growing)
            case _:
                yield read_parquet(content, source)


def sheet_names(export: Export) -> list[str]:
    """What `sheet` chooses from: visible sheets, a SQLite file's tables, or the arrays of a JSON object with several.

    Empty for other files. Raises a `BadFile` for a file that cannot be opened.
    """
    with _opened(export) as content:
        match content:
            case (book, _):
                return worksheets(book)
            case sqlite3.Connection():
                return table_names(content)
            case _Text(stream, start) if is_json(start):
                return array_keys(stream, Source(table="sample", path=export.name))
    return []


@contextmanager
def _opened(export: Export, encoding: str | None = None) -> Iterator[_Content]:
    try:
        with ExitStack() as stack:
            yield _unpack(export, stack)
    except UnicodeError as error:
        found = getattr(error, "encoding", "readable").replace("charmap", encoding or "cp1252")
        raise BadFile(f"it is not {found} text throughout; set `encoding`, even if that is the right one") from None
    except (*UNPACK_ERRORS, pa.ArrowException, CalamineError) as error:
        raise BadFile(f"it is truncated or damaged ({mask_quoted(str(error))})") from None
    except OSError as error:
        raise BadFile(f"it cannot be read ({error.strerror or mask_quoted(str(error))})") from None


def _unpack(export: Export, stack: ExitStack) -> _Content:
    stream: IO[bytes] = stack.enter_context(export.path.open("rb"))
    for layer in range(MAX_LAYERS + 1):
        start = stream.read(4096)
        stream.seek(0)
        if layer and start.startswith((*ZIP, PARQUET, XLS)):
            stream = _unpacked_copy(stream, stack)
        if start.startswith(GZIP):
            stream = stack.enter_context(open_gzip(stream, export.size))
        elif start.startswith(ZIP):
            archive = stack.enter_context(ZipFile(stream))
            names = [info.filename for info in members(archive, export.size)]
            if is_workbook(archive):
                return open_workbook(stream, archive)
            if isinstance(export, Member) and not layer:
                names = [name for name in names if name == export.inner]
            stream = stack.enter_context(_only_member(archive, names))
        elif start.startswith(PARQUET):
            return stack.enter_context(pq.ParquetFile(stream if layer else export.path))
        elif start.startswith(XLS):
            return open_workbook(stream, None)
        elif start.startswith(SQLITE):
            return stack.enter_context(open_sqlite(_unpacked_file(stream, stack) if layer else export.path, start))
        elif kind := next((kind for magic, kind in UNREAD.items() if re.match(magic, start)), None):
            raise BadFile(f"it is {kind}")
        else:
            return _Text(stream, start, None if layer or export.finished else export)
    raise BadFile(f"it is packed more than {MAX_LAYERS} times over; unpack it first")


def _unpacked_copy(stream: IO[bytes], stack: ExitStack) -> IO[bytes]:
    """For formats that are read out of order: each step back in a packed stream unpacks it from the start."""
    copy = stack.enter_context(TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return copy


def _unpacked_file(stream: IO[bytes], stack: ExitStack) -> Path:
    """SQLite needs a path, and may put its log beside it."""
    path = Path(stack.enter_context(TemporaryDirectory())) / "unpacked"
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return path


def _only_member(archive: ZipFile, names: list[str]) -> IO[bytes]:
    if not names:
        raise BadFile("it is a zip archive without an export in it")
    if len(names) > 1:
        raise BadFile(
            f"it is a zip archive of {len(names)} files ({', '.join(names[:5])}), which cannot be read as one; "
            "unpack it first"
        )
    try:
        return archive.open(names[0])
    except NotImplementedError as error:
        raise BadFile(f"it cannot be unpacked ({error}); unpack it first") from None
