"""The table `customer_value`."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pandas as pd

from nightmill.lib.value.at_risk import is_at_risk, reasons, usual_spend
from nightmill.lib.value.history import History, rhythm
from nightmill.lib.value.model import ValueModel
from nightmill.lib.value.purchases import Floats, Ints, Purchases

BLOCK = 32_000
COLUMNS = {
    "user_id": "str",
    "buy_probability": "float64",
    "expected_orders": "float64",
    "expected_spend": "float64",
    "at_risk": "bool",
    "spend_at_stake": "float64",
    "reason": "str",
}


def customer_value(
    model: ValueModel, purchases: Purchases, now: float, gaps: Floats, each: Callable[..., Iterable[pd.DataFrame]] = map
) -> pd.DataFrame:
    """A row for each customer who has bought, by id. `each` may be a thread pool's `map`."""
    history, everyone = History.of(purchases, now, gaps), np.arange(len(purchases.users))
    blocks = each(partial(_block, model, history, History(purchases, now)), np.split(everyone, everyone[BLOCK::BLOCK]))
    return pd.concat(blocks, ignore_index=True).astype(COLUMNS)


def no_customers() -> pd.DataFrame:
    return pd.DataFrame(columns=list(COLUMNS)).astype(COLUMNS)


def _block(model: ValueModel, history: History, by_calendar: History, among: Ints) -> pd.DataFrame:
    customers = history.customers(model.horizon, among=among)
    rows = model.forecast(customers).assign(at_risk=is_at_risk(customers))
    overdue = customers[rows["at_risk"]]
    silences = by_calendar.customers(model.horizon, among=overdue.index.to_numpy())["recency"]
    rows["spend_at_stake"] = usual_spend(overdue, model.horizon) if model.has_prices else np.nan
    rows["reason"] = reasons(rhythm(overdue)[0], silences)
    return rows.assign(user_id=history.purchases.users[rows.index])[list(COLUMNS)]
