"""How a forecast compares with what customers went on to do."""

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

from nightmill.lib.value.fitting import Validation
from nightmill.lib.value.model import METHODS
from nightmill.lib.value.purchases import Floats

BINS = 10
FEWEST_IN_A_BIN = 30
USUAL_ERROR = 0.2
"""How far the logarithm of a shop's total is taken to miss, until its own errors are known."""


def scores(bought: Floats, chance: Floats) -> dict[str, float]:
    """The ROC-AUC needs both buyers and others."""
    if not len(bought):
        return {"roc_auc": np.nan, "log_loss": np.nan}
    ranked = roc_auc_score(bought, chance) if 0 < bought.mean() < 1 else np.nan
    return {"roc_auc": ranked, "log_loss": log_loss(bought, chance.clip(1e-3, 1 - 1e-3), labels=[0, 1])}


def leaderboard(validation: Validation, weights: Floats, measure: str) -> pd.DataFrame:
    """By method, and for the `blend`. `measure` is `spend` or `orders`; `error` is per customer, over the mean."""
    target, real = 2 if measure == "spend" else 1, validation.window.customers[f"next_{measure}"].to_numpy()
    forecasts = dict(zip(METHODS, validation.by_method, strict=True)) | {"blend": validation.blended}
    total = real.sum() or np.nan
    rows = {
        method: scores(validation.window.outcomes[0], forecast[0])
        | {"total": forecast[target].sum() / total, "error": np.abs(forecast[target] - real).sum() / total}
        for method, forecast in forecasts.items()
    }
    shares = pd.DataFrame(weights[:, [0, target]], list(METHODS), ["probability_weight", f"{measure}_weight"])
    return pd.DataFrame(rows).T.join(shares).rename_axis("method")


def calibration(bought: Floats, chance: Floats) -> pd.DataFrame:
    """For equal groups of customers, the mean `forecast` chance, the share who `bought`, and their `size`."""
    bins = int(np.clip(len(chance) // FEWEST_IN_A_BIN, 1, BINS))
    groups = np.array_split(np.argsort(chance, kind="stable"), bins)
    return pd.DataFrame(
        [(chance[one].mean(), bought[one].mean(), len(one)) for one in groups], columns=["forecast", "bought", "size"]
    )


def interval(expected: pd.Series, purchases: pd.Series, errors: list[float]) -> tuple[float, float]:
    """The 95% interval of the total of `expected`, which each customer reaches in so many `purchases`.

    It allows for chance among the customers, and for the whole shop being busier or quieter than forecast, going by
    the logarithms of earlier totals over their forecasts.
    """
    total = float(expected.sum())
    if not total > 0:
        return total, total
    # Purchases vary in size and come in bursts, which about doubles the variance that a Poisson count would give.
    chance = 2 * (expected**2 / purchases).sum() / total**2
    drift = (2 * USUAL_ERROR**2 + np.square(errors).sum()) / (2 + len(errors))
    factor = float(np.exp(1.96 * np.sqrt(chance + drift)))
    return total / factor, total * factor
