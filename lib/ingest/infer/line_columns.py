"""The columns that order lines can reach, and what their sampled values show."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from nightmill.lib.ingest.formats.column_names import name_rank, words
from nightmill.lib.ingest.infer.links import Column
from nightmill.lib.ingest.infer.query_text import Formula
from nightmill.lib.ingest.infer.sample import Values

SECOND_CHOICE = r"\b(list|original|regular|base|retail|incl)\b"


@dataclass(frozen=True)
class Lines:
    own: Sequence[Column]
    header: Sequence[Column]
    catalogue: Sequence[Column]
    order: Column | None
    item_ids: Values
    order_ids: Values | None
    """Like `item_ids`, in line with the values of `own`."""


@dataclass
class Money:
    values: dict[str, Formula] = field(default_factory=dict)
    """For `quantity`, `price` and `amount`."""
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def numeric_columns(role: str, columns: Sequence[Column]) -> list[Column]:
    found = [column for column in columns if name_rank(role, column.name) < math.inf and column.values.numeric]
    return sorted(found, key=lambda one: (bool(re.search(SECOND_CHOICE, words(one.name))), name_rank(role, one.name)))


def rows_by(ids: Values | None) -> list[list[int]]:
    rows = defaultdict(list)
    for row, cell in enumerate(ids.cells if ids else ()):
        rows[cell].append(row)
    return [group for cell, group in rows.items() if cell and len(group) > 1]


def belongs_to_order(values: Values, order: Values | None) -> bool:
    """Whether the lines of an order repeat one value or have it only once, while other orders have others."""
    groups = [group for group in rows_by(order) if any(np.nan_to_num(values.numbers[group]))]
    same = [len({values.cells[row] for row in group} - {""}) == 1 for group in groups]
    return len(same) >= 2 and sum(same) >= 0.95 * len(same) and len({values.cells[group[0]] for group in groups}) > 1


def close(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray(np.isclose(np.abs(one), np.abs(other), rtol=0.002, atol=0.011))
