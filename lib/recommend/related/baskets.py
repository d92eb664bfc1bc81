"""Baskets: the items of an order, or of a session where there are no orders."""

from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
from scipy import sparse

from nightmill.lib.core.event_types import Kind
from nightmill.lib.core.events import LINES
from nightmill.lib.recommend.arrays import Flags, Floats, Ints, find, positions, reduced
from nightmill.lib.recommend.data.dataset import Dataset, Rows
from nightmill.lib.recommend.data.history import Target
from nightmill.lib.recommend.kernels.top_k import order_by

LARGEST = 100
"""A larger basket is left out. It costs the square of its size, and says little of what goes with what."""
SESSION_GAP = 30 / 1440
"""Half an hour without a like ends a session."""
ENOUGH = 0.1
"""Orders give way to sessions of purchases, and those to sessions of any likes, below this share of them."""
ENOUGH_LINES, LINES_PER_ITEM = 4_000_000, 80
"""Baskets are made from the latest rows, as many as the larger of these asks for."""
MEASURED_AT, MEASURED_LINES = 5, 100_000


@dataclass(frozen=True)
class Baskets:
    """Those of 2 to `LARGEST` items, in time order."""

    items: sparse.csr_array
    """Baskets × items, 1 where the basket holds the item."""
    day: Floats
    by_guest: Flags

    @classmethod
    def of(cls, basket: Ints, item: Ints, day: Floats, by_guest: Flags, items: int) -> "Baskets":
        """From one entry for each line."""
        count = int(basket.max(initial=-1)) + 1
        held = sparse.csr_array((np.ones(len(item), np.float32), (basket, item)), (count, items))
        held.data[:] = 1
        every = cls(held, reduced(np.fmax, basket, day, count), np.bincount(basket, by_guest, count) > 0)
        kept = np.flatnonzero((every.sizes >= 2) & (every.sizes <= LARGEST))
        return every[kept[np.argsort(every.day[kept], kind="stable")]]

    def __len__(self) -> int:
        return len(self.day)

    def __getitem__(self, which: Any) -> "Baskets":
        return Baskets(self.items[which], self.day[which], self.by_guest[which])

    @property
    def sizes(self) -> Ints:
        return np.asarray(np.diff(self.items.indptr))

    def latest(self, lines: int) -> "Baskets":
        return self[np.searchsorted(self.items.indptr, self.items.nnz - lines) :]

    def sample(self) -> "Baskets":
        """Enough to measure on, evenly spread."""
        return self[:: self.items.nnz // MEASURED_LINES + 1]

    def precision(self, lists: Ints) -> Floats:
        """For each basket, the share of its items' first five listed items that it holds. `lists` is items × n."""
        basket = np.repeat(np.arange(len(self)), self.sizes)
        first, listed = basket * self.items.shape[1], lists[self.items.indices, :MEASURED_AT]
        held = find(first + self.items.indices, (first[:, None] + listed).ravel()).reshape(listed.shape)
        hits = ((held >= 0) & (listed >= 0)).sum(axis=1)
        return np.asarray(np.bincount(basket, hits, len(self)) / (MEASURED_AT * self.sizes))


def read_orders(db: duckdb.DuckDBPyConnection, data: Dataset) -> Baskets:
    """An order is a customer's, or a guest's, purchases with one `order_id`."""
    latest = _latest_rows(data)
    lines = db.sql(
        f"""
        select hash(user_id, order_id) as basket, item_id, epoch(time) / 86400 as day, user_id is null as by_guest
        from {LINES} where kind = '{Kind.PURCHASE}' and units > 0 and order_id is not null and item_id is not null
            and ($since::double is null or epoch(time) / 86400 >= $since)
        """,
        params={"since": latest.day[0] if len(latest) < len(data.rows) else None},
    ).to_arrow_table()
    ids = lines["item_id"].dictionary_encode().combine_chunks()
    item = positions(data.item_ids, ids.dictionary.to_pandas())[ids.indices.to_numpy()]
    day = lines["day"].to_numpy()
    # As in the dataset, a line without a time, or dated after now, comes before all others.
    day = np.where(day <= data.now + 1e-6, day, data.rows.day[0])
    basket = np.unique(lines["basket"].to_numpy(), return_inverse=True)[1]
    return Baskets.of(basket, item, day, lines["by_guest"].to_numpy(), len(data.item_ids))


def baskets_of(data: Dataset, target: Target, orders: Baskets | None) -> tuple[str, Baskets]:
    """What they are made from, and the baskets: orders, else sessions of purchases, else sessions of any likes."""
    rows = _latest_rows(data)
    liked = target.liked(rows) & (rows.user >= 0)
    bought = _sessions(data, rows[liked & (rows.units > 0)])
    if orders and orders.items.nnz >= ENOUGH * bought.items.nnz:
        return "orders", orders
    visits = _sessions(data, rows[liked])
    return "sessions", bought if len(bought) >= ENOUGH * len(visits) else visits


def _latest_rows(data: Dataset) -> Rows:
    return data.rows[-max(ENOUGH_LINES, LINES_PER_ITEM * len(data.item_ids)) :]


def _sessions(data: Dataset, rows: Rows) -> Baskets:
    """Where no row has a time, all that a user liked is one session."""
    order = order_by(rows.user, len(data.user_ids), rows.day)
    user, day = rows.user[order], rows.day[order]
    opens = (np.diff(user, prepend=-1) != 0) | (data.timed & (np.diff(day, prepend=-np.inf) > SESSION_GAP))
    return Baskets.of(np.cumsum(opens) - 1, rows.item[order], day, user < 0, len(data.item_ids))
