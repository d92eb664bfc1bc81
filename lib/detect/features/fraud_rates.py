"""The fraud that was known of a line's customer, item and other columns when the line was scored."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill.lib.core.jit import compiled
from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.matrix import FeatureSpec
from nightmill.lib.detect.features.transactions import MISSING, OPTIONAL, Codes, codes_of

DAY = 86_400.0
FRAUDS = "frauds"
FIGURES = (FRAUDS, "rate of the month", "rate of the week", "days since first", "days since last", "lines since last")
"""Over the 30 days up to the newest known label. The last three are missing without a fraud in them."""


def label_context(
    lines: pd.DataFrame, spec: FeatureSpec, seconds: Floats, wanted: NDArray[np.intp], known_until: Floats | float
) -> pd.DataFrame:
    """What a classifier sees of the `wanted` rows beside their features, indexed by them. Measurements have nothing.

    A line has its further numbers, and `FIGURES` from the labels of earlier lines up to the second `known_until`.
    """
    if not spec.settings.scores_transactions:
        return pd.DataFrame(index=wanted)
    order = np.argsort(seconds, kind="stable")[: np.isfinite(seconds).sum()]
    frauds, now = lines["label"].to_numpy(np.float32, na_value=np.nan) == 1, seconds[wanted]
    known_until = np.minimum(known_until, np.nextafter(now, -np.inf))
    found = {"age of the labels": ((now - known_until) / DAY).astype(np.float32)}
    for column in dict.fromkeys(["user_id", "item_id", *spec.categories]):
        figures = _figures(codes_of(lines, column), order, np.array(seconds), np.array(frauds), wanted, known_until)
        name = "customer" if column == "user_id" else column.removesuffix("_id")
        found |= {f"{figure} of this {name}": values for figure, values in zip(FIGURES, figures, strict=True)}
    for column in (name for name in spec.numeric if name not in OPTIONAL):
        found[f"{column} as given"] = lines[column].to_numpy(np.float32, na_value=np.nan)[wanted]
    return pd.DataFrame(found, wanted, copy=False)


@compiled()
def _figures(
    owner: Codes,
    order: NDArray[np.intp],
    seconds: Floats,
    frauds: NDArray[np.bool_],
    wanted: NDArray[np.intp],
    known_until: Floats,
) -> NDArray[np.float32]:
    # A counting sort puts each owner's lines side by side, in time order.
    starts = np.zeros((owner.max() if len(owner) else 0) + 2, np.int64)
    for line in order:
        starts[owner[line] + 1] += 1
    starts = starts.cumsum()
    free, times, before = starts.copy(), np.empty(len(order)), np.zeros(len(order) + 1, np.int32)
    for line in order:
        times[free[owner[line]]], before[free[owner[line]] + 1] = seconds[line], frauds[line]
        free[owner[line]] += 1
    for place in range(len(order)):
        before[place + 1] += before[place]
    places = np.flatnonzero(before[1:] > before[:-1])
    found = np.full((len(FIGURES), len(wanted)), np.nan, np.float32)
    for row, line in enumerate(wanted):
        if owner[line] == MISSING:
            continue
        start, until = starts[owner[line]], known_until[row]
        own = times[start : starts[owner[line] + 1]]
        end = start + np.searchsorted(own, until, "right")
        month, week = start + np.searchsorted(own, until - 30 * DAY), start + np.searchsorted(own, until - 7 * DAY)
        found[0, row] = before[end] - before[month]
        found[1, row] = found[0, row] / max(end - month, 1)
        found[2, row] = (before[end] - before[week]) / max(end - week, 1)
        if found[0, row] > 0:
            first, last = places[before[month]], places[before[end] - 1]
            found[3, row], found[4, row] = (seconds[line] - times[first]) / DAY, (seconds[line] - times[last]) / DAY
            found[5, row] = end - 1 - last
    return found
