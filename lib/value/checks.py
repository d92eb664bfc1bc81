"""A forecast's headline and metrics, the checks that hold it back, and notes for the user."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd

from nightmill.lib.core.now import day_of
from nightmill.lib.value.forecast import Forecast
from nightmill.lib.value.model import TARGETS
from nightmill.lib.value.purchases import YEAR, Purchases

LEAST_CUSTOMERS_KEPT = 0.5
BIGGEST_JUMP = 1.5
"""The factor by which the total may change overnight. Each horizon that passes doubles it."""
ODD_FACTOR = 8
BIGGEST_SHARE = 0.25
ROC_AUC_SLACK = 0.05
FEWEST_TO_JUDGE = 200
LONGEST_SILENCE = 3
"""Times the shop's longest pause."""


def headline(found: Forecast) -> str:
    total, horizon = found.total, found.model.horizon
    amount = f"spend {total.expected:,.0f}" if total.measure == "spend" else f"place {total.expected:,.0f} orders"
    return (
        f"{total.customers:,} customers are expected to {amount} in {horizon} day{'s' * (horizon > 1)} "
        f"({total.low:,.0f} to {total.high:,.0f}); {found.customers['at_risk'].sum():,} at risk"
    )


def metrics(found: Forecast) -> dict[str, float]:
    total, customers = found.total, found.customers
    figures = {name: total[name] for name in ("customers", "expected_buyers")}
    figures |= {"expected_total": total.expected, "total_low": total.low, "total_high": total.high}
    figures |= {"at_risk": customers["at_risk"].sum(), "spend_at_stake": customers["spend_at_stake"].sum(min_count=1)}
    if found.leaderboard is not None:
        for method, prefix in {"blend": "validation", "last_period": "last_period"}.items():
            row = found.leaderboard.loc[method]
            figures |= {f"{prefix}_{name}": row[name] for name in ("roc_auc", "log_loss", "total", "error")}
    return {name: float(figure) for name, figure in figures.items()}


def problems(found: Forecast, purchases: Purchases, before: pd.Series | None) -> list[str]:
    """Signs of a broken export or fit. `before` is the total in service."""
    causes, board = [], found.leaderboard
    if not np.isfinite(found.customers[list(TARGETS[: 2 + found.model.has_prices])].to_numpy()).all():
        causes.append("Some customers' forecasts are not numbers.")
    if board is not None and found.calibration is not None and found.calibration["size"].sum() >= FEWEST_TO_JUDGE:
        own, plain = board.loc["blend"], board.loc["last_period"]
        if own.roc_auc < plain.roc_auc - ROC_AUC_SLACK and own.log_loss > plain.log_loss:
            causes.append(
                f"On the latest {found.validated_days:.0f} days the forecast told buyers apart worse than 'the same "
                f"as last period' did: ROC-AUC {own.roc_auc:.2f} against {plain.roc_auc:.2f}."
            )
    days = purchases.open_days
    if (silence := day_of(found.total.start) - days[-1]) > max(7, LONGEST_SILENCE * np.sort(np.diff(days))[-3:].min()):
        causes.append(
            f"No known customer has bought in the last {silence:.0f} days, so all would look lapsed. "
            "The newest rows may lack their user ids, an export of orders may be missing, or --as-of may be too late."
        )
    return causes + ([] if before is None else [*_odd_prices(purchases, before), *_changes(found.total, before)])


def notes(found: Forecast, purchases: Purchases) -> list[str]:
    lines = [
        f"There are no orders from {_date(first)} to {_date(last - 1)}, so the forecast leaves those days out."
        for first, last in purchases.gaps[-3:]
    ]
    if (share := found.model.open_share) < 1:
        lines.append(
            f"A year ago there were no orders on {1 - share:.0%} of the coming days, so none are expected then."
        )
    if found.validated_days < found.model.horizon:
        lines.append("The history is too short to validate a whole horizon, so the forecast is BG/NBD's, and rough.")
    share = found.customers[f"expected_{found.model.measure}"].max() / found.total.expected
    if share > BIGGEST_SHARE and len(found.customers) >= FEWEST_TO_JUDGE:
        lines.append(
            f"One user id makes {share:.0%} of the forecast. If it stands for all guests, blank it with a `query`."
        )
    return lines


def _odd_prices(purchases: Purchases, before: pd.Series) -> list[str]:
    """The first day since the forecast in service whose prices are in another unit than those before it."""
    paid = (purchases.orders > 0) & (purchases.spend > 0) & (purchases.day > day_of(before.start) - YEAR)
    days = pd.Series(np.log(purchases.spend[paid] / purchases.orders[paid])).groupby(np.floor(purchases.day[paid]))
    levels, cut = days.median()[days.size() >= 3], np.floor(day_of(before.start))
    known, new = levels[levels.index < cut], levels[levels.index > cut]
    odd = new[(new > known.max() + np.log(ODD_FACTOR)) | (new < known.min() - np.log(ODD_FACTOR))]
    return [
        f"The usual order of {_date(day)} is {np.exp(level):,.2f}, against {np.exp(known.median()):,.2f} before."
        for day, level in odd[:1].items()
    ]


def _changes(total: pd.Series, before: pd.Series) -> list[str]:
    if total.customers < LEAST_CUSTOMERS_KEPT * before.customers:
        return [f"There are {total.customers:,} customers, and the forecast in service has {before.customers:,}."]
    if (before.measure, total.measure) == ("spend", "orders"):
        return ["The forecast in service has spend, but now no order has a price."]
    horizon = total.end - total.start
    if total.measure != before.measure or horizon != before.end - before.start:
        return []
    # Per customer, since older exports may have been added.
    change = total.expected / total.customers / (before.expected / before.customers)
    allowed = BIGGEST_JUMP * 2 ** min((total.start - before.start) / horizon, 10)
    if 1 / allowed <= change <= allowed or before.low <= total.expected <= before.high:
        return []
    return [f"The expected {total.measure} went from {before.expected:,.0f} to {total.expected:,.0f}."]


def _date(day: float) -> str:
    return f"{datetime.fromtimestamp(day * 86400, UTC):%Y-%m-%d}"
