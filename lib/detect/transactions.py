"""Order lines set against the customer's and the item's own past. No line's features depend on a later one."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from nightmill.lib.detect.scaling import Floats

NEEDED = ("user_id", "item_id", "time")
OPTIONAL = ("quantity", "price", "order_id", "type")
RESOLUTION = np.full(6, 0.5)
"""Per feature, the difference that is too small to matter: a factor of 1.6, or half an hour."""
PRIOR_LINES = 2.0
"""The shop's past counts as this many lines of a customer's or an item's own, which gives newcomers a past."""


@dataclass(frozen=True)
class Comparison:
    observed: Floats
    usual: Floats
    difference: Floats
    """What the density sees: the log ratio of the two, or the hours between them."""


def compare_with_past(lines: pd.DataFrame, timezone: str) -> dict[str, Comparison]:
    """Features by name, in the order of `lines`. A return counts by its size."""
    lines = lines.reindex(columns=[*NEEDED, *OPTIONAL])
    time = pd.to_datetime(lines["time"], utc=True)
    seconds = (time - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    user, item, order, kind = (pd.factorize(lines[name])[0] for name in ("user_id", "item_id", "order_id", "type"))
    quantity, price = (np.abs(lines[name].to_numpy(float, na_value=np.nan)) for name in ("quantity", "price"))
    amount = np.where(np.isnan(quantity), 1, quantity) * price
    # Without an order number, a customer's lines of one moment are an order, and a guest's line stands alone.
    moment = np.where(user < 0, -2 - np.arange(len(lines)), pd.factorize(seconds)[0])
    basket = _groups(order, user, kind, np.where(order < 0, moment, 0))

    def against(values: Floats, owner: np.ndarray) -> Comparison:
        usual = _usual(np.log1p(values), owner, seconds)
        return Comparison(values, np.expm1(usual), np.log1p(values) - usual)

    total = _sums_until(np.nan_to_num(amount), basket, seconds, "right")
    opens = (~pd.Series(basket[np.argsort(seconds, kind="stable")]).duplicated()).to_numpy(float)
    opens = opens[np.argsort(np.argsort(seconds, kind="stable"))]
    actor = np.where(user < 0, -1, _groups(user, kind))
    pace = _sums_until(opens, actor, seconds, "right") - _sums_until(opens, actor, seconds, "right", lag=3600)
    local = time.dt.tz_convert(timezone).dt
    hour = (local.hour + local.minute / 60).to_numpy(float)
    sine, cosine = (_usual(part(hour * np.pi / 12), user, seconds) for part in (np.sin, np.cos))
    usual_hour = np.arctan2(sine, cosine) * 12 / np.pi % 24
    return {
        "quantity for this item": against(quantity, item),
        "price for this item": against(price, item),
        "amount for this customer": against(amount, user),
        "order total for this customer": against(np.where(np.isnan(amount), np.nan, total), user),
        "orders within an hour": against(np.where(user < 0, np.nan, pace), actor),
        "hour of the day": Comparison(hour, usual_hour, (hour - usual_hour + 12) % 24 - 12),
    }


def _groups(*codes: np.ndarray) -> np.ndarray:
    return np.asarray(pd.DataFrame(dict(enumerate(codes))).groupby(list(range(len(codes)))).ngroup())


def _usual(values: Floats, owner: np.ndarray, seconds: Floats) -> Floats:
    """The mean of the owner's strictly earlier values, drawn toward the shop's. Guests (-1) share one past."""
    parts = np.nan_to_num(values), np.isfinite(values).astype(float)
    shop_sum, shop_count = (_sums_until(part, np.zeros_like(owner), seconds, "left") for part in parts)
    own_sum, own_count = (_sums_until(part, owner, seconds, "left") for part in parts)
    shop = shop_sum / np.where(shop_count > 0, shop_count, np.nan)
    return (own_sum + PRIOR_LINES * shop) / (own_count + PRIOR_LINES)


def _sums_until(
    values: Floats, owner: np.ndarray, seconds: Floats, side: Literal["left", "right"], lag: float = 0
) -> Floats:
    """Per line, the sum of its owner's values before ("left") or up to ("right") `lag` seconds before it."""
    keys = owner + 1j * seconds  # complex numbers sort by owner, then by time
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    running = np.append(0, pd.Series(values[order]).groupby(keys.real).cumsum())
    ends = np.searchsorted(keys, keys - 1j * lag, side)
    sums = np.empty(len(values))
    sums[order] = np.where((ends > 0) & (keys.real[ends - 1] == keys.real), running[ends], 0)
    return sums
