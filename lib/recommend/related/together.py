"""Bought together: for each item, the items that a basket with it is most likely to hold."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.arrays import Flags, Floats, Ints, shares
from nightmill.lib.recommend.kernels.neighbours import best_others
from nightmill.lib.recommend.kernels.scorers import Pairs, TableScorer, VectorScorer, largest_per_row
from nightmill.lib.recommend.related.baskets import MEASURED_AT, Baskets

FEWEST_BASKETS = 50
"""With fewer in the latest window, a comparison is noise."""
FITTED_LINES, FITTED_PER_ITEM = 500_000, 20
"""From before the cut, validation takes as many lines as the larger of these asks for."""
TUNED_ITEMS = 5_000
"""Hyperparameters are compared on the lists of no more items than these."""
RARE = 0.001
"""This share of baskets is added to both sides of a trend, so that a rare item's is not noise."""
SPARE = 60
"""How many companions are counted beyond the length of a list."""
CLOSEST, FEW = 10, 5
"""An item borrows the companions of its 10 closest ones, each as up to 5 baskets. So many also damp every ratio."""
PERIODS = 26
"""Sales are told apart by horizon for so many horizons back."""


@dataclass(frozen=True)
class Hyperparameters:
    prior: float = 5
    """How many baskets the companions of the item's category, or else the bestsellers, count for."""
    trend: float = 0.5
    """The power of a companion's recent share of baskets over its share when the item sold."""
    recent_half_life: float = 0.25
    """In horizons, as is `half_life`."""
    half_life: float = 4
    size_power: float = 0.7
    """A basket weighs its size to minus this power."""
    guest_weight: float = 0.5
    """Nothing tells a guest's order from a till's or a marketplace's batch."""


CHOICES = {
    "prior": (1, 5, 25, 125, 625),
    "trend": (0, 0.5),
    "recent_half_life": (0.25, 1, 4),
    "half_life": (1, 4, 16),
    "size_power": (0.3, 0.7, 1),
    "guest_weight": (0.5, 1),
}


@dataclass(frozen=True)
class Catalogue:
    allowed: Flags
    categories: sparse.csr_array
    """Items × categories."""
    horizon: float


@dataclass(frozen=True)
class Validation:
    params: Hyperparameters
    baskets: int
    precision: float
    bestsellers_precision: float


@dataclass(frozen=True)
class Counts:
    """What follows from the baskets and all hyperparameters but the prior."""

    baskets: Baskets
    weights: Floats
    seen: Floats
    """Per item, the weight of its baskets."""
    usual: Floats
    recent: Floats
    trend: Floats
    shared: sparse.csr_array
    """Items × items: the weight of the baskets that each shares with its best companions, times their trend."""

    @classmethod
    def of(cls, baskets: Baskets, catalogue: Catalogue, params: Hyperparameters, n: int) -> "Counts":
        weights = np.where(baskets.by_guest, params.guest_weight, 1) / baskets.sizes**params.size_power
        weights = shares(weights) * len(baskets) * _fading(baskets, params.half_life * catalogue.horizon)
        of_item = sparse.csr_array(baskets.items.T * weights)
        seen = of_item.sum(axis=1)
        usual = seen / max(weights.sum(), 1e-30)
        recent = _bestsellers(baskets, params.recent_half_life * catalogue.horizon) * usual.sum()
        # Candidates are found with each companion's overall trend, which the trend of the pair then replaces.
        trend = ((recent + RARE) / (usual + RARE)) ** params.trend
        shared = best_others(
            TableScorer(of_item, sparse.csr_array(baskets.items * trend)), catalogue.allowed, n + SPARE
        )
        return cls(baskets, weights, seen, usual, recent, trend, _matrix(*shared))


def companions(
    baskets: Baskets, catalogue: Catalogue, params: Hyperparameters, popular: Floats, n: int
) -> tuple[Ints, Floats]:
    """Items × n, padded with -1, and their scores. `popular` fills the lists for which the baskets are too few."""
    return _lists(Counts.of(baskets, catalogue, params, n), catalogue, params, popular, n, np.ones(len(popular), bool))


def _lists(
    counts: Counts, catalogue: Catalogue, params: Hyperparameters, popular: Floats, n: int, asked: Flags
) -> tuple[Ints, Floats]:
    """Only the `asked` items get any."""
    allowed, seen, usual, recent, trend = catalogue.allowed, counts.seen, counts.usual, counts.recent, counts.trend
    bestsellers = (recent + 1e-6 * popular) * trend * allowed
    scorer = _smoothed(counts, bestsellers, catalogue.categories, params.prior, n + SPARE, asked)
    items, scores = best_others(scorer, allowed, n + SPARE // 4)

    rows, ranks = np.nonzero(items >= 0)
    pairs = Pairs.of(np.arange(len(allowed)), rows, items[rows, ranks])
    then = _shared_by_chance(counts.baskets, counts.weights, catalogue.horizon, pairs)
    then = (then + FEW * usual[pairs.items]) / (seen[rows] + FEW)
    scores[rows, ranks] *= ((recent[pairs.items] + RARE) / (then + RARE)) ** params.trend / trend[pairs.items]
    order = np.argsort(-scores, axis=1, kind="stable")[:, :n]
    return np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1)


def _smoothed(
    counts: Counts, bestsellers: Floats, categories: sparse.csr_array, prior: float, depth: int, asked: Flags
) -> TableScorer:
    """An item's own companions, with those of its closest companions, of its category and of all items."""
    shared, seen, scale = counts.shared, counts.seen, 1 / np.sqrt(counts.seen + FEW)
    closest = largest_per_row(_diagonal(scale * asked) @ shared @ _diagonal(scale / counts.trend), CLOSEST)
    in_category = categories.T @ seen
    of_category = categories.T @ shared / (in_category + prior)[:, None]
    own = categories / np.maximum(categories.sum(axis=1), 1)[:, None]
    rest = 1 - own @ (in_category / (in_category + prior))
    keys = [sparse.eye_array(len(seen)) + FEW * closest * scale**2, prior * own, prior * rest[:, None]]
    table = [shared, largest_per_row(of_category, depth), largest_per_row(bestsellers[None], depth)]
    total = seen + prior + FEW * closest.sum(axis=1)
    joined = _diagonal(asked / total) @ sparse.hstack([sparse.csr_array(part) for part in keys], "csr")
    return TableScorer(joined.sorted_indices(), sparse.vstack(table, "csr"))


def _diagonal(values: Floats) -> sparse.csr_array:
    return sparse.diags_array(values, format="csr")


def _shared_by_chance(baskets: Baskets, weights: Floats, horizon: float, pairs: Pairs) -> Floats:
    """The baskets that two items would share by chance, given when each sold. Two summer items share many."""
    period = np.minimum((baskets.day.max(initial=-np.inf) - baskets.day) // horizon, PERIODS - 1).astype(np.int32)
    of_period = sparse.csr_array((weights, (period, np.arange(len(baskets)))), (PERIODS, len(baskets)))
    sold = (of_period @ baskets.items).toarray().T
    mean_size = sold.sum() / max(weights.sum(), 1e-30)
    return VectorScorer(sold, mean_size * sold / np.maximum(sold.sum(axis=0), 1e-30)).score(pairs)


def _matrix(items: Ints, values: Floats) -> sparse.csr_array:
    starts = np.append(0, np.cumsum((items >= 0).sum(axis=1), dtype=np.int32)).astype(np.int32)
    return sparse.csr_array((values[items >= 0], items[items >= 0], starts), (len(items),) * 2)


def validate(baskets: Baskets, catalogue: Catalogue) -> Validation | None:
    """Choose the hyperparameters on the latest horizon, or on the latest quarter of the baskets if that is less.

    One is changed at a time, and only for a gain above its standard error.
    """
    if len(baskets) < 4 * FEWEST_BASKETS:
        return None
    start = min(max(baskets.day[-1] - catalogue.horizon, baskets.day[-len(baskets) // 4]), baskets.day[-FEWEST_BASKETS])
    cut = int(np.searchsorted(baskets.day, start))
    if not cut:
        return None
    lines = max(FITTED_LINES, FITTED_PER_ITEM * len(catalogue.allowed))
    past, later = baskets[:cut].latest(lines), baskets[cut:].sample()
    nothing, tried = np.zeros(len(catalogue.allowed)), dict[Hyperparameters, Floats]()
    asked, measured = np.zeros(len(nothing), bool), np.unique(later.items.indices)
    asked[measured[:: (step := len(measured) // TUNED_ITEMS + 1)]] = True
    counts = lru_cache(2)(partial(Counts.of, past, catalogue, n=MEASURED_AT))

    def precision(params: Hyperparameters) -> Floats:
        """For the lists of the `asked` items."""
        if params not in tried:
            lists, _ = _lists(counts(replace(params, prior=0)), catalogue, params, nothing, MEASURED_AT, asked)
            tried[params] = later.precision(lists)
        return tried[params]

    best = Hyperparameters()
    for name in (*CHOICES, "prior"):
        for value in CHOICES[name] if name != "guest_weight" or past.by_guest.any() else ():
            gains = precision(other := replace(best, **{name: value})) - precision(best)
            if gains.mean() > gains.std() / np.sqrt(len(gains)):
                best = other
    rivals = (_bestseller_lists(past, catalogue, horizons) for horizons in CHOICES["recent_half_life"])
    bestsellers = max(float(later.precision(lists).mean()) for lists in rivals)
    found = (
        precision(best) if step == 1 else later.precision(companions(past, catalogue, best, nothing, MEASURED_AT)[0])
    )
    return Validation(best, len(later), float(found.mean()), bestsellers)


def _fading(baskets: Baskets, half_life: float) -> Floats:
    return np.asarray(np.exp2((baskets.day - baskets.day.max(initial=-np.inf)) / half_life))


def _bestsellers(baskets: Baskets, half_life: float) -> Floats:
    """Each item's share of the lines, where every basket counts alike, whatever its size."""
    return shares(baskets.items.T @ (_fading(baskets, half_life) / baskets.sizes))


def _bestseller_lists(baskets: Baskets, catalogue: Catalogue, horizons: float) -> Ints:
    sold = _bestsellers(baskets, horizons * catalogue.horizon)[None] * catalogue.allowed
    scorer = TableScorer(sparse.csr_array(np.ones((sold.size, 1))), largest_per_row(sold, MEASURED_AT + 1))
    return best_others(scorer, catalogue.allowed, MEASURED_AT)[0]
