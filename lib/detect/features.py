"""From a table's columns to the matrix that a detector sees."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill.lib.detect.expressions import evaluate
from nightmill.lib.detect.scaling import Floats
from nightmill.lib.detect.settings import ALL_COLUMNS, DetectorSettings
from nightmill.lib.detect.transactions import compare_with_past

NO_ENTITY = ""


@dataclass(frozen=True)
class Features:
    names: tuple[str, ...]
    entities: NDArray[np.object_]
    """Whose baseline judges each row."""
    values: Floats
    """(rows, features)"""
    shown: Floats | None = None
    """For order lines, (rows, features, 2): the observed and usual value behind each of the leading features."""

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> "Features":
        shown = None if self.shown is None else self.shown[rows]
        return Features(self.names, self.entities[rows], self.values[rows], shown)

    def __add__(self, other: "Features") -> "Features":
        """The rows of both, for judging: they cannot be explained."""
        return Features(self.names, np.append(self.entities, other.entities), np.vstack([self.values, other.values]))

    def by_entity(self) -> dict[str, NDArray[np.intp]]:
        return dict(pd.Series(self.entities).groupby(self.entities).indices)


def build_features(rows: pd.DataFrame, numeric: Sequence[str], settings: DetectorSettings, timezone: str) -> Features:
    """`numeric` names the columns that features may use. One that `rows` lacks counts as missing."""
    present = rows.reindex(columns=list(numeric))
    columns = {name: present[name].to_numpy(float, na_value=np.nan) for name in numeric}
    values: dict[str, Floats] = {}
    shown = None
    if settings.scores_transactions:
        compared = compare_with_past(rows, timezone)
        values = {name: one.difference for name, one in compared.items()}
        shown = np.stack([np.column_stack([one.observed, one.usual]) for one in compared.values()], axis=1)
    elif ALL_COLUMNS in settings.features:
        values = dict(columns)
    values |= {formula: evaluate(formula, columns) for formula in settings.features if formula != ALL_COLUMNS}
    entities = np.full(len(rows), NO_ENTITY, dtype=object)
    if settings.entity:
        entities = entity_names(rows[settings.entity]).fillna(NO_ENTITY).to_numpy(object)
    return Features(tuple(values), entities, np.column_stack(list(values.values())), shown)


def entity_names(column: pd.Series) -> pd.Series:
    """Machines may be numbered, and machine 7 is not called 7.0."""
    names = column.astype("str")
    return names.str.removesuffix(".0") if pd.api.types.is_float_dtype(column) else names
