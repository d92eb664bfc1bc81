"""BG/NBD for when customers buy (Fader, Hardie and Lee 2005), and Gamma-Gamma for how much (Fader and Hardie 2013)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import betaincinv, betaln, expit, gammaln

from nightmill.lib.value.purchases import Floats

NODES = (np.arange(24) + 0.5) / 24
"""The quantiles over which the chance of dropping out is averaged. The closed form overflows for frequent buyers."""
PRIOR_SPREAD = 2.0
"""Of each parameter's logarithm around its first guess. It keeps a fit to a few customers finite."""


@dataclass(frozen=True)
class Lifetime:
    """A customer's daily rate is Gamma(r, alpha). After each repeat purchase they drop out with a Beta(a, b) chance."""

    r: float
    alpha: float
    a: float
    b: float

    def forecast(self, customers: pd.DataFrame, horizon: float) -> tuple[Floats, Floats]:
        """The chance of a purchase within the horizon, and the expected number of them."""
        repeats, tenure, span = _timing(customers)
        alive = expit(-self.log_odds_gone(repeats, tenure, span))
        shape, ahead = self.r + repeats, horizon / (self.alpha + tenure)
        counts, which = np.unique(repeats, return_inverse=True)
        purchases = np.zeros(len(customers))
        for drop_out in betaincinv(self.a, self.b + counts, NODES[:, None]).clip(1e-12):
            purchases -= np.expm1(-shape * np.log1p(drop_out[which] * ahead)) / drop_out[which] / len(NODES)
        return alive * -np.expm1(-shape * np.log1p(ahead)), alive * purchases

    def log_odds_gone(self, repeats: Floats, tenure: Floats, span: Floats) -> Floats:
        silence = (self.r + repeats) * np.log((self.alpha + tenure) / (self.alpha + span))
        return np.where(repeats > 0, np.log(self.a / (self.b + np.maximum(repeats - 1, 0))) + silence, -np.inf)


@dataclass(frozen=True)
class GammaGamma:
    """A purchase's money is Gamma(p, v), and v is Gamma(q, gamma) across customers."""

    p: float
    q: float
    gamma: float
    """0 where nothing has a price."""

    def per_purchase(self, customers: pd.DataFrame) -> Floats:
        """A customer's own mean, drawn towards everyone's while they have few purchases."""
        spend, purchases = customers["spend"].to_numpy(), customers["purchases"].to_numpy()
        return np.asarray(self.p * (self.gamma + spend) / (self.p * purchases + self.q - 1))


def fit_lifetime(customers: pd.DataFrame) -> Lifetime:
    repeats, tenure, span = _timing(customers)
    counts, frequency = np.unique(repeats, return_counts=True)

    def log_likelihood(r: float, alpha: float, a: float, b: float) -> float:
        by_count = gammaln(r + counts) - gammaln(r) + r * np.log(alpha) + betaln(a, b + counts) - betaln(a, b)
        gone = np.logaddexp(0, Lifetime(r, alpha, a, b).log_odds_gone(repeats, tenure, span))
        return float(frequency @ by_count + (gone - (r + repeats) * np.log(alpha + tenure)).sum())

    return Lifetime(*_most_likely(log_likelihood, [1, (tenure.sum() + 1) / (repeats.sum() + 1), 0.5, 3], len(repeats)))


def fit_gamma_gamma(customers: pd.DataFrame) -> GammaGamma:
    paying = customers[customers["spend"] > 0]
    if paying.empty:
        return GammaGamma(1, 2, 0)
    unit = float((paying["spend"] / paying["purchases"]).median())
    spend, purchases = paying["spend"].to_numpy() / unit, paying["purchases"].to_numpy()
    counts, frequency = np.unique(purchases, return_counts=True)

    # q is kept above 1, since the mean is infinite otherwise.
    def log_likelihood(p: float, excess: float, gamma: float) -> float:
        shares = p * purchases @ np.log1p(gamma / spend) + (1 + excess) * np.log1p(spend / gamma).sum()
        return float(-frequency @ betaln(p * counts, 1 + excess) - shares)

    p, excess, gamma = _most_likely(log_likelihood, [3, 3, 1], len(spend))
    return GammaGamma(p, 1 + excess, gamma * unit)


def _timing(customers: pd.DataFrame) -> tuple[Floats, Floats, Floats]:
    """Repeat purchases, and the days from the first purchase to today and to the latest."""
    tenure = customers["tenure"].to_numpy()
    return customers["purchases"].to_numpy() - 1, tenure, tenure - customers["recency"].to_numpy()


def _most_likely(log_likelihood: Callable[..., float], guess: list[float], rows: int) -> list[float]:
    def loss(steps: Floats) -> float:
        return float(steps @ steps / PRIOR_SPREAD**2 / 2 - log_likelihood(*(guess * np.exp(steps)))) / rows

    best = minimize(loss, np.zeros(len(guess)), method="L-BFGS-B", bounds=[(-12, 12)] * len(guess))
    return list(guess * np.exp(best.x))
