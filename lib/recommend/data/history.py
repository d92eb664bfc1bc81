"""Who took and liked what up to one moment, in the shapes that models and features need."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.arrays import Flags, Floats, Ints, find, rank_within, reduced, shares, taken, unit_rows
from nightmill.lib.recommend.data.dataset import UNTIMED_DAYS, Dataset, Rows
from nightmill.lib.recommend.data.tags import Tags
from nightmill.lib.recommend.kernels.top_k import order_by

Auto = Literal["auto"]
REPEAT_SHARE = 0.1
LIKE_SHARE = 0.7
NO_SCALE = 0.0
"""The value of `like_at: auto` where there are no ratings."""
FADED = 0.01
"""The least weight of an old like, so that a user who has long been inactive keeps their taste."""
NEW_HORIZONS = 2
CONTENT_TAGS = 20_000
BUSIEST = 50
"""No user counts for more in popularity than this many median users, which limits the effect of bots."""


@dataclass(frozen=True)
class Target:
    """What the lists should predict: the items that a user will like in the next `horizon` days."""

    horizon: float
    repeats: bool
    like_at: float

    def liked(self, rows: Rows) -> Flags:
        return (rows.weight > 0) & ~(rows.rating < np.float32(self.like_at))

    @classmethod
    def infer(cls, data: Dataset, horizon: float, repeats: bool | Auto, like_at: float | Auto) -> "Target":
        return cls(
            horizon=horizon if data.timed else UNTIMED_DAYS / 5,
            repeats=_repeat_share(data) >= REPEAT_SHARE if repeats == "auto" else repeats,
            like_at=_like_at(data.rows.rating) if like_at == "auto" else like_at,
        )

    def updated(self, data: Dataset, repeats: bool | Auto, like_at: float | Auto) -> "Target":
        """What is `auto` stays as training found it, unless training had no ratings to go by."""
        if like_at == "auto":
            like_at = _like_at(data.rows.rating) if self.like_at == NO_SCALE else self.like_at
        return Target(self.horizon, self.repeats if repeats == "auto" else repeats, like_at)


def _like_at(ratings: Floats) -> float:
    given = ratings[~np.isnan(ratings)]
    if not len(given):
        return NO_SCALE
    if not given.any():
        return 1.0
    values = np.unique(given)
    if len(values) == 2 and values[1] <= 2:
        return float(values[1])
    # A stray 99 among stars must not move the top of the scale.
    low, high = min(float(values[0]), 0), float(np.quantile(given, 0.999, method="higher"))
    return round(low + LIKE_SHARE * (high - low), 6)


def _repeat_share(data: Dataset) -> float:
    """The share of users' events that come back to an item of an earlier day."""
    rows = data.rows
    order, new_pair = _by_pair(data, (rows.user >= 0) & (rows.weight > 0) & np.isnan(rows.rating))
    new_day = np.diff(np.floor(rows.day[order]), prepend=-1) != 0
    return float((new_day & ~new_pair).sum() / max((new_day | new_pair).sum(), 1))


def _by_pair(data: Dataset, chosen: Flags) -> tuple[Ints, Flags]:
    """The chosen rows' positions by user, item and time, and which of them open a new pair."""
    user, item = data.rows.user[chosen], data.rows.item[chosen]
    order = order_by(user, data.shape[0], item)
    opens = (np.diff(user[order], prepend=-1) != 0) | (np.diff(item[order], prepend=-1) != 0)
    return np.flatnonzero(chosen)[order], opens


class History:
    """The dataset's rows by pair of user and item.

    A *like* is a row that the target counts as one, unless the user's latest rating of the item is low or all that they
    bought of it went back. Several likes of one item by one user on one day count once, with the highest weight.
    """

    def __init__(self, data: Dataset, target: Target) -> None:
        self.data, self.target = data, target
        self.users, self.items = data.shape
        order, starts = _by_pair(data, data.rows.user >= 0)
        rows, pair = data.rows[order], np.cumsum(starts, dtype=np.int32) - 1
        del order
        self.pair_user, self.pair_item = rows.user[starts], rows.item[starts]
        self.pair_count = len(self.pair_user)

        rated = np.flatnonzero(~np.isnan(rows.rating))
        latest = rated[np.diff(pair[rated], append=-1) != 0]
        self.ratings = rows[latest]
        """Each user's latest rating of each item."""
        self.pair_rating = np.full(self.pair_count, np.nan, np.float32)
        self.pair_rating[pair[latest]] = rows.rating[latest]
        self.pair_units = self._summed(pair, rows.units).astype(np.float32)
        sent_back = (self._summed(pair, rows.units < 0) > 0) & (self.pair_units <= 0)
        self.pair_disliked: Flags = sent_back | (self.pair_rating < np.float32(target.like_at))

        liked = np.flatnonzero(target.liked(rows) & ~self.pair_disliked[pair])
        same_day = (np.diff(pair[liked], prepend=-1) == 0) & (np.diff(np.floor(rows.day[liked]), prepend=-1) == 0)
        first = np.flatnonzero(~same_day)
        weight, liked, columns = np.maximum.reduceat(rows.weight[liked], first), liked[first], dict(vars(rows))
        del rows, first  # Each column is let go as its likes are taken.
        self.likes = Rows(**{name: taken(columns.pop(name), liked) for name in list(columns)} | {"weight": weight})
        """Members' likes, by user, item and day."""
        self.like_pair: Ints = pair[liked]
        self.guest_likes = data.rows[(data.rows.user < 0) & target.liked(data.rows)]

    def of_users(self, data: Dataset) -> "History":
        """The history of `data`, which is some of the users. What is known of the items stays this one's."""
        own = History(data, self.target)
        own.item_profiles, own.liked_lately = self.item_profiles, self.liked_lately
        own.fans, own.season_popularity = self.fans, self.season_popularity
        return own

    @cached_property
    def pair_keys(self) -> Ints:
        return self.pair_user.astype(np.int64) * self.items + self.pair_item

    @cached_property
    def fans(self) -> Floats:
        """Per item, how many users liked it."""
        return np.bincount(self.pair_item, ~np.isnan(self.pair_last_day), self.items).astype(float)

    @cached_property
    def season_popularity(self) -> Floats:
        return self.popularity(4 * self.target.horizon)

    @cached_property
    def excluded(self) -> sparse.csr_array:
        """Users × items: what must not be recommended to the user."""
        return self.matrix(self.pair_disliked if self.target.repeats else np.ones(self.pair_count))

    @cached_property
    def activity(self) -> Ints:
        """Each user's number of likes."""
        return np.bincount(self.likes.user, minlength=self.users)

    @cached_property
    def has_likes_or_tags(self) -> Flags:
        return np.asarray((self.activity > 0) | (np.diff(self.data.user_tags.matrix.indptr) > 0))

    @cached_property
    def learnable(self) -> bool:
        """Whether users liked two items or more, which is the least that a model of likes needs."""
        return bool((self.likes.item != self.likes.item[:1]).any())

    @cached_property
    def influence(self) -> Floats:
        """Each user's weight in popularity: 1, or less for an implausibly active one."""
        active = self.activity[self.activity > 0]
        most = BUSIEST * (np.median(active) if len(active) else 1)
        return np.asarray(np.minimum(1, most / np.maximum(self.activity, 1)))

    @cached_property
    def time_order(self) -> Ints:
        """Positions in `likes`: by user as there, then in time order."""
        return order_by(self.likes.user, self.users, self.likes.day).astype(np.int32)

    @cached_property
    def pair_last_day(self) -> Floats:
        """The day of the pair's latest like, or NaN."""
        return reduced(np.fmax, self.like_pair, self.likes.day, self.pair_count)

    @cached_property
    def pair_recency(self) -> Ints:
        """0 for the user's latest liked item, 1 for the one before, and so on. Items not liked come last."""
        order = order_by(self.pair_user, self.users, np.fmin(-self.pair_last_day, np.inf))
        ranks = np.empty(len(order), np.int32)
        ranks[order] = rank_within(self.pair_user[order])
        return ranks

    @cached_property
    def is_new(self) -> Flags:
        """Per item, whether it has no row yet, or had its first within the last `NEW_HORIZONS`."""
        lately = self.data.now - self.data.first_day <= NEW_HORIZONS * self.target.horizon
        return np.asarray(np.isnan(self.data.first_day) | (lately & self.data.timed))

    @cached_property
    def liked_lately(self) -> Flags:
        """Per item, whether anyone liked it within the last horizon."""
        lately = np.zeros(self.items, bool)
        for likes in (self.likes, self.guest_likes):
            lately[likes.item[self.decay(likes.day, self.target.horizon) >= 1 / 2]] = True
        return lately

    @cached_property
    def item_profiles(self) -> sparse.csr_array:
        return self.data.item_tags.shared(CONTENT_TAGS).profiles()

    @cached_property
    def content(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Users × tags and items × tags, in rows of length 1: their product is how well an item fits a user's likes."""
        return self._tastes(self.item_profiles), self.item_profiles

    def content_among(self, tags: Tags) -> tuple[sparse.csr_array, sparse.csr_array]:
        """`content` for a catalogue that may go on after this history's items."""
        items = tags.shared(CONTENT_TAGS).profiles()
        return self._tastes(items[: self.items]), items

    def _tastes(self, profiles: sparse.csr_array) -> sparse.csr_array:
        return unit_rows(self.taste(8 * self.target.horizon) @ profiles)

    def among_latest(self, count: int) -> Flags:
        """Per pair, whether the item is among the last `count` that the user liked."""
        return (self.pair_recency < count) & ~np.isnan(self.pair_last_day)

    def matrix(self, values: Floats | Flags) -> sparse.csr_array:
        """Users × items from one value per pair, without the zeros."""
        kept = values != 0
        starts = np.searchsorted(self.pair_user[kept], np.arange(self.users + 1, dtype=np.int32)).astype(np.int32)
        return sparse.csr_array((values[kept].astype(np.float32), self.pair_item[kept], starts), self.data.shape)

    def pairs(self, users: Ints, items: Ints) -> Ints:
        """The position of each pair, or -1 where the user never touched the item."""
        return find(self.pair_keys, users.astype(np.int64) * self.items + items)

    def decay(self, days: Floats, half_life: float) -> Floats:
        fades = self.data.timed and half_life < np.inf
        return np.exp2((days - self.data.now) / half_life) if fades else np.ones(len(days))

    def strength(self, half_life: float) -> Floats:
        """Per pair, the likes' weights summed with older ones fading."""
        return self._summed(self.like_pair, self.likes.weight * (FADED + self.decay(self.likes.day, half_life)))

    def taste(self, half_life: float) -> sparse.csr_array:
        """Users × items: `strength`, with repeats counting less than in full."""
        return self.matrix(np.log1p(self.strength(half_life)))

    def votes(self, half_life: float) -> tuple[Floats, Floats]:
        """What each of `likes` and of `guest_likes` adds to its item's popularity."""
        members = self.likes.weight * self.influence[self.likes.user] * self.decay(self.likes.day, half_life)
        return members, self.guest_likes.weight * self.decay(self.guest_likes.day, half_life)

    def item_votes(self, half_life: float) -> tuple[Floats, Floats]:
        """`votes`, summed by item."""
        members, guests = self.votes(half_life)
        by_members = np.bincount(self.likes.item, members, self.items).astype(float)
        return by_members, np.bincount(self.guest_likes.item, guests, self.items).astype(float)

    def popularity(self, half_life: float) -> Floats:
        """Each item's share of the likes, with older ones fading."""
        return shares(np.add(*self.item_votes(half_life)))

    def _summed(self, pair: Ints, values: Floats | Flags) -> Floats:
        return np.bincount(pair, values, self.pair_count).astype(float)
