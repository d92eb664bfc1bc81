"""Running sums by owner, in one pass over lines in time order. Owners are numbered from 0."""

import numpy as np
from numpy.typing import NDArray

from nightmill.lib.core.jit import compiled
from nightmill.lib.detect.scaling import Floats

Codes = NDArray[np.int32]
PRIOR_LINES = 2.0
"""The shop's past counts as this many lines of a customer's or an item's own, which gives newcomers a past."""


@compiled()
def usual(values: Floats, owner: Codes, owners: int, seconds: Floats) -> Floats:
    """The mean of the owner's strictly earlier values, drawn toward the shop's. NaN before the shop's first."""
    found, sums, counts = np.empty(len(values)), np.zeros(owners), np.zeros(owners)
    shop_sum, shop_count, added = 0.0, 0, 0
    for line in range(len(values)):
        while seconds[added] < seconds[line]:
            if np.isfinite(values[added]):
                sums[owner[added]] += values[added]
                counts[owner[added]] += 1
                shop_sum += values[added]
                shop_count += 1
            added += 1
        shop = shop_sum / shop_count if shop_count else np.nan
        found[line] = (sums[owner[line]] + PRIOR_LINES * shop) / (counts[owner[line]] + PRIOR_LINES)
    return found


@compiled()
def sums_within(values: Floats, owner: Codes, owners: int, seconds: Floats, span: float) -> Floats:
    """The sum of the owner's values in the `span` seconds up to each line, those of its own moment included."""
    found, sums, added, dropped = np.empty(len(values)), np.zeros(owners), 0, 0
    for line in range(len(values)):
        while added < len(values) and seconds[added] <= seconds[line]:
            sums[owner[added]] += values[added]
            added += 1
        while seconds[dropped] <= seconds[line] - span:
            sums[owner[dropped]] -= values[dropped]
            dropped += 1
        found[line] = sums[owner[line]]
    return found
