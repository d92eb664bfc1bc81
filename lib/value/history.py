"""What was known of each customer on a given day, and what they went on to do."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill.lib.core.jit import compiled
from nightmill.lib.value.purchases import YEAR, Floats, Ints, Purchases, without_gaps

# A period is as long as the horizon: `last` is the one that just ended, and `next` the coming one. Times are in days.
CUSTOMER = np.dtype(
    [
        (name, float)
        for name in (
            *("purchases", "orders", "spend", "lines", "log_units", "log_prices", "returned"),
            *("tenure", "recency", "squared_intervals", "lately_purchases", "year_ago_purchases"),
            *("last_purchases", "last_orders", "last_spend"),
            *("next_purchases", "next_orders", "next_spend"),
        )
    ]
)


@dataclass(frozen=True)
class History:
    """Purchases up to `now`, by a clock that leaves out the shop's gaps."""

    purchases: Purchases
    now: float

    @classmethod
    def of(cls, purchases: Purchases, now: float, gaps: Floats) -> Self:
        return cls(replace(purchases, day=without_gaps(purchases.day, gaps)), without_gaps(np.array([now]), gaps)[0])

    @property
    def days(self) -> float:
        return self.now - float(self.purchases.day.min(where=self.purchases.orders > 0, initial=self.now))

    def customers(self, horizon: float, days_ago: float = 0, among: Ints | None = None) -> pd.DataFrame:
        """A `CUSTOMER` row for each who had bought by then, indexed by their place in `purchases.users`."""
        own = self.purchases
        among = np.arange(len(own.users)) if among is None else among
        rows = np.zeros(len(among), CUSTOMER)
        _add_up(
            rows,
            among,
            own.starts,
            own.day,
            own.orders,
            own.spend,
            own.lines,
            own.log_units,
            own.log_prices,
            self.now - days_ago,
            horizon,
        )
        for column in ("spend", "last_spend", "next_spend"):  # A return may be of something bought before the period.
            rows[column] = rows[column].clip(min=0)
        known = rows["purchases"] > 0
        return pd.DataFrame(rows[known], among[known])


@compiled()
def _add_up(
    rows: NDArray[np.void],
    among: Ints,
    starts: Ints,
    days: Floats,
    orders: NDArray[np.float32],
    spend: Floats,
    lines: NDArray[np.float32],
    log_units: NDArray[np.float32],
    log_prices: NDArray[np.float32],
    today: float,
    horizon: float,
) -> None:
    for place, customer in enumerate(among):
        row = rows[place]
        for entry in range(starts[customer], starts[customer + 1]):
            ago, bought = today - days[entry], orders[entry] > 0
            if ago < 0:
                if ago >= -horizon:
                    row.next_purchases += bought
                    row.next_orders += orders[entry]
                    row.next_spend += spend[entry]
                continue
            if bought:
                row.squared_intervals += (row.recency - ago) ** 2 if row.purchases else 0
                row.tenure, row.recency = max(row.tenure, ago), ago
                row.purchases += 1
                row.lately_purchases += ago < horizon / 3
                row.year_ago_purchases += YEAR - horizon <= ago < YEAR
            row.orders += orders[entry]
            row.spend += spend[entry]
            row.lines += lines[entry]
            row.log_units += log_units[entry]
            row.log_prices += log_prices[entry]
            row.returned -= min(spend[entry], 0)
            if ago < horizon:
                row.last_purchases += bought
                row.last_orders += orders[entry]
                row.last_spend += spend[entry]


def rhythm(customers: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """The mean of the days between a customer's purchases, and their variance over its square. NaN if too few."""
    intervals = customers["purchases"] - 1
    mean = ((customers["tenure"] - customers["recency"]) / intervals).where(intervals > 0).clip(lower=1e-3)
    return mean, (customers["squared_intervals"] / intervals / mean**2 - 1).clip(lower=0).where(intervals > 1)
