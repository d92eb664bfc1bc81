"""Sorting within users or rows. Each short run stays in the cache, which a sort of the whole log does not."""

import numpy as np

from nightmill.lib.core.jit import compiled
from nightmill.lib.recommend.arrays import Floats, Ints


@compiled()
def order_by(owners: Ints, count: int, values: Ints | Floats) -> Ints:
    """`np.lexsort((values, owners))`, for owners from 0 to below `count` and values that are not NaN."""
    ends = np.zeros(count + 1, np.int64)
    for owner in owners:
        ends[owner + 1] += 1
    ends = np.cumsum(ends)
    order, grouped = np.empty(len(owners), np.int64), np.empty_like(values)
    for row, owner in enumerate(owners):
        order[ends[owner]], grouped[ends[owner]] = row, values[row]
        ends[owner] += 1
    start = 0
    for end in ends[:count]:
        order[start:end] = order[start:end][np.argsort(grouped[start:end], kind="mergesort")]
        start = end
    return order


@compiled()
def among_largest(starts: Ints, values: Floats, k: int) -> Ints:
    """The positions of each run's k largest positive values. Of equal ones, the first are kept."""
    kept, count = np.empty(np.minimum(np.diff(starts), k).sum(), np.int64), 0
    for run in range(len(starts) - 1):
        own = values[starts[run] : starts[run + 1]]
        positive = own[own > 0]
        bar = np.partition(positive, len(positive) - k)[len(positive) - k] if len(positive) > k else 0
        ties = k - (positive > bar).sum() if bar > 0 else 0
        for place, value in enumerate(own):
            if value > bar or (value == bar and ties > 0):
                kept[count] = starts[run] + place
                count, ties = count + 1, ties - (value == bar)
    return kept[:count]
