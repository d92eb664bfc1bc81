"""From features in their own units to points between which distance means something."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_numeric_dtype

from nightmill.lib.core.errors import UserError

Points = NDArray[np.float64]
"""(users, dimensions), or (k, dimensions) for centroids."""
Labels = NDArray[np.int64]
MOST_LEVELS = 20
ENOUGH_ROWS = 100_000
TOLERABLE_SKEW = 0.75
FARTHEST = 3.0
"""In standard deviations. A handful of extreme users would otherwise be worth a centroid of their own."""


@dataclass(frozen=True)
class Scaler:
    """Arrays with an entry per dimension. A number is one dimension, and a text column has one per common value."""

    column: NDArray[np.str_]
    level: NDArray[np.str_]
    """The text value that the dimension marks with 1. Empty for a number."""
    fill: Points
    """Stands in for a missing value."""
    softness: Points
    """A value x becomes asinh(x / softness): linear below the softness, logarithmic above. 0 leaves it alone."""
    centre: Points
    spread: Points
    farthest: Points

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.column.tolist()))

    @property
    def dimensions(self) -> list[str]:
        return [f"{column} {level}".strip() for column, level in zip(self.column, self.level, strict=True)]

    def values(self, features: pd.DataFrame) -> Points:
        """(users, dimensions) in the features' own units, with NaN for what is missing."""
        pairs = zip(self.column, self.level, strict=True)
        values = np.empty((len(self.column), len(features)))
        for at, (column, level) in enumerate(pairs):
            values[at] = _numbers(features[column], level)
        return values.T

    def transform(self, features: pd.DataFrame) -> Points:
        return self.scaled(self.values(features))

    def scaled(self, values: Points) -> Points:
        points = np.where(np.isnan(values), self.fill, values)
        for at in np.flatnonzero(self.softness):
            points[:, at] = np.arcsinh(points[:, at] / self.softness[at])
        points -= self.centre
        points /= self.spread
        return np.ascontiguousarray(points.clip(-self.farthest, self.farthest, out=points))


def fit_scaler(features: pd.DataFrame, standardise: bool) -> Scaler:
    dimensions: list[tuple[Any, ...]] = []
    for name, column in features.items():
        for level in [""] if is_numeric_dtype(column) else _levels(column):
            values = _numbers(column, level)
            if (missing := np.isnan(values)).all():
                raise UserError(f"The feature '{name}' is empty for every user; take it out of segment.features.")
            fill = np.median(spread_sample(values[~missing] if missing.any() else values))
            values = np.where(missing, fill, values) if missing.any() else values
            # Two users with different text values are √2 apart, as are two typical users in a standardised number.
            scaled = standardise and not level and np.ptp(values) > 0
            softness = _softness(values) if scaled else 0.0
            shaped = np.arcsinh(values / softness) if softness else values
            spread, farthest = (shaped.std(), FARTHEST) if scaled else (1.0, np.inf)
            dimensions.append((name, level, fill, softness, shaped.mean(), spread, farthest))
    return Scaler(*map(np.array, zip(*dimensions, strict=True)))


def spread_sample(rows: Points) -> Points:
    """Enough rows for an average, evenly spread."""
    return rows[:: 1 + len(rows) // ENOUGH_ROWS]


def _numbers(column: pd.Series, level: str) -> Points:
    values: Points = (column.isin([level]) if level else column).to_numpy(dtype=float, na_value=np.nan)
    return np.where(infinite, np.nan, values) if (infinite := np.isinf(values)).any() else values


def _levels(column: pd.Series) -> list[str]:
    counts = column[column != ""].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if counts.iloc[:MOST_LEVELS].sum() < counts.sum() / 2:
        raise UserError(
            f"The feature '{column.name}' is text with {len(counts):,} different values. "
            "Segments need numbers or a few categories; take it out of segment.features."
        )
    return sorted(counts.index[:MOST_LEVELS]) or [""]


def _softness(values: Points) -> float:
    """The mildest reshaping that tames a long upper tail. It follows the data's unit, so pence and pounds agree."""

    def skew(shaped: Points) -> float:
        standard = (shaped - shaped.mean()) / shaped.std()
        return float((standard * standard * standard).mean())

    if skew(values) <= TOLERABLE_SKEW:
        return 0.0
    steps = np.median(np.abs(values[values != 0])) * np.geomspace(16, 0.25, 25)
    mildest = bisect_left(steps[:-1], True, key=lambda step: skew(np.arcsinh(values / step)) <= TOLERABLE_SKEW)
    return float(steps[mildest])
