"""A night's forecast: the model, each customer's figures, how it validated, and the record with tonight added."""

from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pandas as pd

from nightmill.lib.core.now import day_of
from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.value.accuracy import calibration, interval, leaderboard
from nightmill.lib.value.fitting import fit_value
from nightmill.lib.value.history import History
from nightmill.lib.value.model import ValueModel
from nightmill.lib.value.published import Record
from nightmill.lib.value.purchases import Purchases, open_share
from nightmill.lib.value.tables import customer_value

FEWEST_REPEATS = 10
SHORTEST_HISTORY = 1 / 3
"""Of the horizon."""


@dataclass(frozen=True)
class Forecast:
    model: ValueModel
    customers: pd.DataFrame
    record: Record
    validated_days: float
    leaderboard: pd.DataFrame | None
    calibration: pd.DataFrame | None
    """None, like `leaderboard`, where too few customers had bought before the latest window."""

    @property
    def total(self) -> pd.Series:
        """Tonight's row of the record."""
        return self.record.forecasts.iloc[-1]


def why_too_little(purchases: Purchases, now: datetime, horizon: int) -> str | None:
    """Why any forecast would be a guess."""
    placed = purchases.orders > 0
    if not placed.any():
        return "no known customer has bought"
    if (days := History.of(purchases, day_of(now), purchases.gaps).days) < SHORTEST_HISTORY * horizon:
        return f"{horizon} days ahead take {SHORTEST_HISTORY * horizon:.0f} days of orders, and there are {days:.0f}"
    repeats = (np.add.reduceat(placed, purchases.starts[:-1], dtype=np.int64) - 1).clip(min=0).sum()
    if repeats < FEWEST_REPEATS:
        return f"it takes {FEWEST_REPEATS} repeat purchases, and there are {repeats}"
    return None


def make_forecast(purchases: Purchases, now: datetime, horizon: int, earlier: Record, seed: int) -> Forecast:
    with thread_pool() as threads:
        model, validation = fit_value(History.of(purchases, day_of(now), purchases.gaps), horizon, seed, threads)
        model = replace(model, open_share=open_share(purchases.gaps, day_of(now), horizon))
        customers = customer_value(model, purchases, day_of(now), purchases.gaps, threads.map)
    measure = model.measure
    record, board, bins = earlier.scored(purchases, now), None, None
    errors = record.errors(measure, horizon)
    if validation:
        board = leaderboard(validation, model.weights, measure)
        bins = calibration(validation.window.outcomes[0], validation.blended[0])
        errors = errors or [float(np.log(total)) for total in [board["total"]["blend"]] if total > 0]
    days = validation.days if validation else 0
    # The further a forecast reaches past what could be validated, the less is known of its error.
    doubt = [1 - days / horizon] if days < horizon else []
    bounds = interval(customers[f"expected_{measure}"], customers["expected_orders"], [*errors, *doubt])
    return Forecast(model, customers, record.published(customers, measure, bounds, now, horizon), days, board, bins)
