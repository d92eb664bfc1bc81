"""Reading one sheet of an xlsx, xls or ods workbook. A row's line is its number in the sheet."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Any
from zipfile import ZipFile

from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from nightmill.lib.ingest.formats.column_names import map_columns
from nightmill.lib.ingest.formats.layout import DELIMITER, FIRST_ROWS, Layout, find_header
from nightmill.lib.ingest.formats.raw_table import BadValue, Fraction, RawTable, Record, text_chunks
from nightmill.lib.ingest.formats.sheets import only_sheet, sheets_called
from nightmill.lib.ingest.formats.workbook_scan import Unsaved, scan_workbook
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import MEASUREMENTS, BadFile, Kind, plain, schema_of

EXACT_BELOW = 1e15
"""Spreadsheets keep 15 digits of a number."""

Candidates = dict[str, tuple[CalamineSheet, Layout, dict[str, int]]]


def open_workbook(stream: IO[bytes], archive: ZipFile | None) -> tuple[CalamineWorkbook, Unsaved]:
    """`archive` is `stream`, opened as the zip archive that any workbook but an xls is."""
    unsaved = scan_workbook(stream, archive)
    stream.seek(0)
    try:
        return CalamineWorkbook.from_filelike(stream), unsaved
    except BaseException as error:
        # A damaged xls can make Calamine panic. That is no `Exception`, and its class cannot be imported.
        if type(error).__name__ == "PanicException":
            raise BadFile("it is truncated or damaged") from None
        raise


def read_workbook(book: CalamineWorkbook, unsaved: Unsaved, source: Source) -> RawTable:
    fitting: Candidates = {}
    notes: Candidates = {}
    faults = []
    for name in worksheets(book, source.sheet):
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if not (head := [list(map(_written, row)) for _, row in islice(_rows(sheet), FIRST_ROWS)]):
            continue
        try:
            layout = find_header(head, source)
            places = map_columns(layout.header, source)
        except BadFile as error:
            faults.append((name, error))
            continue
        prose = schema_of(source.table) is MEASUREMENTS and not _has_numbers(head[layout.skip :])
        (notes if prose else fitting)[name] = sheet, layout, places
        if len(fitting) > 1:
            break
    if (chosen := only_sheet(list(fitting or notes), faults, "sheet")) is None:
        return RawTable(iter(()), alike={"sheet": []})
    sheet, layout, places = (fitting or notes)[chosen]
    first = [list(map(_written, row)) for _, row in islice(_rows(sheet), layout.skip, layout.skip + FIRST_ROWS)]
    chunks = text_chunks(_records(sheet, layout, places, source, unsaved), list(places), source)
    alike: dict[str, list[str | None]] = {"sheet": [plain(chosen)], "header": []}
    return RawTable(chunks, DELIMITER, [], layout.header, places, layout.columns_of(first), alike)


def worksheets(book: CalamineWorkbook, wanted: str | None = None) -> list[str]:
    """The visible ones, or those that `wanted` names."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    return sheets_called(wanted, [sheet.name for sheet in sheets], "sheet")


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
