"""The fitted forecast: a blend of last period, the lifetime models, a regression and boosted trees."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from nightmill.lib.core.trees import Trees
from nightmill.lib.value.baseline import Baseline, LifetimeModels
from nightmill.lib.value.lifetime import GammaGamma, Lifetime
from nightmill.lib.value.purchases import Floats, Ints

METHODS = ("last_period", "lifetime", "regression", "trees")
TARGETS = ("buy_probability", "expected_orders", "expected_spend")
USUALLY_AGAIN = np.array([0.2, 0.5, 0.7, 0.85])


@dataclass(frozen=True)
class Regression:
    """Adds to the baseline's log odds, and to the logarithms of a buyer's orders and spend."""

    low: Floats
    high: Floats
    """The range of each feature in training. Beyond it, the correction stays as it is."""
    slopes: Floats
    """(features, targets)"""
    intercepts: Floats

    def predict(self, base: Baseline) -> Floats:
        bought, orders, spend = (base.features.clip(self.low, self.high) @ self.slopes + self.intercepts).T
        return np.stack([expit(base.log_odds + bought), base.orders * np.exp(orders), base.spend * np.exp(spend)])


@dataclass(frozen=True)
class Methods:
    again: Floats
    """By the number of purchases in one period, the share of customers who bought in the next."""
    lifetime: Regression
    """Only calibrates the baseline."""
    regression: Regression
    trees: tuple[Trees, ...]
    """The log odds, and corrections of orders and spend. Empty where there was too little to learn from."""
    season: float
    """How much busier the coming period was a year ago than the periods that the methods learned from."""

    def predict(self, customers: pd.DataFrame, base: Baseline) -> Floats:
        """(methods, targets, customers)"""
        learned = regressed = self.regression.predict(base)
        if self.trees:
            bought, orders, spend = (trees.predict(base.features) for trees in self.trees)
            learned = np.stack([expit(bought), base.orders * np.exp(orders), base.spend * np.exp(spend)])
        same = np.stack([self.again[last_purchases(customers)], customers["last_orders"], customers["last_spend"]])
        forecasts = np.stack([same, self.lifetime.predict(base), regressed, learned])
        forecasts[1:, 1:] *= forecasts[1:, :1]
        forecasts[1:] = _busier(forecasts[1:], self.season)
        return forecasts


@dataclass(frozen=True)
class ValueModel:
    """Nothing in it is about a single customer."""

    horizon: int
    lifetime: LifetimeModels
    methods: Methods
    weights: Floats
    """(methods, targets)"""
    open_share: float = 1
    """Of the coming period, the part in which the shop is not expected to be closed."""

    @property
    def has_prices(self) -> bool:
        return self.lifetime.money.gamma > 0

    @property
    def measure(self) -> str:
        """What the shop's total is of."""
        return "spend" if self.has_prices else "orders"

    def forecast(self, customers: pd.DataFrame) -> pd.DataFrame:
        """`TARGETS`, for rows of `History.customers`."""
        forecasts = self.methods.predict(customers, self.lifetime.baseline(customers, self.horizon))
        rows = pd.DataFrame(_busier(blend(forecasts, self.weights), self.open_share).T, customers.index, list(TARGETS))
        return rows if self.has_prices else rows.assign(expected_spend=np.nan)

    def arrays(self) -> dict[str, NDArray[Any]]:
        methods, (timing, money, orders) = self.methods, astuple(self.lifetime)
        parts = {"lifetime": methods.lifetime, "regression": methods.regression} | dict(
            zip(TARGETS, methods.trees, strict=False)
        )
        arrays = {f"{part}.{name}": array for part, fitted in parts.items() for name, array in vars(fitted).items()}
        numbers = {
            "horizon": self.horizon,
            "timing": timing,
            "money": money,
            "orders": orders,
            "season": methods.season,
        }
        return (
            arrays
            | {name: np.array(number) for name, number in numbers.items()}
            | {"weights": self.weights, "again": methods.again, "open_share": np.array(self.open_share)}
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        def part(name: str) -> dict[str, NDArray[Any]]:
            return {key.removeprefix(f"{name}."): array for key, array in arrays.items() if key.startswith(f"{name}.")}

        lifetime = LifetimeModels(Lifetime(*arrays["timing"]), GammaGamma(*arrays["money"]), arrays["orders"].item())
        trees = tuple(Trees(**part(target)) for target in TARGETS if part(target))
        methods = Methods(
            arrays["again"],
            Regression(**part("lifetime")),
            Regression(**part("regression")),
            trees,
            arrays["season"].item(),
        )
        return cls(arrays["horizon"].item(), lifetime, methods, arrays["weights"], arrays["open_share"].item())


def _busier(forecasts: Floats, factor: float) -> Floats:
    """(..., targets, customers), if everyone's rate of buying is multiplied by `factor`."""
    return np.concatenate([1 - (1 - forecasts[..., :1, :]) ** factor, factor * forecasts[..., 1:, :]], axis=-2)


def last_purchases(customers: pd.DataFrame) -> Ints:
    """As a place in `Methods.again`."""
    return np.asarray(customers["last_purchases"].clip(upper=len(USUALLY_AGAIN) - 1), np.int64)


def blend(forecasts: Floats, weights: Floats) -> Floats:
    """(targets, customers). The amounts follow the blended chance, and whoever buys places at least one order."""
    blended: Floats = np.einsum("mtc,mt->tc", forecasts, weights)
    blended[0] = blended[0].clip(1e-3, 1 - 1e-3)
    blended[1:] *= blended[0] / (weights.T[1:] @ forecasts[:, 0])
    blended[1] = np.maximum(blended[1], blended[0])
    return blended
