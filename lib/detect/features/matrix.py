"""Which features a detector has, and their values for some rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray
from pydantic import BaseModel

from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.expressions import evaluate
from nightmill.lib.detect.features.past import Past
from nightmill.lib.detect.features.shape import Shape
from nightmill.lib.detect.features.transactions import NEEDED, OPTIONAL, compare_with_past, feature_names
from nightmill.lib.detect.settings import ALL_COLUMNS, DetectorSettings

NO_ENTITY = ""


class FeatureSpec(BaseModel, frozen=True):
    """How a detector's features are made from a table."""

    settings: DetectorSettings
    numeric: list[str]
    timezone: str
    shape: Shape = Shape()
    categories: list[str] = []
    """The columns of `events` whose value may be new or rare for the customer."""

    def matches(self, other: "FeatureSpec") -> bool:
        """Whether a detector fitted on these features can score those of `other`."""
        same_columns = self.numeric == other.numeric or self.settings.table == "events"
        same_columns &= self.categories == other.categories
        return same_columns and (self.settings, self.timezone) == (other.settings, other.timezone)

    def inputs(self) -> list[str]:
        lines = (*NEEDED, *OPTIONAL, *self.categories, "label") if self.settings.scores_transactions else ("time",)
        return list(dict.fromkeys([*filter(None, [self.settings.entity]), *lines, *self.numeric]))

    def given(self) -> list[str]:
        """The table's own columns, from which the `inputs` are prepared."""
        ids = [column for column in self.inputs() if column not in self.numeric]
        return list(dict.fromkeys([*ids, *self.shape.inputs(self.numeric)]))


@dataclass(frozen=True)
class Features:
    names: tuple[str, ...]
    entities: NDArray[np.object_]
    """Whose baseline scores each row."""
    owners: NDArray[np.object_] | ExtensionArray
    """Whom a harmless label concerns: the entity, or an order line's customer."""
    values: Floats
    """(rows, features)"""
    seconds: Floats
    """Since 1970, or NaN."""
    clock: Floats
    """The seconds on the local clock."""
    observed: Floats | None = None
    """For order lines, the value behind each of the leading features, which say how far it is from the usual one."""

    @property
    def timed(self) -> bool:
        return not np.isnan(self.seconds).any()

    @property
    def has_value(self) -> NDArray[np.bool_]:
        return np.asarray(np.isfinite(self.values).any(axis=1))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> "Features":
        if rows.dtype == bool and rows.all():
            return self
        # A stretch of rows needs no copy.
        is_stretch = rows.dtype != bool and len(rows) > 1 and (np.diff(rows) == 1).all()
        taken = slice(rows[0], rows[-1] + 1) if is_stretch else rows
        own = (array[taken] for array in (self.entities, self.owners, self.values, self.seconds, self.clock))
        return Features(self.names, *own, observed=None if self.observed is None else self.observed[taken])  # type: ignore[arg-type,misc]

    def by_entity(self, chosen: NDArray[np.bool_] | None = None) -> dict[str, NDArray[np.intp]]:
        """Each entity's rows among the `chosen` ones, in time order."""
        order = np.argsort(self.seconds, kind="stable")
        return group_by_entity(self.entities, order if chosen is None else order[chosen[order]])

    def batches(self, chosen: NDArray[np.bool_]) -> Iterator[NDArray[np.intp]]:
        """The places of the `chosen` rows. All are in memory, so they make one batch."""
        yield np.flatnonzero(chosen)


def group_by_entity(entities: NDArray[np.object_], places: NDArray[np.intp]) -> dict[str, NDArray[np.intp]]:
    # A table without entities has one name, broadcast.
    if len(places) and (entities.strides == (0,) or (entities == entities[0]).all()):
        return {entities[0]: places}
    return {name: places[mine] for name, mine in pd.Series(places).groupby(entities[places]).indices.items()}


def build_features(
    rows: pd.DataFrame,
    numeric: Sequence[str],
    settings: DetectorSettings,
    timezone: str,
    categories: Sequence[str] = (),
    past: Past | None = None,
) -> Features:
    """`numeric` names the columns that features may use: one that `rows` lacks is missing.

    Order lines are compared with the earlier ones among `rows`, and with the `past`, to which they are added.
    """
    seconds, clock = times_of(rows, timezone)
    compared = compare_with_past(rows, seconds, clock, categories, past) if settings.scores_transactions else None
    present = rows.reindex(columns=list(numeric))
    columns = {name: present[name].to_numpy(float, na_value=np.nan) for name in numeric}
    plain = dict(columns) if ALL_COLUMNS in settings.features and not compared else {}
    plain |= {formula: evaluate(formula, columns) for formula in settings.features if formula != ALL_COLUMNS}
    entities = entities_of(rows, settings.entity)
    if compared is None:
        return Features(tuple(plain), entities, entities, np.column_stack(list(plain.values())), seconds, clock)
    observed, difference = compared
    values = np.column_stack([difference, *plain.values()]) if plain else difference
    names = (*feature_names(categories), *plain)
    return Features(names, entities, customers_of(rows), values, seconds, clock, observed)


def times_of(rows: pd.DataFrame, timezone: str) -> tuple[Floats, Floats]:
    """Seconds since 1970, in UTC and on the local clock."""
    times = pd.to_datetime(rows["time"] if "time" in rows else pd.Series(pd.NaT, rows.index), utc=True, cache=False)
    seconds = seconds_of(times, "UTC")
    return seconds, seconds if timezone == "UTC" else seconds_of(times, timezone)


def seconds_of(times: pd.Series, zone: str = "UTC") -> Floats:
    """Since 1970, on the zone's clock."""
    local = times.dt.tz_convert(zone).dt.tz_localize(None).to_numpy()
    return np.asarray((local - np.datetime64(0, "s")) / np.timedelta64(1, "s"))


def entities_of(rows: pd.DataFrame, column: str | None) -> NDArray[np.object_]:
    """Equal names share one object, which keeps millions of rows small."""
    if column is None:
        return np.broadcast_to(np.array(NO_ENTITY, object), len(rows))
    codes, names = pd.factorize(rows[column], size_hint=1)
    return np.asarray(np.append(entity_names(pd.Series(names)).to_numpy(object), NO_ENTITY)[codes])


def customers_of(lines: pd.DataFrame) -> ExtensionArray:
    """They stay in Arrow, since a Python object for each would cost more than its features."""
    return pd.array(pc.fill_null(pa.array(entity_names(lines["user_id"])), NO_ENTITY), "str")


def entity_names(column: pd.Series) -> pd.Series:
    """Machines may be numbered, and machine 7 is not called 7.0."""
    names = column.astype("str")
    return names.str.removesuffix(".0") if pd.api.types.is_float_dtype(column) else names
