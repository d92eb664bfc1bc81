"""Gzip and zip: an archive's members, and the limits on its unpacked size."""

import gzip
import hashlib
import lzma
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import IO, cast
from zipfile import BadZipFile, ZipFile, ZipInfo, is_zipfile

from nightmill.lib.ingest.exports import BLOCK, Export, is_export, natural_order
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import BadFile

MAX_UNPACKED = 100 * 10**9
MAX_RATIO = 200
"""Exports pack 5 to 50 times, and deflate ends at about 1,000."""
ANY_RATIO_BELOW = 100 * 10**6
MAX_MEMBERS = 10_000
ODS = b"application/vnd.oasis.opendocument.spreadsheet"
UNPACK_ERRORS = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, BadZipFile, NotImplementedError)
"""`zipfile` takes a damaged header for a feature that it has not implemented."""


@dataclass(frozen=True, kw_only=True)
class Member(Export):
    """A file inside the zip archive at `path`, with the archive's size and time."""

    inner: str

    @cached_property
    def digest(self) -> str:
        try:
            with ZipFile(self.path) as archive, archive.open(self.inner) as stream:
                return hashlib.sha256(b"".join(hashlib.sha256(block).digest() for block in blocks(stream))).hexdigest()
        except (*UNPACK_ERRORS, KeyError):
            return super().digest  # Reading the member will say what is wrong with it.


def with_members(exports: Sequence[Export], source: Source) -> list[Export]:
    """Each zip archive is replaced by its members.

    An archive that cannot be listed stays, to be refused when it is opened. So do several members in `snapshot` mode,
    where each would replace the one before. The suffix spares other files from being opened; a download has none.
    """
    found: list[Export] = []
    for export in exports:
        names = []
        if export.path.suffix.lower() in (".zip", "") and not isinstance(export, Member) and is_zipfile(export.path):
            with suppress(BadFile, OSError, UnicodeError, *UNPACK_ERRORS), ZipFile(export.path) as archive:
                names = [] if is_workbook(archive) else [info.filename for info in members(archive, export.size)]
        if not names or (len(names) > 1 and source.mode == "snapshot"):
            found.append(export)
        else:
            stamp = export.path, export.size, export.modified_ns
            found += [Member(f"{export.name}/{name}", *stamp, inner=name) for name in names]
    return found


def is_workbook(archive: ZipFile) -> bool:
    return "xl/workbook.xml" in archive.namelist() or is_ods(archive)


def is_ods(archive: ZipFile) -> bool:
    if "mimetype" not in archive.namelist() or archive.getinfo("mimetype").flag_bits & 1:
        return False
    with archive.open("mimetype") as part:
        return part.read(len(ODS)) == ODS


def members(archive: ZipFile, packed: int) -> list[ZipInfo]:
    """The exports in an archive, by name. `zipfile` reads no more of a member than the size that is checked here."""
    listed = archive.infolist()
    if len(listed) > MAX_MEMBERS:
        raise BadFile(f"it holds {len(listed):,} files, and the limit is {MAX_MEMBERS:,}")
    check_unpacked(sum(info.file_size for info in listed), packed)
    if any(info.flag_bits & 1 for info in listed):
        raise BadFile("it is protected by a password; unpack it first")
    if len(set(archive.namelist())) < len(listed):
        raise BadFile("it holds several files of the same name; pack them under different names")
    if {"mimetype", "[Content_Types].xml"} & set(archive.namelist()) and not is_workbook(archive):
        raise BadFile("it is an office document other than xlsx or ods; save it as xlsx or CSV")
    found = [info for info in listed if not info.is_dir() and is_export(PurePosixPath(info.filename))]
    return sorted(found, key=lambda info: natural_order(info.filename))


def open_gzip(stream: IO[bytes], packed: int) -> IO[bytes]:
    """Gzip does not state its size reliably, so it is unpacked once for measure before any row is parsed."""
    inner, size = cast(IO[bytes], gzip.GzipFile(fileobj=stream, mode="rb")), 0
    for block in blocks(inner):
        size += len(block)
        check_unpacked(size, min(packed, stream.tell()))
    inner.seek(0)
    return inner


def blocks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(BLOCK), b"")


def check_unpacked(size: int, packed: int) -> None:
    if size > MAX_UNPACKED:
        raise BadFile(f"it unpacks to more than {MAX_UNPACKED // 10**9} GB, which is the limit; split it")
    if size > max(ANY_RATIO_BELOW, MAX_RATIO * packed):
        raise BadFile(
            f"it unpacks to more than {ANY_RATIO_BELOW // 10**6} MB and {MAX_RATIO} times its own size, which is the "
            "limit; if it is a real export, unpack it first"
        )
