"""An input is one table of a user's data: a series of files, a sheet, a database's table, or lines nested in orders."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nightmill.lib.core.ids import WHOLE_NUMBER
from nightmill.lib.ingest.formats.column_names import ORDER, hinted_table, words
from nightmill.lib.ingest.infer.file_groups import FileGroup
from nightmill.lib.ingest.infer.roles import name_columns
from nightmill.lib.ingest.infer.sample import Values, as_text, cell_text, pool, whole_column
from nightmill.lib.ingest.tables import BadFile

MOST_KEYS = 5_000_000
"""How many rows are searched for another input's ids."""
PARENT_ROW = "_parent"
"""A column of nested lines, with the number of the row that each stands in."""
FILLER = r"\d+|exports?|dataset|data|table|tbl|dim|fact"


@dataclass(eq=False)
class Input:
    name: str
    """In words, such as `order details`."""
    files: list[Path]
    columns: dict[str, Values]
    first: dict[str, Values]
    """The columns of one file alone. Several may repeat each other's rows."""
    whole: Callable[[str], Iterator[pa.ChunkedArray]] = lambda name: iter(())
    """All values of a column, in chunks."""
    settings: dict[str, str] = field(default_factory=dict)
    """`sheet`, or `url` and `query`."""
    delimiter: str | None = None
    header: tuple[str, ...] | None = None
    within: "tuple[Input, str] | None" = None
    """For nested lines, the input and the column that hold them."""
    paths: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        """What a query calls it."""
        return re.sub(r"[^a-z0-9]+", "_", self.name).strip("_0123456789") or "data"

    @cached_property
    def hint(self) -> str | None:
        """The table that its name suggests. `order_items` is no catalogue."""
        if re.search(rf"\b({ORDER}|sale|line)s?\b", self.name):
            return None
        return hinted_table(Path(self.name) if self.settings or self.within else self.files[0])

    @property
    def is_one_file(self) -> bool:
        """An archive may hold several."""
        return len(self.files) == 1 and self.files[0].suffix.lower() != ".zip"

    def uniqueness(self, column: str) -> float:
        return self.first[column].distinct / len(self.first[column].cells)

    def one_per_row(self, column: str) -> bool:
        return self.uniqueness(column) >= 0.9

    def find(self, column: str, ids: Collection[str], enough: float = 1) -> set[str]:
        """Those of `ids` that the column has, beyond the sample too. The search ends at a share that is `enough`."""
        missing, rows = set(ids) - self.columns[column].ids, 0
        with suppress(BadFile, pa.ArrowException):
            for chunk in self.whole(column) if missing else ():
                texts = pc.replace_substring_regex(
                    pc.utf8_trim_whitespace(chunk.cast(pa.string())), WHOLE_NUMBER, r"\1"
                )
                missing -= as_text(texts.filter(pc.is_in(texts, pa.array(missing, pa.string())))).ids
                if len(missing) <= (1 - enough) * len(ids) or (rows := rows + len(chunk)) > MOST_KEYS:
                    break
        return set(ids) - missing


def input_name(text: str) -> str:
    """`Order_Details_2024` is `order details`."""
    return " ".join(word for word in words(text).split() if not re.fullmatch(FILLER, word))


def file_input(group: FileGroup) -> Input:
    sample, columns = group.samples[0], pool(group.samples)
    header = None if sample.headed else name_columns(columns, hinted_table(sample.file))
    own = dict(zip(header or columns, columns, strict=True))
    return Input(
        input_name(sample.sheet or sample.file.name.split(".")[0]) or input_name(sample.file.parent.name),
        [export.path for export in group.exports],
        {name: columns[own[name]] for name in own},
        {name: sample.columns[own[name]] for name in own},
        lambda name: chain.from_iterable(whole_column(export, sample, own[name]) for export in group.exports),
        {"sheet": sample.sheet} if sample.sheet else {},
        sample.delimiter,
        header,
    )


def nested_inputs(parent: Input) -> Iterator[Input]:
    """One for each column that holds arrays of objects."""
    for column, values in parent.columns.items():
        if not values.share(r"^\[\s*\{"):
            continue
        rows = [_flat(line) | {PARENT_ROW: row} for row, cell in enumerate(values.cells) for line in _objects(cell)]
        names = dict.fromkeys(chain.from_iterable(rows))
        if columns := {name: Values([cell_text(row.get(name)) for row in rows]) for name in names}:
            yield Input(input_name(column), parent.files, columns, columns, within=(parent, column))


def _objects(cell: str) -> list[dict[str, Any]]:
    try:
        return [part for part in json.loads(cell) if isinstance(part, dict)]
    except (ValueError, TypeError):
        return []


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
