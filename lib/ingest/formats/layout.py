"""Finding the delimiter and the header line among the first lines of a text file, or the header in a sheet."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from nightmill.lib.core.masking import masked
from nightmill.lib.ingest.formats.column_names import NO_NAME, known_names
from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import BadFile, plain

FIRST_ROWS = 40
DELIMITER = ","
"""For JSON and workbooks. It marks their values as text, and joins the cells of a rejected row."""
DELIMITERS = ("\t", "::", ";", ",", "|")
STAND_IN = "\x1f"
"""Takes the place of a delimiter such as `::`, since the parsers split at one byte. Such files do not quote."""


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header: Sequence[str]
    skip: int
    """The number of lines above the first row."""

    def columns_of(self, rows: Iterable[Sequence[str]]) -> list[tuple[str, ...]]:
        """The trimmed values of each column, without blank rows, repeated headers and rows that are too short."""
        width = _width(self.header)
        whole = (row for row in rows if len(row) >= width and row != self.header and "".join(row).strip())
        return list(zip(*(map(str.strip, row[:width]) for row in whole), strict=True))


def _width(row: Sequence[str]) -> int:
    """Without the blank cells at its end."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def quotes(delimiter: str) -> bool:
    return len(delimiter.encode()) == 1


def split(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if quotes(delimiter):
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return (line.rstrip("\n").split(delimiter) for line in lines)


def find_layout(lines: Sequence[str], source: Source) -> Layout:
    # The first stands for all that do not occur, as in a file of one column.
    occurring = [DELIMITERS[0], *filter("".join(lines).__contains__, DELIMITERS[1:])]
    delimiters = [source.delimiter] if source.delimiter else occurring
    # Each line is split alone, so that a stray quote in a title cannot swallow the header.
    splits = {delimiter: [next(split([line], delimiter)) for line in lines] for delimiter in delimiters}
    return _choose(splits, source)


def find_header(rows: list[list[str]], source: Source) -> Layout:
    """For rows that come in cells, all of one length."""
    if source.header and len(source.header) != len(rows[0]):
        raise BadFile(f"it has {len(rows[0])} columns, and `header` names {len(source.header)}")
    return _choose({DELIMITER: rows}, source)


def _choose(splits: dict[str, list[list[str]]], source: Source) -> Layout:
    if source.header:
        return _given_header(splits, source.header)
    known = known_names(source)
    _, layout = max((_likely_header(rows, mark, known) for mark, rows in splits.items()), key=lambda fit: fit[0])
    names = [name.strip() for name in layout.header if name.strip()]
    numbers = [name for name in names if re.fullmatch(r"[-+]?[\d.,:/ TZ+-]*\d[\d.,Z]*(e[-+]?\d+)?", name)]
    counted = numbers == [str(place) for place in range(len(numbers))]
    like_a_row = (2 * len(numbers) >= len(names) and not counted) or any(map(NO_NAME.fullmatch, names))
    if like_a_row and not known.intersection(map(plain, names)):
        line = masked(layout.delimiter.join(layout.header).strip()[:80])
        raise BadFile(
            f"it seems to have no header line (line {layout.skip} is like {line!r}); name its columns with `header`"
        )
    return layout


def _given_header(splits: dict[str, list[list[str]]], header: Sequence[str]) -> Layout:
    delimiter = max(splits, key=lambda mark: sum(len(row) == len(header) for row in splits[mark]))
    named = list(map(plain, splits[delimiter][0])) == list(map(plain, header))
    return Layout(delimiter, header, int(named))


def _likely_header(rows: list[list[str]], delimiter: str, known: set[str]) -> tuple[tuple[int, int], Layout]:
    """The line with the most known names, or else the first that is as wide as the rows, and how well it fits."""
    widths = list(map(_width, rows))
    usual = Counter(sorted(filter(None, widths), reverse=True) or [0]).most_common(1)[0][0]
    # Most rows have not even the first word of a known name, which is quicker to see.
    hint = re.compile("|".join(re.escape(name.partition("_")[0]) for name in sorted(known)))
    names = [len(known.intersection(map(plain, row))) if hint.search("".join(row).casefold()) else 0 for row in rows]
    best = max(range(len(rows)), key=lambda line: (names[line], min(widths[line], usual)))
    alike = sum(len(row) == len(rows[best]) > 1 for row in rows[best:])
    return (names[best], alike), Layout(delimiter, rows[best], best + 1)
