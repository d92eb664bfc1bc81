"""Order lines compared with the customer's and the item's earlier ones. No line's features depend on a later one."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill.lib.core.event_types import GOES_BACK, MONEYLESS, Kind, kinds_of
from nightmill.lib.core.jit import compiled
from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.past import MISSING, STIR, Codes, Keys, Past, keys_of, pairs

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
HOURS = np.arange(24 * 60) // 60 + np.arange(24 * 60) % 60 / 60
"""By minute of the day."""
PRIOR_LINES = (2.0, 0.0, 2.0, 2.0, 2.0, 2.0)
"""Per feature, the shop's mean counts as this many lines of a customer's or an item's own, which gives newcomers a
usual value. The prices of other items say nothing about an item's own."""
SETTLING_LINES = 10
ORDER_PAUSE = 86_400
"""After a longer pause, in seconds, lines with the same order id make a new order."""


def categories_among(columns: Mapping[str, str]) -> list[str]:
    """Of `events`, with their SQL types. Without quantities the item is taken as a place to pay, such as a terminal."""
    texts = [name for name, kind in columns.items() if kind == "VARCHAR"]
    further = sorted(set(texts) - {*NEEDED, *OPTIONAL, "event_id"})
    return further if "quantity" in columns else ["item_id", *further]


def feature_names(categories: Sequence[str]) -> tuple[str, ...]:
    return (*NAMES, *(f"{name.removesuffix('_id')} for this customer" for name in categories))


def compare_with_past(
    lines: pd.DataFrame, seconds: Floats, clock: Floats, categories: Sequence[str] = (), past: Past | None = None
) -> tuple[Floats, Floats]:
    """Per line and feature, the observed value, and its log ratio to the usual one or the hours between them.

    Less than usual costs nothing and counts as usual, except for the price of an item that has one.
    Each of `categories`, such as the country, gives how often the customer had its value, and how rare that makes it.
    The lines are added to `past`, and must be later than those in it.
    A line without a time gets NaN, and one with only a date has no hour.
    `lines` have their prices and amounts as the view `events` gives them.
    `seconds` and `clock` are each line's time since 1970, in UTC and on the local clock. A return counts by its size.
    """
    lines = lines.reindex(columns=lines.columns.intersection([*NEEDED, *OPTIONAL, *categories]).difference(["time"]))
    width = len(NAMES) + len(categories)
    past = past or Past(kinds_of(map(str, lines["type"].dropna().unique() if "type" in lines else ())))
    if not (seconds[1:] >= seconds[:-1]).all() or np.isnan(seconds[:1]).any():
        order = np.argsort(seconds, kind="stable")[: np.isfinite(seconds).sum()]
        timed = compare_with_past(lines.iloc[order], seconds[order], clock[order], categories, past)
        observed, difference = np.full((2, len(lines), width), np.nan)
        observed[order], difference[order] = timed
        return observed, difference
    observed, difference = np.empty((2, width, len(lines)))
    # A fresh array is writable, as a frame's is not, so that the loops are compiled for one kind only.
    seconds, user_keys = np.array(seconds), keys_of(lines, "user_id")
    user = past.codes("customers", user_keys)

    def usual(name: str, values: Floats, owner: Codes, prior: float, reach: float = np.inf) -> Floats:
        found, reaches = np.empty(len(values)), np.empty(len(values), np.float32)
        _usual(values, owner, seconds, prior, reach, past.sums(name, owner, 2), found, reaches)
        return found

    for feature, (values, owner) in enumerate(_sizes(lines, user_keys, user, seconds, past)):
        logs = np.log1p(values)
        logs -= usual(NAMES[feature], logs, owner, PRIOR_LINES[feature], np.inf if feature == PRICE else RESOLUTION)
        costless = logs < 0
        if feature == PRICE:
            strays = np.where(np.isnan(logs), np.nan, np.abs(logs) > RESOLUTION)
            costless &= usual("stray prices", strays, owner, PRICE_PRIOR) > STRAY_PRICES
        observed[feature], difference[feature] = values, np.where(costless, 0, logs)
    minute = ((clock / 60).astype(np.int64) % len(HOURS)).astype(np.int16)
    minute[_only_dates(seconds, clock, past)] = -1
    hours = np.append(HOURS, np.nan)
    sine, cosine = (
        usual(f"{part.__name__} of the hour", part(hours * np.pi / 12)[minute], user, PRIOR_LINES[HOUR])
        for part in (np.sin, np.cos)
    )
    observed[HOUR] = hours[minute]
    difference[HOUR] = (observed[HOUR] - np.arctan2(sine, cosine) * 12 / np.pi + 12) % 24 - 12
    for feature, column in enumerate(categories, len(NAMES)):
        value = keys_of(lines, column)
        who = user * (value != MISSING)
        pair = past.codes(f"values of {column}", pairs(user_keys, value) * (who != MISSING))
        uses, habits = past.sums(f"uses of {column}", pair, 2, np.int32), past.sums(f"moments of {column}", who, 2)
        observed[feature], shares = np.nan, np.full(len(lines), np.nan)
        _familiarity(pair, who, seconds, uses, habits, observed[feature], shares)
        # A normal variable is as rare at this many standard deviations.
        difference[feature] = RESOLUTION * np.sqrt(-2 * np.log(shares))
    return observed.T, difference.T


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


def _only_dates(seconds: Floats, clock: Floats, past: Past) -> NDArray[np.bool_]:
    """Lines at midnight, or whole days after the shop's previous moment, as when an export puts every date at noon.

    A day may be an hour longer or shorter, since the export's zone may have summer time.
    """
    times = np.append(past.arrays.get("latest moment", -np.inf), seconds)
    pause, past.arrays["latest moment"] = np.diff(times), times[-1:]
    moments = np.flatnonzero(pause)
    daily = np.isin(np.fmod(np.nan_to_num(pause[moments], posinf=1), 86_400), (0, 3600, 82_800))
    daily &= pause[moments] > 3600
    return np.asarray(np.repeat(daily, np.diff(moments, append=len(seconds))) | (clock % 86_400 == 0))


def _sizes(
    lines: pd.DataFrame, user_keys: Keys, user: Codes, seconds: Floats, past: Past
) -> Iterator[tuple[Floats, Codes]]:
    """Each feature but the hour, and whose history it is compared with."""
    kind, item = _kinds(lines, past.kinds), past.codes("items", keys_of(lines, "item_id"))
    actor_keys = pairs(user_keys, kind)
    yield _size(lines, "quantity"), item
    yield _size(lines, "price"), item
    values = _size(lines, "amount")
    # A view, or an order that was never paid, has no amount to set against the usual one.
    values[(values == 0) & np.isin(kind, [KINDS.index(one) for one in MONEYLESS + GOES_BACK])] = np.nan
    # Nobody knows what is usual for a guest. The item's quantity and price, and the order's total, still count.
    yield np.where(user == MISSING, np.nan, values), user
    totals, opens = _orders(keys_of(lines, "order_id"), actor_keys, user, seconds, np.nan_to_num(values), past)
    yield np.where(np.isnan(values), np.nan, totals), user
    actor = past.codes("actors", actor_keys * (user != MISSING))
    yield np.where(user == MISSING, np.nan, _within_an_hour(opens, actor, seconds, past)), actor


def _orders(
    order: Keys, actor: Keys, user: Codes, seconds: Floats, amounts: Floats, past: Past
) -> tuple[Floats, NDArray[np.bool_]]:
    """The total of each line's order so far, and whether the line opens the order.

    Without an order number, a customer's lines of one moment are an order, and a guest's line stands alone.
    """
    loose = order == MISSING
    unnumbered = np.where(user == MISSING, np.arange(len(user)), seconds.view(np.int64)) * STIR
    carried = past.arrays.get("open orders", np.empty(0, np.int64))
    codes, keys = pd.factorize(np.append(carried, pairs(np.where(loose, unnumbered, order), actor)))
    basket, sums = codes[len(carried) :], np.tile([0, -np.inf], (len(keys), 1))
    sums[: len(carried)] = past.sums("open totals", len(carried), 2)
    totals, opens = np.empty(len(user)), np.zeros(len(user), bool)
    _order_totals(amounts, basket, seconds, sums, totals, opens)
    still_open = sums[:, 1] >= seconds.max(initial=-np.inf) - ORDER_PAUSE
    still_open[basket[loose]] = False
    past.arrays["open orders"], past.arrays["open totals"] = keys[still_open], sums[still_open]
    return totals, opens


def _within_an_hour(opens: NDArray[np.bool_], actor: Codes, seconds: Floats, past: Past) -> Floats:
    """How many orders each line's actor opened in the hour up to it, those of its own moment included."""
    times = np.append(past.arrays.get("opening times", []), seconds[opens])
    openers = np.append(past.arrays.get("openers", actor[:0]), actor[opens])
    found, counts = np.empty(len(actor)), np.zeros(max(actor.max(initial=0), openers.max(initial=0)) + 1)
    _count_openings(times, openers, seconds, actor, counts, found)
    recent = times > seconds.max(initial=-np.inf) - 3600
    past.arrays["opening times"], past.arrays["openers"] = times[recent], openers[recent]
    return found


def _kinds(lines: pd.DataFrame, kinds: Mapping[str, Kind]) -> Codes:
    """Positions in `KINDS`. Each kind of event has its own orders, and its own count of them."""
    codes, types = pd.factorize(lines["type"]) if "type" in lines else (np.full(len(lines), -1, np.int8), [])
    return np.array([*(KINDS.index(kinds[str(text)]) for text in types), KINDS.index(Kind.OTHER)], np.int32)[codes]


def _size(lines: pd.DataFrame, column: str) -> Floats:
    return np.abs(lines[column].to_numpy(float, na_value=np.nan)) if column in lines else np.full(len(lines), np.nan)


@compiled()
def _usual(
    values: Floats,
    owner: Codes,
    seconds: Floats,
    prior: float,
    reach: float,
    sums: Floats,
    found: Floats,
    reaches: NDArray[np.float32],
) -> None:
    """`found` gets the mean of the owner's strictly earlier values, drawn toward the shop's by `prior` lines, or NaN.

    A value counts as no farther than `reach` from the usual one, or a few frauds would become the usual. The reach is
    wider while the owner has few lines. `sums` has each owner's sum and count, and the shop's under MISSING.
    """
    start = 0
    for line in range(len(values)):
        own = owner[line]
        total, count = (0.0, 0.0) if own == MISSING else (sums[own, 0], sums[own, 1])
        shop = sums[MISSING, 0] / sums[MISSING, 1] if sums[MISSING, 1] else np.nan
        found[line] = (total + prior * shop) / (count + prior) if count + prior else np.nan
        reaches[line] = reach * (1 + SETTLING_LINES / count) if count else np.inf
        if line + 1 < len(values) and seconds[line + 1] == seconds[line]:
            continue
        for added in range(start, line + 1):
            own, value = owner[added], values[added]
            if np.isfinite(value):
                sums[MISSING, 0] += value
                sums[MISSING, 1] += 1
                if own != MISSING:
                    if np.isfinite(reaches[added]):
                        value = min(max(value, found[added] - reaches[added]), found[added] + reaches[added])
                    sums[own, 0] += value
                    sums[own, 1] += 1
        start = line + 1


@compiled()
def _familiarity(
    pair: Codes, user: Codes, seconds: Floats, uses: NDArray[np.int32], habits: Floats, counts: Floats, shares: Floats
) -> None:
    """At how many strictly earlier moments the customer had each line's value, and which share of them that is.

    The share is at least that of the moments that brought them a new value, so a new terminal is ordinary for someone
    who always uses new ones. The shop's share counts as two moments. A customer without a past gets neither.
    `uses` has each pair's count of moments and the number of its latest, and `habits` each customer's moments and how
    many brought a new value. Under MISSING, both have the shop's.
    """
    start = 0
    for line in range(len(pair)):
        who = user[line]
        if who != MISSING and habits[who, 0] > 0:
            counts[line] = uses[pair[line], 0]
            novelty = (habits[who, 1] + 2 * (1 + habits[MISSING, 1]) / (2 + habits[MISSING, 0])) / (habits[who, 0] + 1)
            shares[line] = max(counts[line] / habits[who, 0], novelty)
        if line + 1 < len(pair) and seconds[line + 1] == seconds[line]:
            continue
        uses[MISSING, 1] += 1
        for added in range(start, line + 1):
            own, who = pair[added], user[added]
            if who != MISSING and uses[own, 1] < uses[MISSING, 1]:
                if habits[who, 0] > 0:
                    habits[MISSING, 0] += 1
                    if uses[own, 0] == 0:
                        habits[who, 1] += 1
                        habits[MISSING, 1] += 1
                habits[who, 0] += 1
                uses[own, 0] += 1
                uses[own, 1] = uses[MISSING, 1]
        start = line + 1


@compiled()
def _order_totals(
    amounts: Floats, basket: NDArray[np.intp], seconds: Floats, sums: Floats, totals: Floats, opens: NDArray[np.bool_]
) -> None:
    """`sums` has each basket's total, and the time of its latest line. A total includes the line's whole moment."""
    added = 0
    for line in range(len(amounts)):
        while added < len(amounts) and seconds[added] <= seconds[line]:
            own = basket[added]
            if seconds[added] - sums[own, 1] > ORDER_PAUSE:
                opens[added], sums[own, 0] = True, 0
            sums[own, 0] += amounts[added]
            sums[own, 1] = seconds[added]
            added += 1
        totals[line] = sums[basket[line], 0]


@compiled()
def _count_openings(
    times: Floats, openers: Codes, seconds: Floats, actor: Codes, counts: Floats, found: Floats
) -> None:
    added, dropped = 0, 0
    for line in range(len(seconds)):
        while added < len(times) and times[added] <= seconds[line]:
            counts[openers[added]] += 1
            added += 1
        while dropped < added and times[dropped] <= seconds[line] - 3600:
            counts[openers[dropped]] -= 1
            dropped += 1
        found[line] = counts[actor[line]]
