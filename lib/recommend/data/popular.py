"""What is popular now: overall, in each country and in each category. Guests count."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from nightmill.lib.recommend.arrays import Flags, Floats, Ints
from nightmill.lib.recommend.data.history import History

LONG_RUN = 1e-4
"""The part of all-time popularity, which orders the items that nobody has liked lately."""


@dataclass(frozen=True)
class Popular:
    """Shares of the likes. Items that are not allowed have none."""

    overall: Floats
    order: Ints
    """Every allowed item, the most popular first."""
    by_country: sparse.csr_array
    by_category: sparse.csr_array


def popular_items(history: History, horizons: float, allowed: Flags) -> Popular:
    """Likes fade with a half-life of so many `horizons`."""
    data, likes, guests, half_life = history.data, history.likes, history.guest_likes, horizons * history.target.horizon
    overall = (history.popularity(half_life) + LONG_RUN * history.popularity(np.inf)) * allowed
    order = np.argsort(-overall, kind="stable")

    # A country has fewer likes than the whole, so it needs a longer memory.
    votes = np.concatenate(history.votes(4 * half_life)) + LONG_RUN * np.concatenate(history.votes(np.inf))
    country, item = np.concatenate([likes.country, guests.country]), np.concatenate([likes.item, guests.item])
    placed = (country >= 0) & allowed[item]
    # Summing by the cells that occur is several times as fast as sorting all likes into a sparse matrix.
    cell, cells = pd.factorize(country[placed].astype(np.int64) * history.items + item[placed])
    sums = np.bincount(cell, votes[placed], len(cells)).astype(float)
    by_country = sparse.csr_array((sums, divmod(cells, max(history.items, 1))), (len(data.countries), history.items))
    by_country = sparse.csr_array(by_country / np.maximum(by_country.sum(axis=1), 1e-300)[:, None])
    by_category = sparse.csr_array(data.categories.matrix.T * overall)
    return Popular(overall, order[allowed[order]].astype(np.int32), by_country, by_category)
