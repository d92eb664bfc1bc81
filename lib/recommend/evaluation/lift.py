"""The relative difference between two random groups of users, with a 95% interval that survives long tails.

A ratio is plausible if the groups look alike once the personal group's figures are divided by it (Rosenbaum, 2002,
"Covariance adjustment in randomized experiments"). Both groups then share one variance, so the interval does not
depend on whether a small hold-out happens to include a big customer.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import orth
from scipy.optimize import brentq

from nightmill.lib.recommend.arrays import Flags, Floats

Z = 1.96
FEWEST_BUYERS = 10
"""In each group."""
FEWEST_CAPPED = 2
"""To be expected in the smaller group. A tail that it rarely sees would leave its mean far from normal."""
WIDEST = np.log(1000)


@dataclass(frozen=True)
class Lift:
    """0.1 is a tenth more for each user. None where the users are too few to tell."""

    lift: float | None = None
    low: float | None = None
    high: float | None = None


def estimate_lift(values: Floats, held: Flags, earlier: Floats) -> Lift:
    """`earlier` is users × figures that the groups cannot have affected. What they predict is taken out as noise."""
    if min((values[held] > 0).sum(), (values[~held] > 0).sum()) < FEWEST_BUYERS:
        return Lift()
    buyers, smaller = (values > 0).sum(), min(held.mean(), 1 - held.mean())
    # The share of the buyers who are capped. It falls as they grow in number, and the cap's bias with it.
    tail = max(0.5 / np.sqrt(buyers), FEWEST_CAPPED / max(buyers * smaller, FEWEST_BUYERS))
    basis = orth(np.column_stack([np.ones(len(values)), *(_capped(column, tail) for column in earlier.T)]))

    def unexplained(column: Floats) -> Floats:
        return np.asarray(column - basis @ (basis.T @ column))

    group = unexplained((~held).astype(float))

    @cache
    def z(log_ratio: float) -> float:
        # Capping after the division cuts both groups alike, so it does not shrink the lift.
        rest = unexplained(_capped(np.where(held, values, values / np.exp(log_ratio)), tail))
        variance = (rest @ rest) * (group @ group) / (len(values) - basis.shape[1])
        return float(group @ rest / np.sqrt(variance + 1e-300))

    if not z(-WIDEST) > Z > -Z > z(WIDEST):
        return Lift()
    roots = (brentq(lambda at, goal: z(at) - goal, -WIDEST, WIDEST, (goal,), xtol=1e-6) for goal in (0, Z, -Z))
    return Lift(*(round(float(np.expm1(root)), 5) for root in roots))


def _capped(values: Floats, tail: float) -> Floats:
    sizes = np.abs(values[values != 0])
    cap = np.quantile(sizes, 1 - tail, method="lower") if len(sizes) else 0
    return np.asarray(np.clip(values, -cap, cap))
