"""Learning from earlier windows of the shop's history: customers as they stood then, and what they did next."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from nightmill.lib.core.trees import Trees
from nightmill.lib.value.baseline import Baseline
from nightmill.lib.value.model import USUALLY_AGAIN, Methods, Regression, last_purchases
from nightmill.lib.value.purchases import Floats, Ints

MOST_ROWS = 40_000
FEWEST_FOR_TREES = 200
"""Of buyers, and of those who did not buy."""
RIDGE = 0.02
"""For each row, since a shop's habits change between windows however many customers it has."""
PRIOR_ROWS = 30
TRUST = 0.5
"""The share of one window's surprise that is expected to come again."""


@dataclass(frozen=True)
class Window:
    customers: pd.DataFrame
    base: Baseline

    def __getitem__(self, rows: Ints) -> "Window":
        return Window(self.customers.iloc[rows], Baseline(*(values[rows] for values in vars(self.base).values())))

    @property
    def buyers(self) -> "Window":
        return self[np.flatnonzero(self.customers["next_purchases"])]

    @property
    def outcomes(self) -> Floats:
        """(targets, customers). One huge order counts as ten times what was expected, so it bends nobody else."""
        later, base = self.customers, self.base
        orders = np.minimum(later["next_orders"], 10 * base.orders)
        spend = np.minimum(later["next_spend"], 10 * base.spend)
        return np.stack([later["next_purchases"] > 0, orders, spend])

    @property
    def units(self) -> Floats:
        """(targets, customers). In units of their own usual purchase, a wholesaler weighs as much as anyone."""
        later, money = self.customers, self.base.per_purchase
        return np.stack([np.ones(len(later)), later["orders"] / later["purchases"], np.where(money > 0, money, 1)])

    @property
    def surprise(self) -> float:
        """The logarithm of the orders over the baseline's, drawn towards 0 where they are few."""
        expected, real = (
            expit(self.base.log_odds) @ (self.base.orders / self.units[1]),
            (self.outcomes[1] / self.units[1]).sum(),
        )
        return float(np.log((real + PRIOR_ROWS) / (expected + PRIOR_ROWS)))


def learn(windows: Sequence[Window], year_ago: Window | None, features: int, share: float, seed: int) -> Methods:
    """`windows` have the latest first. Without any, each method gives the baseline.

    A window that is only a `share` of the horizon long says that much less about it.
    """
    if not windows:
        nothing = Regression(np.zeros(features), np.zeros(features), np.zeros((features, 3)), np.zeros(3))
        return Methods(USUALLY_AGAIN, nothing, nothing, (), 1.0)
    rows = _joined(windows, seed)
    surprise = year_ago.surprise - np.mean([window.surprise for window in windows]) if year_ago else 0
    with threadpool_limits(1, "openmp"):  # Such small trees gain more from being fitted side by side.
        trees = _trees(rows, seed)
    groups = np.eye(len(USUALLY_AGAIN))[last_purchases(windows[0].customers)]
    return Methods(
        again=(windows[0].outcomes[0] @ groups + 2 * USUALLY_AGAIN) / (groups.sum(axis=0) + 2),
        lifetime=_regression(windows[0], used=1, trust=TRUST * share**2),
        regression=_regression(rows, used=features, trust=1),
        trees=trees,
        season=float(np.exp(np.sqrt(TRUST) * surprise).clip(0.5, 2)),
    )


def _joined(windows: Sequence[Window], seed: int) -> Window:
    customers = pd.concat([window.customers for window in windows])
    chosen = np.sort(np.random.default_rng(seed).permutation(len(customers))[:MOST_ROWS])
    columns = ([getattr(window.base, field.name) for window in windows] for field in fields(Baseline))
    return Window(customers, Baseline(*map(np.concatenate, columns)))[chosen]


def _regression(window: Window, used: int, trust: float) -> Regression:
    """Logistic for buying and Poisson for buyers' amounts, on the first `used` features, offset by the baseline."""
    base, outcomes = window.base, window.outcomes / window.units
    centre, spread = base.features.mean(axis=0), base.features.std(axis=0)
    scale = np.where((spread > 1e-6) & (np.arange(len(spread)) < used), 1 / (spread + 1e-12), 0)
    inputs = np.column_stack([np.ones(len(base.features)), (base.features - centre) * scale])
    amounts = np.log(np.stack([base.orders, base.spend]) / window.units[1:] + 1e-12)
    bought, fits = outcomes[0] > 0, [_newton(inputs, outcomes[0], base.log_odds, logistic=True)]
    for real, offset in zip(outcomes[1:], amounts, strict=True):
        fits.append(_newton(inputs[bought], real[bought], offset[bought], logistic=False))
    fitted = trust * np.column_stack(fits)
    slopes = fitted[1:] * scale[:, None]
    return Regression(base.features.min(axis=0), base.features.max(axis=0), slopes, fitted[0] - centre @ slopes)


def _newton(inputs: Floats, outcome: Floats, offset: Floats, logistic: bool) -> Floats:
    """A ridge regression. scikit-learn's take no offset."""
    ridge = PRIOR_ROWS / 4 + RIDGE * outcome.sum() * (np.arange(inputs.shape[1]) > 0)
    weights = np.zeros(inputs.shape[1])
    for _ in range(50):
        mean = (expit if logistic else np.exp)(offset + inputs @ weights)
        curvature = (inputs.T * (mean * (1 - mean) if logistic else mean)) @ inputs + np.diag(ridge)
        step = np.linalg.solve(curvature, inputs.T @ (outcome - mean) - ridge * weights)
        weights += step / max(1, np.abs(inputs @ step).max(initial=0) / 2)
        if np.abs(step).max() < 1e-4:
            break
    return weights


def _trees(window: Window, seed: int) -> tuple[Trees, ...]:
    base, bought = window.base, window.outcomes[0]
    if min(bought.sum(), (1 - bought).sum()) < FEWEST_FOR_TREES:
        return ()
    columns = np.arange(base.features.shape[1])
    settings = {
        "max_leaf_nodes": 8,
        "min_samples_leaf": max(20, len(bought) // 600),
        "l2_regularization": 10,
        "max_features": 0.5,
        "max_bins": 63,
        "early_stopping": False,
        "random_state": seed,
    }
    coarser = {"max_iter": 50, "min_samples_leaf": max(40, len(bought) // 150)}  # A yes or no tells less than a sum.
    models = [HistGradientBoostingClassifier(**settings | coarser, monotonic_cst=(columns < 2).astype(int))]
    models[0].fit(base.features, bought)
    # A Poisson fit with an offset is one of the ratio, weighted by what was expected. Drawing rows by those weights
    # is several times as fast as passing them.
    rng, buyers = np.random.default_rng(seed), window.buyers
    base = buyers.base
    targets = zip(buyers.outcomes[1:], (base.orders, base.spend), buyers.units[1:], (40, 100), strict=True)
    for real, expected, unit, trees in targets:
        weights = np.cumsum(expected / unit + 1e-12)
        drawn = np.searchsorted(weights, (np.arange(len(bought)) + rng.random()) / len(bought) * weights[-1])
        ratios = (real[drawn] + 1e-9) / (expected[drawn] + 1e-9)
        model = HistGradientBoostingRegressor(loss="poisson", max_iter=trees, **settings)
        models.append(model.fit(base.features[drawn], ratios))
    return tuple(Trees.of(model, columns) for model in models)
