"""Simulated time. It ends at a fixed moment, so that a seed gives the same rows on any day."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

END = datetime(2025, 7, 1, tzinfo=UTC)
"""Every simulated row is earlier than this midnight."""
HOUR = 3600
DAY = 24 * HOUR


def timestamps(seconds: ArrayLike, days: int) -> pd.DatetimeIndex:
    """UTC times from seconds since the start of a simulation that lasts `days`."""
    since_1970 = np.asarray(seconds).astype(np.int64) + int(END.timestamp()) - days * DAY
    return pd.DatetimeIndex((since_1970 * 1_000_000).astype("datetime64[us]"), tz="UTC")
