"""The forecast of the lifetime models, and the features from which the other models learn to correct it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import logit

from nightmill.lib.value.history import rhythm
from nightmill.lib.value.lifetime import GammaGamma, Lifetime, fit_gamma_gamma, fit_lifetime
from nightmill.lib.value.purchases import Floats

SURE = 0.005
"""How near the baseline's chance comes to 0 and 1."""
NO_MONEY = 1e-9


@dataclass(frozen=True)
class Baseline:
    """Arrays with a row per customer."""

    log_odds: Floats
    orders: Floats
    spend: Floats
    """Like `orders`, what is expected if the customer buys at all."""
    per_purchase: Floats
    features: Floats
    """The first two are the baseline's own chance and number of purchases."""


@dataclass(frozen=True)
class LifetimeModels:
    timing: Lifetime
    money: GammaGamma
    orders_per_purchase: float

    @classmethod
    def fit(cls, customers: pd.DataFrame) -> Self:
        per_purchase = float((customers["orders"] / customers["purchases"]).median())
        return cls(fit_lifetime(customers), fit_gamma_gamma(customers), per_purchase)

    def baseline(self, customers: pd.DataFrame, horizon: float) -> Baseline:
        chance, expected = self.timing.forecast(customers, horizon)
        log_odds, if_bought = logit(chance.clip(SURE, 1 - SURE)), (expected / (chance + 1e-300)).clip(1, horizon + 1)
        per_purchase = self.money.per_purchase(customers)
        orders = (customers["orders"] + 2 * self.orders_per_purchase) / (customers["purchases"] + 2)
        features = np.column_stack(
            [
                log_odds,
                np.log(expected + 0.05),
                *_timing_features(customers, expected, horizon),
                *_basket_features(customers, per_purchase + NO_MONEY),
            ]
        )
        return Baseline(log_odds, if_bought * orders.to_numpy(), if_bought * per_purchase, per_purchase, features)


def _timing_features(customers: pd.DataFrame, expected: Floats, horizon: float) -> list[pd.Series]:
    purchases, tenure, recency = customers["purchases"], customers["tenure"], customers["recency"]
    interval, variation = rhythm(customers)
    rate = (purchases - 0.7) / (tenure + 7)
    return [
        np.log(purchases),
        (purchases == 1).astype(float),
        np.log(rate),
        ((purchases - 1) / (tenure + 7) * horizon / (expected + 0.3)).clip(upper=20),
        np.log1p(customers["lately_purchases"]),
        np.log1p(customers["last_purchases"]),
        np.log1p(customers["year_ago_purchases"]),
        np.sqrt(recency / horizon),
        np.sqrt((tenure - recency) / horizon),
        np.exp(-recency / interval.fillna(horizon / 3)),
        np.log1p((recency / interval).fillna(0).clip(upper=10)),
        np.sqrt(variation.fillna(0.5)),
        np.log1p((recency % interval + horizon) // interval).fillna(0),  # How often they are due, if like clockwork.
    ]


def _basket_features(customers: pd.DataFrame, usual: Floats) -> list[pd.Series]:
    purchases, lines = customers["purchases"], customers["lines"]
    return [
        np.log(pd.Series(usual, customers.index)),
        np.log((customers["spend"] / usual + 1) / (purchases + 1)),
        np.log((customers["last_spend"] / usual + 1) / (customers["last_purchases"] + 1)),
        np.log(customers["orders"] / purchases),
        np.log(lines / purchases),
        customers["log_units"] / lines,
        customers["log_prices"] / lines,
        (customers["returned"] > 0).astype(float),
    ]
