"""Events and ratings as one log of arrays in time order, with what is known about its users and items."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from nightmill.lib.recommend.arrays import Flags, Floats, Ints, Texts, taken
from nightmill.lib.recommend.data.tags import Tags
from nightmill.lib.recommend.kernels.top_k import grouped

GOLDEN_RATIO = (5**0.5 - 1) / 2
UNTIMED_DAYS = 100.0
"""Where no row has a time, each user's ratings are spread over this many made-up days, in a shuffled order."""


@dataclass(frozen=True)
class Rows:
    """A column may be `constant` and read-only, as `rating` is in a log of events."""

    user: Ints
    """-1 for a guest."""
    item: Ints
    day: Floats
    """Days since 1970, ascending."""
    weight: Floats
    """An event's weight by its type. 0 for a return, and 1 for a rating."""
    rating: Floats
    """NaN for an event."""
    units: Floats
    """How many were bought; negative for a return, and 0 for anything else."""
    price: Floats
    country: Ints
    """A position in `Dataset.countries`, or -1, in the smallest type that holds it."""

    def __len__(self) -> int:
        return len(self.day)

    def __getitem__(self, which: Any) -> "Rows":
        return Rows(*(taken(getattr(self, field.name), which) for field in fields(self)))


@dataclass(frozen=True)
class Dataset:
    """Users and items are numbered as they first appear, so an earlier moment's vocabularies are a prefix of these."""

    rows: Rows
    now: float
    timed: bool
    user_ids: Texts
    item_ids: Texts
    countries: Texts
    user_country: Ints
    user_tags: Tags
    item_tags: Tags
    categories: Tags
    titles: Texts
    """The item's id where it has no title."""
    available: Flags
    first_day: Floats
    """The day of each item's first row, or NaN. A sample of the users keeps that of the whole log."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_ids), len(self.item_ids)

    def before(self, day: float) -> "Dataset":
        """The data as it stood then. Catalogues have no dates, so only items with a row by then are known."""
        rows = self.rows[: np.searchsorted(self.rows.day, day)]
        users, items = int(rows.user.max(initial=-1)) + 1, int((self.first_day < day).sum())
        return replace(
            self,
            rows=rows,
            now=day,
            user_ids=self.user_ids[:users],
            item_ids=self.item_ids[:items],
            user_country=self.user_country[:users],
            user_tags=self.user_tags.head(users),
            item_tags=self.item_tags.head(items),
            categories=self.categories.head(items),
            titles=self.titles[:items],
            available=np.ones(items, bool),
            first_day=self.first_day[:items],
        )

    @cached_property
    def by_user(self) -> tuple[Ints, Ints]:
        """The positions of the users' rows, by user and then in time order, and where each user's begin among them."""
        return grouped(self.rows.user, len(self.user_ids))

    def of_users(self, users: range) -> "Dataset":
        """These users alone, numbered from 0. Their rows are by user, and only then in time order."""
        order, starts = self.by_user
        rows = self.rows[order[starts[users.start] : starts[users.stop]]]
        return self._with(replace(rows, user=rows.user - np.int32(users.start)), slice(users.start, users.stop))

    def sample(self, most_rows: int, fewest_users: int = 0, needed: Ints | None = None) -> "Dataset":
        """About so many rows: all those of some users, and as large a share of the guests'. Every item stays, and so
        do the `needed` users."""
        if (share := max(most_rows / len(self.rows), fewest_users / max(len(self.user_ids), 1))) >= 1:
            return self

        def spread_evenly(count: int) -> Flags:
            return np.asarray(np.arange(count) * GOLDEN_RATIO % 1 < share)

        chosen, guests = spread_evenly(len(self.user_ids)), self.rows.user < 0
        chosen[[] if needed is None else needed[needed >= 0]] = True
        kept = np.append(chosen, False)[self.rows.user]
        kept[guests] = spread_evenly(int(guests.sum()))
        rows, numbers = self.rows[np.flatnonzero(kept)], np.append(np.cumsum(chosen) - 1, -1).astype(np.int32)
        return self._with(replace(rows, user=numbers[rows.user]), np.flatnonzero(chosen))

    def _with(self, rows: Rows, users: Ints | slice) -> "Dataset":
        tags, ids, countries = (
            Tags(self.user_tags.matrix[users], self.user_tags.names),
            self.user_ids,
            self.user_country,
        )
        return replace(self, rows=rows, user_ids=ids[users], user_country=countries[users], user_tags=tags)
