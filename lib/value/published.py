"""The record of published forecasts, each scored once its horizon has passed. Every release carries it forward."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

import numpy as np
import pandas as pd

from nightmill.lib.core.now import day_of
from nightmill.lib.value.accuracy import scores
from nightmill.lib.value.history import History
from nightmill.lib.value.purchases import Purchases

MOMENT = "datetime64[us, UTC]"
FORECASTS = {
    **dict.fromkeys(["start", "end"], MOMENT),
    "measure": "str",
    "customers": "int64",
    **dict.fromkeys(["expected", "low", "high", "real", "expected_buyers", "buyers", "roc_auc", "log_loss"], "float64"),
}
SAMPLES = {"start": MOMENT, "user_id": "str", "buy_probability": "float64"}
SAMPLE_SIZE = 10_000
SAMPLES_PER_HORIZON = 12


@dataclass(frozen=True)
class Record:
    forecasts: pd.DataFrame
    """The shop's totals, the latest last. `real` and what follows from it are empty until `end`."""
    samples: pd.DataFrame
    """Some customers' published chances, until they are scored."""

    @classmethod
    def empty(cls) -> Self:
        return cls(*(pd.DataFrame(columns=list(kinds)).astype(kinds) for kinds in (FORECASTS, SAMPLES)))

    def scored(self, purchases: Purchases, now: datetime) -> Self:
        """Forecasts from `now` or later are replaced tonight."""
        forecasts = self.forecasts[self.forecasts["start"] < now].copy()
        # Rows come late, so the latest of the scored forecasts are scored again.
        due = (forecasts["end"] <= now) & (forecasts["real"].isna() | (forecasts["end"] > now - timedelta(days=3)))
        for row in forecasts[due].itertuples():
            customers = History(purchases, day_of(row.start)).customers((row.end - row.start).days)
            bought = (customers["next_purchases"] > 0).set_axis(purchases.users[customers.index])
            figures = {"real": customers[f"next_{row.measure}"].sum(), "buyers": bought.sum()}
            if len(sample := self.samples[self.samples["start"] == row.start]):
                outcome = bought.reindex(sample["user_id"], fill_value=False)
                figures |= scores(outcome.to_numpy(float), sample["buy_probability"].to_numpy())
            forecasts.loc[row.Index, list(figures)] = list(figures.values())
        return type(self)(
            forecasts, self.samples[self.samples["start"].isin(forecasts["start"][forecasts["real"].isna()])]
        )

    def errors(self, measure: str, horizon: int) -> list[float]:
        """The logarithms of real totals over their forecasts, for the latest periods that do not overlap."""
        rows, errors, free_until = self.forecasts, [], None
        alike = (rows["measure"] == measure) & ((rows["end"] - rows["start"]).dt.days == horizon)
        for row in rows[alike & (rows["real"] > 0) & (rows["expected"] > 0)][::-1].itertuples():
            if free_until is None or row.end <= free_until:
                errors.append(float(np.log(row.real / row.expected)))
                free_until = row.start
        return errors

    def published(
        self, customers: pd.DataFrame, measure: str, interval: tuple[float, float], now: datetime, horizon: int
    ) -> Self:
        """With tonight's `customer_value` added."""
        row = {"start": now, "end": now + timedelta(days=horizon), "measure": measure, "customers": len(customers)}
        row |= {"expected": customers[f"expected_{measure}"].sum(), "low": interval[0], "high": interval[1]}
        row |= {"expected_buyers": customers["buy_probability"].sum()}
        samples = self.samples
        if not (samples["start"] > now - timedelta(days=horizon / SAMPLES_PER_HORIZON)).any():
            chosen = customers.sample(min(len(customers), SAMPLE_SIZE), random_state=0).assign(start=now)
            samples = pd.concat([samples, chosen[list(SAMPLES)].astype(SAMPLES)], ignore_index=True)
        tonight = pd.DataFrame([row], columns=list(FORECASTS)).astype(FORECASTS)
        return type(self)(pd.concat([self.forecasts, tonight], ignore_index=True), samples)
