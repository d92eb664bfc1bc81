"""Reading one sheet of an xlsx workbook. A row's line is its number in the sheet."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Any
from zipfile import ZipFile

from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from nightmill.lib.ingest.formats.column_names import map_columns
from nightmill.lib.ingest.formats.layout import DELIMITER, FIRST_ROWS, Layout, find_header
from nightmill.lib.ingest.formats.packing import blocks
from nightmill.lib.ingest.formats.raw_table import BadValue, Fraction, RawTable, Record, text_chunks
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import MEASUREMENTS, BadFile, Kind, plain, schema_of

MAX_BYTES = 2 * 10**9
MAX_CELLS = 30_000_000
EXACT_BELOW = 1e15
"""Spreadsheets keep 15 digits of a number."""
FILLED_CELL = re.compile(rb"""\sr=["']([A-Za-z]{1,7})(\d{1,10})["'][^<>]*(?<!/)>""")
NO_RESULT = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,7})"(?![^>]*t="str")[^>]*><f\b[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')

Candidates = dict[str, tuple[CalamineSheet, Layout, dict[str, int]]]
Unsaved = dict[int, range]
"""By column number, the rows with formulas that were saved without a result, as scripts save them."""


def _scan_cells(archive: ZipFile) -> Unsaved:
    """Calamine holds a sheet as one rectangle, so a single far cell could take all memory."""
    unsaved: Unsaved = {}
    if sum(info.file_size for info in archive.infolist()) > MAX_BYTES:
        raise BadFile(f"it unpacks to more than {MAX_BYTES // 10**9} GB, the limit for a workbook; save it as CSV")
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
                if height * width > MAX_CELLS:
                    raise BadFile(
                        f"a sheet spans {height:,} rows and {width:,} columns, and the limit is {MAX_CELLS:,} cells; "
                        "clear stray cells, or save it as CSV"
                    )
    return unsaved


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters.upper())))


def read_workbook(archive: ZipFile, stream: IO[bytes], source: Source) -> RawTable:
    """`archive` is `stream`, opened as the zip archive that a workbook is."""
    unsaved = _scan_cells(archive)
    stream.seek(0)
    book = CalamineWorkbook.from_filelike(stream)
    fitting: Candidates = {}
    notes: Candidates = {}
    faults = []
    for name in _sheet_names(book, source.sheet):
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if not (head := [list(map(_written, row)) for _, row in islice(_rows(sheet), FIRST_ROWS)]):
            continue
        try:
            layout = find_header(head, source)
            places = map_columns(layout.header, source)
        except BadFile as error:
            faults.append(f"in sheet '{name}', {error}")
            continue
        prose = schema_of(source.table) is MEASUREMENTS and not _has_numbers(head[layout.skip :])
        (notes if prose else fitting)[name] = sheet, layout, places
        if len(fitting) > 1:
            break
    if len(fitting := fitting or notes) > 1:
        raise BadFile(f"its sheets {' and '.join(map(repr, fitting))} could each be meant; choose one with `sheet`")
    if not fitting and faults:
        raise BadFile("; ".join(faults[:3]))
    if not fitting:
        return RawTable(iter(()), alike={"sheet": []})
    [(name, (sheet, layout, places))] = fitting.items()
    first = [list(map(_written, row)) for _, row in islice(_rows(sheet), layout.skip, layout.skip + FIRST_ROWS)]
    chunks = text_chunks(_records(sheet, layout, places, source, unsaved), list(places), source)
    alike: dict[str, list[str | None]] = {"sheet": [plain(name)], "header": []}
    return RawTable(chunks, DELIMITER, [], layout.header, places, layout.columns_of(first), alike)


def _sheet_names(book: CalamineWorkbook, wanted: str | None) -> list[str]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    names = [sheet.name for sheet in sheets]
    if found := [wanted] if wanted in names else [name for name in names if plain(name) == plain(wanted)]:
        return found
    raise BadFile(f"it has no sheet '{wanted}'; set `sheet` to one of {', '.join(map(repr, names))}")


def _has_numbers(rows: list[list[str]]) -> bool:
    """Measurements need no named column, so a sheet of notes would fit them too."""
    return any(re.fullmatch(r"\W*\d[\d.,e+-]*\W*", cell) for row in rows for cell in row)


def _rows(sheet: CalamineSheet) -> Iterator[tuple[int, list[Any]]]:
    rows: Iterable[Any] = sheet.iter_rows(preserve_errors=True) if sheet.height else ()
    for line, row in enumerate(rows, 1):
        if any(not isinstance(cell, str) or cell.strip() for cell in row):
            yield line, row


def _records(
    sheet: CalamineSheet, layout: Layout, places: dict[str, int], source: Source, unsaved: Unsaved
) -> Iterator[Record]:
    kinds = schema_of(source.table).columns
    kept = [(place, kinds.get(column)) for column, place in places.items()]
    first = 1 + (sheet.start or (0, 0))[1]
    for line, row in islice(_rows(sheet), layout.skip, None):
        if (texts := list(map(_written, row))) != layout.header:
            values = [
                BadValue("is a formula without a result; open the workbook in a spreadsheet and save it")
                if not texts[place] and line in unsaved.get(first + place, ())
                else _value(row[place], texts[place], kind)
                for place, kind in kept
            ]
            yield Record(line, DELIMITER.join(texts), values)


def _written(cell: Any) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else Fraction(cell)
    if isinstance(cell, bool):
        return str(cell).lower()
    return cell.value if isinstance(cell, CellError) else str(cell)


def _value(cell: Any, text: str, kind: Kind | None) -> str | BadValue:
    if kind == "id" and isinstance(cell, CellError):
        return BadValue(f"is the error {text}")
    if kind == "id" and isinstance(cell, float | int) and abs(cell) >= EXACT_BELOW:
        return BadValue("is a number of more than 15 digits, which a spreadsheet rounds; store such ids as text")
    return text
