"""Order lines compared with the customer's and the item's earlier ones. No line's features depend on a later one."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill.lib.core.event_types import GOES_BACK, MONEYLESS, Kind, kinds_of
from nightmill.lib.core.jit import compiled
from nightmill.lib.detect.features import Floats

NEEDED = ("user_id", "item_id", "time")
OPTIONAL = ("quantity", "price", "amount", "order_id", "type")
NAMES = (
    "quantity for this item",
    "price for this item",
    "amount for this customer",
    "order total for this customer",
    "orders within an hour",
    "hour of the day",
)
ORDERS_BY_DATE = "orders on one day"
"""What the orders within an hour are where lines have only a date."""
PRICE, MONEY, HOUR = 1, slice(2, 4), 5
"""Places in `NAMES`."""
RESOLUTION = 0.5
"""The difference that is too small to matter: a factor of 1.6, or half an hour."""
STRAY_PRICES, PRICE_PRIOR = 0.25, 20.0
"""An item has no price, as a terminal has none, if this share of its lines differ from the usual one by more than
RESOLUTION. The shop's share counts as PRICE_PRIOR lines."""
KINDS = list(Kind)
MISSING = 0
"""The code of a missing value. Guests have it. It has no past of its own, only the shop's."""
HOURS = np.arange(24 * 60) // 60 + np.arange(24 * 60) % 60 / 60
"""By minute of the day."""
PRIOR_LINES = (2.0, 0.0, 2.0, 2.0, 2.0, 2.0)
"""Per feature, the shop's mean counts as this many lines of a customer's or an item's own, which gives newcomers a
usual value. The prices of other items say nothing about an item's own."""
SETTLING_LINES = 10

Codes = NDArray[np.int32]
Rows = NDArray[np.intp] | NDArray[np.bool_] | slice


def categories_among(columns: Mapping[str, str]) -> list[str]:
    """Of `events`, with their SQL types. Without quantities the item is taken as a place to pay, such as a terminal."""
    texts = [name for name, kind in columns.items() if kind == "VARCHAR"]
    further = sorted(set(texts) - {*NEEDED, *OPTIONAL, "event_id"})
    return further if "quantity" in columns else ["item_id", *further]


def feature_names(categories: Sequence[str]) -> tuple[str, ...]:
    return (*NAMES, *(f"{name.removesuffix('_id')} for this customer" for name in categories))


def compare_with_past(
    lines: pd.DataFrame, seconds: Floats, clock: Floats, wanted: Rows, categories: Sequence[str] = ()
) -> tuple[Floats, Floats]:
    """Per `wanted` line and feature, the observed value, and its log ratio to the usual one or the hours between them.

    Less than usual costs nothing and counts as usual, except for the price of an item that has one.
    Each of `categories`, such as the country, gives how often the customer had its value, and how rare that makes it.
    The other lines only serve as history. A line without a time gets NaN, and one with only a date has no hour.
    `lines` have their prices and amounts as the view `events` gives them.
    `seconds` and `clock` are each line's time since 1970, in UTC and on the local clock. A return counts by its size.
    """
    lines = lines.reindex(columns=lines.columns.intersection([*NEEDED, *OPTIONAL, *categories]).difference(["time"]))
    width = len(NAMES) + len(categories)
    if not (seconds[1:] >= seconds[:-1]).all() or np.isnan(seconds[:1]).any():
        order = np.argsort(seconds, kind="stable")[: np.isfinite(seconds).sum()]
        timed = compare_with_past(lines.iloc[order], seconds[order], clock[order], slice(None), categories)
        observed, difference = np.full((2, len(lines), width), np.nan)
        observed[order], difference[order] = timed
        return observed[wanted], difference[wanted]
    observed, difference = (np.empty((len(seconds[wanted]), width)) for _ in range(2))
    # A fresh array is writable, as a frame's is not, so that the loops are compiled for one kind only.
    seconds, user = np.array(seconds), codes_of(lines, "user_id")
    for feature, (values, owner) in enumerate(_sizes(lines, user, seconds)):
        logs = np.log1p(values)
        logs -= _usual(logs, owner, seconds, PRIOR_LINES[feature], np.inf if feature == PRICE else RESOLUTION)
        costless = logs < 0
        if feature == PRICE:
            strays = np.where(np.isnan(logs), np.nan, np.abs(logs) > RESOLUTION)
            costless &= _usual(strays, owner, seconds, PRICE_PRIOR, np.inf) > STRAY_PRICES
            del strays
        logs[costless] = 0
        observed[:, feature], difference[:, feature] = values[wanted], logs[wanted]
    minute = ((clock / 60).astype(np.int64) % len(HOURS)).astype(np.int16)
    minute[_only_dates(seconds, clock)] = -1
    hours = np.append(HOURS, np.nan)
    circle = (part(hours * np.pi / 12)[minute] for part in (np.sin, np.cos))
    sine, cosine = (_usual(values, user, seconds, PRIOR_LINES[HOUR], np.inf)[wanted] for values in circle)
    observed[:, HOUR] = hours[minute[wanted]]
    difference[:, HOUR] = (observed[:, HOUR] - np.arctan2(sine, cosine) * 12 / np.pi + 12) % 24 - 12
    for feature, column in enumerate(categories, len(NAMES)):
        value = codes_of(lines, column)
        counts, shares = _familiarity(_pairs(user, value), np.where(value == MISSING, value, user), seconds)
        # A normal variable is as rare at this many standard deviations.
        observed[:, feature], difference[:, feature] = counts[wanted], RESOLUTION * np.sqrt(-2 * np.log(shares[wanted]))
    return observed, difference


def in_own_units(seen: Floats, names: NDArray[np.object_], values: Floats, expected: Floats) -> NDArray[np.bool_]:
    """Rewrite the lines' `names`, `values` and `expected` values for a reason. Returns which features it may name.

    A value that is the usual one, as a constant quantity is, is not named even as the worst fit.
    """
    leading, unusual = seen.shape[1], np.ones(values.shape, bool)
    unusual[:, :leading] = np.abs(values[:, :leading]) >= RESOLUTION
    unusual[:, 3] &= (seen[:, 3] != seen[:, 2]) | ~unusual[:, 2]  # An order of one line would repeat its amount.
    expected[:, :leading] = usual_values(seen, values[:, :leading])
    values[:, :leading] = seen
    names[np.isnan(seen[:, HOUR]), HOUR - 1] = ORDERS_BY_DATE
    for feature in range(len(NAMES), leading):
        names[:, feature] = np.where(seen[:, feature] == 0, "new ", "rare ").astype(object) + names[:, feature]
    return unusual


def usual_values(observed: Floats, difference: Floats) -> Floats:
    """A category has none."""
    usual = np.full(observed.shape, np.nan)
    usual[:, :HOUR] = np.expm1(np.log1p(observed[:, :HOUR]) - difference[:, :HOUR])
    usual[:, HOUR] = (observed[:, HOUR] - difference[:, HOUR]) % 24
    return usual


def _only_dates(seconds: Floats, clock: Floats) -> NDArray[np.bool_]:
    """Lines at midnight, or whole days after the shop's previous moment, as when an export puts every date at noon.

    A day may be an hour longer or shorter, since the export's zone may have summer time.
    """
    pause = np.diff(seconds, prepend=-np.inf)
    moments = np.flatnonzero(pause)
    daily = np.isin(np.fmod(np.nan_to_num(pause[moments], posinf=1), 86_400), (0, 3600, 82_800))
    daily &= pause[moments] > 3600
    return np.asarray(np.repeat(daily, np.diff(moments, append=len(seconds))) | (clock % 86_400 == 0))


def _sizes(lines: pd.DataFrame, user: Codes, seconds: Floats) -> Iterator[tuple[Floats, Codes]]:
    """Each feature but the hour, and whose history it is compared with. One at a time saves memory."""
    kind = _kinds(lines)
    actor = _pairs(user, kind)
    basket, item = _baskets(codes_of(lines, "order_id"), user, actor, seconds), codes_of(lines, "item_id")
    yield _size(lines, "quantity"), item
    yield _size(lines, "price"), item
    values = _size(lines, "amount")
    # A view, or an order that was never paid, has no amount to set against the usual one.
    values[(values == 0) & np.isin(kind, [KINDS.index(one) for one in MONEYLESS + GOES_BACK])] = np.nan
    # Nobody knows what is usual for a guest. The item's quantity and price, and the order's total, still count.
    yield np.where(user == MISSING, np.nan, values), user
    unpriced = np.isnan(values)
    values = _sums_within(np.nan_to_num(values, copy=False), basket, seconds, np.inf)
    values[unpriced] = np.nan
    yield values, user
    # Baskets are numbered as they open.
    values = (np.diff(np.maximum.accumulate(basket), prepend=np.int32(-1)) > 0).astype(float)
    values = _sums_within(values, actor, seconds, 3600.0)
    values[user == MISSING] = np.nan
    yield values, np.where(user == MISSING, user, actor + np.int32(1))


def _baskets(order: Codes, user: Codes, actor: Codes, seconds: Floats) -> Codes:
    """Without an order number, a customer's lines of one moment are an order, and a guest's line stands alone."""
    loose = np.flatnonzero(order == MISSING)
    opens = np.diff(seconds[loose], prepend=-np.inf) > 0
    order[loose] = _count(order) + np.where(user[loose] == MISSING, np.arange(len(loose)), len(loose) + opens.cumsum())
    return _pairs(order, actor)


def _kinds(lines: pd.DataFrame) -> Codes:
    """Positions in `KINDS`. Each kind of event has its own orders, and its own count of them."""
    codes, types = pd.factorize(lines["type"]) if "type" in lines else (np.full(len(lines), -1, np.int8), [])
    kinds = kinds_of(map(str, types))
    return np.array([KINDS.index(kind) for kind in (*kinds.values(), Kind.OTHER)], np.int32)[codes]


def _size(lines: pd.DataFrame, column: str) -> Floats:
    return np.abs(lines[column].to_numpy(float, na_value=np.nan)) if column in lines else np.full(len(lines), np.nan)


def codes_of(lines: pd.DataFrame, column: str) -> Codes:
    codes = pd.factorize(lines[column])[0] if column in lines else np.full(len(lines), -1, np.int32)
    return np.asarray(codes, np.int32) + np.int32(1)


def _pairs(first: Codes, second: Codes) -> Codes:
    """A code for each combination, in the order of their first lines."""
    combined = first.astype(np.int64) * _count(second) + second
    return np.asarray(pd.factorize(combined, size_hint=1)[0], np.int32)


def _count(codes: Codes) -> int:
    return int(codes.max(initial=MISSING)) + 1


@compiled()
def _usual(values: Floats, owner: Codes, seconds: Floats, prior: float, reach: float) -> Floats:
    """The mean of the owner's strictly earlier values, drawn toward the shop's by `prior` lines. NaN without any.

    A value counts as no farther than `reach` from the usual one, or a few frauds would become the usual. The reach is
    wider while the owner has few lines.
    """
    owners = owner.max() + 1 if len(owner) else 0
    found, sums, counts = np.empty(len(values)), np.zeros(owners), np.zeros(owners)
    reaches = np.empty(len(values), np.float32)
    shop_sum, shop_count, added = 0.0, 0, 0
    for line in range(len(values)):
        while seconds[added] < seconds[line]:
            if np.isfinite(values[added]):
                own, value = owner[added], values[added]
                if own != MISSING:
                    if np.isfinite(reaches[added]):
                        value = min(max(value, found[added] - reaches[added]), found[added] + reaches[added])
                    sums[own] += value
                    counts[own] += 1
                shop_sum += values[added]
                shop_count += 1
            added += 1
        shop = shop_sum / shop_count if shop_count else np.nan
        weight = counts[owner[line]] + prior
        found[line] = (sums[owner[line]] + prior * shop) / weight if weight else np.nan
        reaches[line] = reach * (1 + SETTLING_LINES / counts[owner[line]]) if counts[owner[line]] else np.inf
    return found


@compiled()
def _familiarity(pair: Codes, user: Codes, seconds: Floats) -> tuple[Floats, Floats]:
    """At how many strictly earlier moments the customer had each line's value, and which share of them that is.

    The share is at least that of the moments that brought them a new value, so a new terminal is ordinary for someone
    who always uses new ones. The shop's share counts as two moments. NaN for a customer without a past.
    """
    pairs = pair.max() + 1 if len(pair) else 0
    users = user.max() + 1 if len(user) else 0
    times, latest, moments, novel = np.zeros(pairs), np.full(pairs, -np.inf), np.zeros(users), np.zeros(users)
    counts, shares = np.full(len(pair), np.nan), np.full(len(pair), np.nan)
    shop_novel, shop_moments, added = 1.0, 2.0, 0
    for line in range(len(pair)):
        while seconds[added] < seconds[line]:
            own, who = pair[added], user[added]
            if who != MISSING and latest[own] < seconds[added]:
                if moments[who] > 0:
                    shop_moments += 1
                    if times[own] == 0:
                        novel[who] += 1
                        shop_novel += 1
                times[own] += 1
                moments[who] += 1
                latest[own] = seconds[added]
            added += 1
        past = moments[user[line]]
        if past > 0:
            counts[line] = times[pair[line]]
            novelty = (novel[user[line]] + 2 * shop_novel / shop_moments) / (past + 1)
            shares[line] = max(counts[line] / past, novelty)
    return counts, shares


@compiled()
def _sums_within(values: Floats, owner: Codes, seconds: Floats, span: float) -> Floats:
    """The sum of the owner's values in the `span` seconds up to each line, those of its own moment included."""
    found, sums, added, dropped = np.empty(len(values)), np.zeros(owner.max() + 1 if len(owner) else 0), 0, 0
    for line in range(len(values)):
        while added < len(values) and seconds[added] <= seconds[line]:
            sums[owner[added]] += values[added]
            added += 1
        while seconds[dropped] <= seconds[line] - span:
            sums[owner[dropped]] -= values[dropped]
            dropped += 1
        found[line] = sums[owner[line]]
    return found
