"""Regular buyers who are overdue by their own rhythm."""

import numpy as np
import pandas as pd
from scipy.special import betainc

from nightmill.lib.value.history import rhythm

FEWEST_PURCHASES = 4
SHORTEST_HABIT = 14
SHORTEST_SILENCE = 7
UNUSUAL = 0.05
"""A customer is overdue once a pause this long would come less than once in twenty times."""
LOST_DAYS, LOST_INTERVALS = 120, 5
"""A customer who has been silent for longer than both has left and is no longer at risk."""


def is_at_risk(customers: pd.DataFrame) -> pd.Series:
    """Intervals are taken to be Gamma, as even as the customer's have been, with a mean that is known only roughly."""
    (interval, variation), silence = rhythm(customers), customers["recency"]
    count, span = customers["purchases"] - 1, customers["tenure"] - silence
    regular = (customers["purchases"] >= FEWEST_PURCHASES) & (span >= SHORTEST_HABIT)
    # One more interval is imagined, of the variation that purchases at random have.
    shape = (count / ((count - 1) * variation + 1))[regular]
    chance = betainc(count[regular] * shape, shape, (span / (span + silence))[regular]).reindex(customers.index)
    return (chance < UNUSUAL) & silence.between(SHORTEST_SILENCE, np.maximum(LOST_DAYS, LOST_INTERVALS * interval))


def usual_spend(customers: pd.DataFrame, horizon: int) -> pd.Series:
    """What a customer spent in a horizon while they were buying. A short spree is not stretched to fill one."""
    active = customers["tenure"] - customers["recency"] + rhythm(customers)[0]
    return customers["spend"] * horizon / active.clip(lower=horizon)


def reasons(intervals: pd.Series, silences: pd.Series) -> pd.Series:
    """Such as `bought every 12 days, none for 70`."""
    every = intervals.round().clip(lower=1).astype(int).astype("str")
    return (
        "bought every "
        + (every + " days").replace("1 days", "day")
        + ", none for "
        + silences.astype(int).astype("str")
    )
