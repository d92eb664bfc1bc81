"""Looking through a workbook before Calamine loads it.

Calamine holds a sheet as one rectangle, so a single far cell could take all memory.
"""

import os
import re
from dataclasses import dataclass
from typing import IO
from xml.parsers import expat
from zipfile import ZipFile

from nightmill.lib.ingest.formats.packing import blocks, is_ods
from nightmill.lib.ingest.tables import BadFile

MAX_BYTES = 2 * 10**9
MAX_CELLS = 30_000_000
PASSWORD = "it is protected by a password; save it without one"
ENCRYPTED = re.compile(rb"(?s)\x09\x08(\x10\0.{16}|\x08\0.{8})(\x86\0\0\0)?\x2f\0")
"""The FilePass record at the start of an xls. Calamine does not say that a password is why it cannot read a stream."""
ENCRYPTED_XLSX = "EncryptedPackage".encode("utf-16-le")
"""An xlsx with a password is a stream of this name, in the container that an xls has."""
FILLED_CELL = re.compile(rb"""\sr=["']([A-Za-z]{1,7})(\d{1,10})["'][^<>]*(?<!/)>""")
NO_RESULT = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"(?![^>]*t="str")[^>]*><f\b[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')

Unsaved = dict[int, range]
"""By column number, the rows with formulas that were saved without a result, as scripts save them."""


def scan_workbook(stream: IO[bytes], archive: ZipFile | None) -> Unsaved:
    """An xls is no archive, and its format keeps a sheet below the limit of cells."""
    size = sum(info.file_size for info in archive.infolist()) if archive else stream.seek(0, os.SEEK_END)
    if size > MAX_BYTES:
        raise BadFile(f"it unpacks to more than {MAX_BYTES // 10**9} GB, the limit for a workbook; save it as CSV")
    if archive and not is_ods(archive):
        return _scan_xlsx(archive)
    if archive:
        _scan_ods(archive)
    else:
        stream.seek(0)
        if ENCRYPTED.search(content := stream.read()) or ENCRYPTED_XLSX in content:
            raise BadFile(PASSWORD)
    return {}


def _check_span(height: int, width: int) -> None:
    if height * width > MAX_CELLS:
        raise BadFile(
            f"a sheet spans {height:,} rows and {width:,} columns, and the limit is {MAX_CELLS:,} cells; "
            "clear stray cells, or save it as CSV"
        )


def _scan_xlsx(archive: ZipFile) -> Unsaved:
    unsaved: Unsaved = {}
    for info in archive.infolist():
        height, width, tail = 0, 0, b""
        with archive.open(info) as part:
            for block in blocks(part):
                if cells := FILLED_CELL.findall(tail + block):
                    height = max(height, *map(int, {row for _, row in cells}))
                    width = max(width, *map(_column_number, {letters for letters, _ in cells}))
                for letters, row in NO_RESULT.findall(tail + block):
                    rows = unsaved.get(column := _column_number(letters), range(int(row), 0))
                    unsaved[column] = range(min(rows.start, int(row)), max(rows.stop, int(row) + 1))
                tail = block[-1000:]
                _check_span(height, width)
    return unsaved


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters.upper())))


def _scan_ods(archive: ZipFile) -> None:
    names, manifest = archive.namelist(), "META-INF/manifest.xml"
    if manifest in names and b"encryption-data" in archive.read(manifest):
        raise BadFile(PASSWORD)
    parser = expat.ParserCreate()
    parser.StartElementHandler = _OdsSpan().add
    try:
        with archive.open("content.xml") as content:
            parser.ParseFile(content)
    except (expat.ExpatError, KeyError, ValueError):
        raise BadFile("it is truncated or damaged (its content.xml is missing or not valid)") from None


@dataclass
class _OdsSpan:
    """An ods writes equal rows and cells once, with a count. Empty ones often fill the sheet to its end."""

    row: int = 0
    column: int = 0
    width: int = 0

    def add(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "table:table":
            self.row = self.width = 0
        elif tag == "table:table-row":
            self.row, self.column = self.row + int(attributes.get("table:number-rows-repeated", 1)), 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            self.column += int(attributes.get("table:number-columns-repeated", 1))
            if any(name.startswith(("office:", "table:formula")) for name in attributes):
                self.width = max(self.width, self.column)
                _check_span(self.row, self.width)
