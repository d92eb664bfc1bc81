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
    owners: NDArray[np.object_]
    """Whom a harmless label concerns: the entity, or an order line's customer."""
    values: Floats
    """(rows, features)"""
    seconds: Floats
    """Since 1970, or NaN."""
    clock: Floats
    """The same on the local clock."""
    shown: Floats | None = None
    """For order lines, (rows, features, 2): the observed and usual value behind each of the leading features."""

    @property
    def timed(self) -> bool:
        return not np.isnan(self.seconds).any()

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> "Features":
        if rows.dtype == bool and rows.all():
            return self
        own = (array[rows] for array in (self.entities, self.owners, self.values, self.seconds, self.clock))
        return Features(self.names, *own, shown=None if self.shown is None else self.shown[rows])  # type: ignore[arg-type,misc]

    def by_entity(self) -> dict[str, NDArray[np.intp]]:
        """Each entity's rows, in time order."""
        order = np.argsort(self.seconds, kind="stable")
        return {name: order[mine] for name, mine in pd.Series(order).groupby(self.entities[order]).indices.items()}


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
    entities = _names(rows, settings.entity)
    owners = _names(rows, "user_id") if settings.scores_transactions else entities
    times = pd.to_datetime(rows["time"] if "time" in rows else pd.Series(pd.NaT, rows.index), utc=True)
    seconds, clock = (
        (times.dt.tz_convert(zone).dt.tz_localize(None) - pd.Timestamp(0)).dt.total_seconds().to_numpy()
        for zone in ("UTC", timezone)
    )
    return Features(tuple(values), entities, owners, np.column_stack(list(values.values())), seconds, clock, shown)


def _names(rows: pd.DataFrame, column: str | None) -> NDArray[np.object_]:
    """Equal names share one object, which keeps millions of rows small."""
    if column is None:
        return np.full(len(rows), NO_ENTITY, dtype=object)
    codes, names = pd.factorize(entity_names(rows[column]).fillna(NO_ENTITY))
    return np.asarray(names.to_numpy(object)[codes])


def entity_names(column: pd.Series) -> pd.Series:
    """Machines may be numbered, and machine 7 is not called 7.0."""
    names = column.astype("str")
    return names.str.removesuffix(".0") if pd.api.types.is_float_dtype(column) else names
