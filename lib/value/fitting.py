"""A night's fit: validate each method on the latest window, weigh them by that, and fit them again on all windows."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from scipy.special import xlogy

from nightmill.lib.value.baseline import LifetimeModels
from nightmill.lib.value.history import History
from nightmill.lib.value.learning import MOST_ROWS, Window, learn
from nightmill.lib.value.model import METHODS, Methods, ValueModel, blend
from nightmill.lib.value.purchases import YEAR, Floats

MOST_CUSTOMERS = 25_000
"""The models are fitted and validated on a sample of this size."""
FEWEST_CUSTOMERS = 10
USUAL_WEIGHTS = np.array([0, 0, 0.5, 0.5])
PULL = 0.1
"""The share by which a blend at distance 1 from `USUAL_WEIGHTS` must do better. One window is little evidence."""


@dataclass(frozen=True)
class Validation:
    """The latest window, forecast from what was known at its start."""

    days: float
    """Its length: the horizon, or half of a shorter history."""
    window: Window
    by_method: Floats
    """(methods, targets, customers)"""
    blended: Floats


def fit_value(history: History, horizon: int, seed: int, threads: Executor) -> tuple[ValueModel, Validation | None]:
    sample = np.sort(np.random.default_rng(seed).permutation(len(history.purchases.users))[:MOST_CUSTOMERS])
    span, today = history.days, history.customers(horizon, among=sample)
    lifetime, days = LifetimeModels.fit(today), min(horizon, span / 2)
    starts = _starts(len(today))
    features = lifetime.baseline(today[:1], horizon).features.shape[1]

    @cache
    def window(ago: float) -> Window | None:
        customers = history.customers(days, ago, sample)
        if span - ago < days / 3 or len(customers) < FEWEST_CUSTOMERS:
            return None
        return Window(customers, LifetimeModels.fit(customers).baseline(customers, days))

    def methods(ago: float) -> tuple[Methods, int]:
        """As they could have been learned then, and from how many windows."""
        windows = list(filter(None, (window(days * start) for start in starts if days * (start - 1) >= ago)))
        has_a_year = days <= YEAR and span - ago >= 1.5 * YEAR
        return learn(windows, window(ago + YEAR) if has_a_year else None, features, days / horizon, seed), len(windows)

    weights, validation = np.outer(np.array(METHODS) == "lifetime", np.ones(3)), None
    latest, *_ = threads.map(window, [days * start for start in starts])
    (final, windows), (earlier, learned_from) = threads.map(methods, [0, days])
    if latest:
        forecasts = earlier.predict(latest.customers, latest.base)
        if learned_from:  # The fewer windows the methods had then, the less their errors say about them now.
            weights = _best_weights(forecasts, latest, PULL * (windows / learned_from) ** 2)
        validation = Validation(days, latest, forecasts, blend(forecasts, weights))
    return ValueModel(horizon, lifetime, final, weights), validation


def _starts(customers: int) -> list[float]:
    """How many horizons ago the windows begin. With few customers, they overlap more to give enough rows."""
    steps = int(np.clip(MOST_ROWS // (2 * customers), 3, 9))
    return [*(np.arange(steps, 3 * steps) / steps), 3, 4, 5, 6]


def _best_weights(forecasts: Floats, window: Window, pull: float) -> Floats:
    """(methods, targets): for each target, the blend in quarters with the least log loss or Poisson deviance."""
    blends = np.array([shares for shares in product(range(5), repeat=len(METHODS)) if sum(shares) == 4]) / 4
    distances, best = ((blends - USUAL_WEIGHTS) ** 2).sum(axis=1), []
    for target, (real, unit) in enumerate(zip(window.outcomes / window.units, window.units, strict=True)):
        guess = (blends @ (forecasts[:, target] / unit)).clip(1e-3, None if target else 1 - 1e-3)
        rest = guess - real + xlogy(real, real) if target else -(1 - real) * np.log1p(-guess)
        losses = (rest - real * np.log(guess)).mean(axis=1)
        best.append(blends[np.argmin(losses / losses[distances.argmin()] + pull * distances)])
    return np.column_stack(best)
