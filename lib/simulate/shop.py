"""A simulated shop with planted customer types, tastes, trends, launches, returns and fraud."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nightmill.lib.simulate.catalogue import DEPARTMENTS, TASTES, Catalogue, Ints, make_catalogue
from nightmill.lib.simulate.clock import DAY, HOUR, timestamps

# `orders`, `lines` (per order) and `quantity` (per line) are means. A type buys from `first` to `last` of the period.
CUSTOMER_TYPES = pd.DataFrame(
    [
        ("loyal", 0.15, 26.0, 5.0, 3.0, 0.0, 1.0),
        ("regular", 0.30, 9.0, 3.5, 1.3, 0.0, 1.0),
        ("lapsed", 0.25, 5.0, 3.5, 1.3, 0.0, 0.45),
        ("newcomer", 0.20, 1.4, 3.0, 1.2, 0.85, 1.0),
        ("bulk", 0.10, 4.0, 8.0, 12.0, 0.3, 1.0),
    ],
    columns=["name", "share", "orders", "lines", "quantity", "first", "last"],
)
COUNTRIES = ("United Kingdom", "Germany", "France", "Spain", "Netherlands")
GUEST = -1
GUEST_ORDERS = 0.08
RETURNED_LINES = 0.02
FAVOURITES = 3
TREND_DAYS = 21
TREND_PEAK = 0.15
"""The share of the last day's lines that go to trending items."""


@dataclass(frozen=True)
class Shop:
    """Four input tables, and the truth that was planted in them. There are about 35 events and 15 ratings per user."""

    events: pd.DataFrame
    """Order lines in time order. A return has a negative quantity and an order id that starts with `R`."""
    ratings: pd.DataFrame
    users: pd.DataFrame
    items: pd.DataFrame
    customer_types: pd.Series
    """By user id, a name from `CUSTOMER_TYPES`."""
    user_tastes: pd.Series
    """By user id, the department that the user buys most from and rates best."""
    item_tastes: pd.Series
    """By item id, its department."""
    trending_items: tuple[str, ...]
    """Items that sell more and more over the last `TREND_DAYS`."""
    launches: pd.Series
    """By item id, when it went on sale. Only the items that were launched late are listed."""
    fraud_orders: tuple[str, ...]
    """Ids of orders for very many of a dear item, placed in the small hours."""


def simulate_shop(
    *, users: int = 2000, items: int = 500, days: int = 180, busy: float = 1, seed: int = 0, part: int = 0
) -> Shop:
    """`busy` scales how often everyone orders. Time and memory grow with the rows, never with users × items.

    The parts 1, 2 and so on of a seed have the same items, and each has customers of its own.
    """
    if users < 1 or items < TASTES or days < 7:
        raise ValueError(f"A shop needs at least 1 user, {TASTES} items and 7 days; got {users}, {items} and {days}.")
    item_rng = np.random.default_rng(seed)
    rng = np.random.default_rng([seed, part]) if part else item_rng
    catalogue = make_catalogue(items, days, item_rng)
    people = _people(users, catalogue, rng)
    orders = _orders(people, days, busy, rng)
    trending = _trending(catalogue, item_rng)
    honest = _lines(orders, people, catalogue, trending, days, rng)
    fraud = _fraud(orders, catalogue, days, rng)
    lines = pd.concat([honest, fraud, _returns(honest, days, rng)]).sort_values("second", kind="stable")
    ratings = _ratings(honest, people, catalogue, days, rng)

    user_ids, item_ids = _ids("U", np.arange(users)), _ids("P", item_rng.permutation(items))
    order_numbers = rng.permutation(len(orders) + len(fraud))
    order_ids = pa.concat_arrays([_ids("O", order_numbers), _ids("R", order_numbers)])
    countries, departments = pa.array(COUNTRIES), np.array(list(DEPARTMENTS))
    user, item, late = lines["user"].to_numpy(), lines["item"].to_numpy(), catalogue.launch_day > 0
    user_index, item_index = pd.Index(user_ids.to_pandas()), pd.Index(item_ids.to_pandas())
    available = item_rng.random(items) > 0.02
    available[trending] = True
    return Shop(
        events=_frame(
            user_id=user_ids.take(pa.array(user, mask=user == GUEST)),
            item_id=item_ids.take(item),
            time=timestamps(lines["second"], days),
            order_id=order_ids.take((lines["order"] + (lines["quantity"] < 0) * len(order_numbers)).to_numpy()),
            quantity=lines["quantity"].to_numpy(),
            price=catalogue.price[item].round(2),
            country=countries.take(lines["country"].to_numpy()),
        ),
        ratings=_frame(
            user_id=user_ids.take(ratings["user"].to_numpy()),
            item_id=item_ids.take(ratings["item"].to_numpy()),
            rating=ratings["rating"].to_numpy(),
            time=timestamps(ratings["second"], days),
        ),
        users=_frame(
            user_id=user_ids,
            country=countries.take(people["country"].to_numpy()),
            age=people["age"].to_numpy(),
            newsletter=departments[people["newsletter"]],
        ),
        items=_frame(item_id=item_ids, **catalogue.describe(item_rng), available=available | late),
        customer_types=pd.Series(CUSTOMER_TYPES["name"].to_numpy()[people["type"]], user_index),
        user_tastes=pd.Series(departments[people["taste"]], user_index),
        item_tastes=pd.Series(departments[catalogue.taste], item_index),
        trending_items=tuple(item_index[trending]),
        launches=pd.Series(timestamps(catalogue.launch_day[late] * DAY, days), item_index[late]),
        fraud_orders=tuple(order_ids.take(fraud["order"].to_numpy()).to_pylist()),
    )


def _people(users: int, catalogue: Catalogue, rng: np.random.Generator) -> pd.DataFrame:
    taste = rng.integers(TASTES, size=users)
    anywhere = rng.choice(len(COUNTRIES), users, p=[0.5, 0.2, 0.15, 0.1, 0.05])
    return pd.DataFrame(
        {
            "type": rng.choice(len(CUSTOMER_TYPES), users, p=CUSTOMER_TYPES["share"]),
            "taste": taste,
            "niche": taste * catalogue.niches + rng.integers(catalogue.niches, size=users),
            "generosity": rng.normal(0, 0.35, users),
            "country": np.where(rng.random(users) < 0.3, taste % len(COUNTRIES), anywhere),
            "age": rng.normal(26 + 5 * taste, 6).clip(18, 90).round().astype(int),
            "newsletter": np.where(rng.random(users) < 0.6, taste, rng.integers(TASTES, size=users)),
        }
    )


def _orders(people: pd.DataFrame, days: int, busy: float, rng: np.random.Generator) -> pd.DataFrame:
    """A row per order. A guest shops like `buyer`, a customer picked at random, but in small amounts."""
    profile = {name: column.to_numpy()[people["type"]] for name, column in CUSTOMER_TYPES.drop(columns="name").items()}
    counts = np.maximum(1, np.rint(busy * profile["orders"] * rng.lognormal(0, 0.2, len(people)))).astype(int)
    user = np.repeat(np.arange(len(people)), counts)
    # One order in each equal part of the user's active period: customers order at regular intervals.
    part = (np.arange(len(user)) - (counts.cumsum() - counts)[user] + rng.random(len(user))) / counts[user]
    when = profile["first"][user] + part * (profile["last"] - profile["first"])[user]
    guests = int(GUEST_ORDERS * len(user))
    buyer = np.concatenate([user, rng.integers(len(people), size=guests)])
    day = (np.concatenate([when, rng.random(guests)]) * days).astype(int)
    return pd.DataFrame(
        {
            "user": np.concatenate([user, np.full(guests, GUEST)]),
            "buyer": buyer,
            "country": people["country"].to_numpy()[buyer],
            "second": day * DAY + (rng.triangular(7, 14, 23, len(buyer)) * HOUR).astype(int),
            "lines": 1 + rng.poisson(np.concatenate([profile["lines"][user], np.full(guests, 2.5)]) - 1),
            "quantity": np.concatenate([profile["quantity"][user], np.full(guests, 1.2)]),
        }
    )


def _trending(catalogue: Catalogue, rng: np.random.Generator) -> Ints:
    """A few items that sold modestly before."""
    modest = np.flatnonzero((catalogue.launch_day == 0) & (catalogue.popularity <= np.median(catalogue.popularity)))
    return rng.permutation(modest)[: int(np.clip(len(catalogue.niche) // 100, 3, 20))]


def _choose(niche: Ints, day: Ints, shares: tuple[float, ...], catalogue: Catalogue, rng: np.random.Generator) -> Ints:
    """Items on sale that day, from the user's niche, their taste or the whole shop, in these `shares`."""
    width = rng.choice([1, catalogue.niches, catalogue.niches * TASTES], len(niche), p=shares)
    item = catalogue.draw(niche // width * width, width, rng)
    early = catalogue.launch_day[item] > day
    item[early] = catalogue.draw(catalogue.niche[item[early]], 1, rng, late=False)
    return item


def _lines(
    orders: pd.DataFrame,
    people: pd.DataFrame,
    catalogue: Catalogue,
    trending: Ints,
    days: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    order = np.repeat(np.arange(len(orders)), orders["lines"])
    buyer, day = orders["buyer"].to_numpy()[order], orders["second"].to_numpy()[order] // DAY
    niche = people["niche"].to_numpy()
    item = _choose(niche[buyer], day, (0.4, 0.35, 0.25), catalogue, rng)

    favourites = catalogue.draw(np.repeat(niche, FAVOURITES), 1, rng, late=False)
    again = rng.random(len(item)) < 0.25
    item[again] = favourites[buyer[again] * FAVOURITES + rng.integers(FAVOURITES, size=again.sum())]
    swayed = rng.random(len(item)) < TREND_PEAK * (1 - (days - 1 - day) / min(TREND_DAYS, days / 3))
    item[swayed] = rng.choice(trending, swayed.sum())

    pairs = np.sort(order * len(catalogue.niche) + item)
    order, item = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], len(catalogue.niche))  # An order names an item once.
    lines = orders[["user", "country", "second"]].take(order).reset_index(drop=True)
    return lines.assign(order=order, item=item, quantity=1 + rng.poisson(orders["quantity"].to_numpy()[order] - 1))


def _fraud(orders: pd.DataFrame, catalogue: Catalogue, days: int, rng: np.random.Generator) -> pd.DataFrame:
    """One-line orders from real customers' accounts, spread evenly over the period."""
    count = max(6, len(orders) // 2000)
    victims = orders[orders["user"] != GUEST].sample(count, replace=True, random_state=rng)
    dear = np.argsort(catalogue.price * (catalogue.launch_day == 0))[-max(3, len(catalogue.price) // 50) :]
    day = np.linspace(days - 1, 0, count, endpoint=False).astype(int)
    return victims[["user", "country"]].assign(
        second=day * DAY + rng.integers(2 * HOUR, 5 * HOUR, count),
        order=len(orders) + np.arange(count),
        item=rng.choice(dear, count),
        quantity=rng.integers(150, 400, count),
    )


def _returns(lines: pd.DataFrame, days: int, rng: np.random.Generator) -> pd.DataFrame:
    """Whole lines, sent back a few days after their order."""
    back = lines[rng.random(len(lines)) < RETURNED_LINES]
    back = back.assign(second=back["second"] + (2 + back["order"] % 7) * DAY, quantity=-back["quantity"])
    return back[back["second"] < days * DAY]


def _ratings(
    lines: pd.DataFrame, people: pd.DataFrame, catalogue: Catalogue, days: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Users rate some of what they buy and of what they look at on the same visit, each item once."""
    visits = lines[(lines["user"] != GUEST) & (rng.random(len(lines)) < 0.5)]
    user, second = visits["user"].to_numpy(), visits["second"].to_numpy()
    niche = people["niche"].to_numpy()[user]
    looked_at = _choose(niche, second // DAY, (0.1, 0.1, 0.8), catalogue, rng)
    item = np.where(rng.random(len(user)) < 0.5, visits["item"], looked_at)
    # Departments lie on a circle: users like their own, do not mind its neighbours, and dislike the far side.
    affinity = np.cos(2 * np.pi * (catalogue.taste[item] - people["taste"].to_numpy()[user]) / TASTES)
    liking = 3 + 0.9 * affinity + 0.4 * (catalogue.niche[item] == niche) + catalogue.quality[item]
    stars = rng.normal(liking + people["generosity"].to_numpy()[user], 0.45).round().clip(1, 5)
    second = second + rng.integers(60, HOUR, len(user))
    ratings = pd.DataFrame({"user": user, "item": item, "rating": stars, "second": second})
    return ratings.sort_values("second", kind="stable").drop_duplicates(["user", "item"])


def _ids(prefix: str, numbers: Ints) -> pa.Array:
    digits = pc.utf8_lpad(pa.array(numbers + 1).cast(pa.string()), max(4, len(str(len(numbers)))), "0")
    return pc.binary_join_element_wise(prefix, digits, "")


def _frame(**columns: Any) -> pd.DataFrame:
    """Going through Arrow spares a Python object per id."""
    return pa.table(columns).to_pandas()
