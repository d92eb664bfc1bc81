"""The fraud that was known of a line's customer, item and other columns when the line was scored."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill.lib.core.jit import compiled
from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.matrix import FeatureSpec
from nightmill.lib.detect.features.past import MISSING, Codes, Past, keys_of
from nightmill.lib.detect.features.transactions import OPTIONAL

DAY = 86_400.0
FRAUDS = "frauds"
FIGURES = (
    *(FRAUDS, "rate of the month", "rate of the week", "frauds in a row"),
    *("days since the first", "days since the last", "lines since the last", "days since an honest line"),
)
"""Over the 30 days up to the end of the settled labels, and any frauds since. The second four need a fraud in them."""


class LabelPeriod(NamedTuple):
    settled: float
    """The second after which a row that is not labelled real may yet be."""
    newest: float
    """That, or the second of a later row that is labelled real."""


def context_columns(spec: FeatureSpec) -> list[str]:
    """Those that `label_context` reads."""
    return ["label", "user_id", "item_id", *spec.categories, *(name for name in spec.numeric if name not in OPTIONAL)]


def label_context(
    lines: pd.DataFrame, spec: FeatureSpec, seconds: Floats, wanted: NDArray[np.intp], ages: Floats, period: LabelPeriod
) -> pd.DataFrame:
    """What a classifier sees of the `wanted` rows beside their features, indexed by them. Measurements have nothing.

    A line has its further numbers, and `FIGURES` from the labels of earlier lines. The first lines, one for each of
    `ages`, see only the labels of lines that are so many seconds older. The others see the whole `period`.
    """
    if not spec.settings.scores_transactions:
        return pd.DataFrame(index=wanted)
    frauds, now = lines["label"].to_numpy(np.float32, na_value=np.nan) == 1, seconds[wanted]
    order = np.flatnonzero(seconds <= np.where(frauds, period.newest, period.settled))
    order = order[np.argsort(seconds[order], kind="stable")]
    settled, newest = (np.append(now[: len(ages)] - ages, np.full(len(now) - len(ages), end)) for end in period)
    newest = np.minimum(newest, np.nextafter(now, -np.inf))
    found = {"age of the labels": ((now - settled) / DAY).astype(np.float32)}
    for column in dict.fromkeys(["user_id", "item_id", *spec.categories]):
        owner = Past({}).codes(column, keys_of(lines, column))
        figures = _figures(owner, order, np.array(seconds), frauds, wanted, settled, newest)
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
    settled: Floats,
    newest: Floats,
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
        start, until = starts[owner[line]], min(settled[row], newest[row])
        own = times[start : starts[owner[line] + 1]]
        end = start + np.searchsorted(own, newest[row], "right")
        month, week = start + np.searchsorted(own, until - 30 * DAY), start + np.searchsorted(own, until - 7 * DAY)
        found[0, row] = before[end] - before[month]
        found[1, row] = found[0, row] / max(end - month, 1)
        found[2, row] = (before[end] - before[week]) / max(end - week, 1)
        run = end
        while run > month and before[run] > before[run - 1]:
            run -= 1
        found[3, row] = end - run
        if found[0, row] > 0:
            first, last = places[before[month]], places[before[end] - 1]
            found[4, row], found[5, row] = (seconds[line] - times[first]) / DAY, (seconds[line] - times[last]) / DAY
            found[6, row] = end - 1 - last
        if start < run < end:
            found[7, row] = (seconds[line] - times[run - 1]) / DAY
    return found
