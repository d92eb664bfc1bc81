"""The ranker's features of a candidate. All come from one history, so none can leak what happened later.

Popularity is in shares and time in horizons, so that a feature means the same in every window. Counts and shares are
logarithms, and a missing value is a fixed one outside the usual range.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.recommend.arrays import Columns, Floats, Ints, find, reduced, shares, unit_length
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.kernels import top_k
from nightmill.lib.recommend.kernels.scorers import Pairs, VectorScorer
from nightmill.lib.recommend.ranking.candidates import Candidates
from nightmill.lib.recommend.ranking.retrieval import Retrievers, Sources
from nightmill.lib.recommend.ratings.model import observed_means
from nightmill.lib.recommend.sources import FALLBACK

UNRANKED = 500
SVD_RANKS = (12, 32, 96)
SPANS = {"hours": 1 / 16, "days": 1 / 4, "horizon": 1.0, "season": 4.0, "ever": np.inf}
"""Half-lives, in horizons."""
NEVER = 100.0
"""How many horizons ago something happened that never did."""


@dataclass(frozen=True)
class Features:
    items: Columns
    users: Columns
    own: Columns
    """By position in `pair_keys`, and a last value for a pair that is not there."""
    pair_keys: Ints
    cosines: dict[str, VectorScorer]
    content: tuple[sparse.csr_array, sparse.csr_array] | None

    def of_users(self, users: range) -> "Features":
        """For these users alone, numbered from 0."""
        part, width = slice(users.start, users.stop), len(self.items["age"])
        pairs = slice(*np.searchsorted(self.pair_keys, [users.start * width, users.stop * width]))
        return replace(
            self,
            users={name: values[part] for name, values in self.users.items()},
            own={name: np.append(values[pairs], values[-1]) for name, values in self.own.items()},
            pair_keys=self.pair_keys[pairs] - users.start * width,
            cosines={name: scorer.of_users(part) for name, scorer in self.cosines.items()},
            content=self.content and (self.content[0][part], self.content[1]),
        )

    def of(self, retrievers: Retrievers, candidates: Candidates) -> Columns:
        pairs = candidates.pairs
        items, counts = pairs.items.astype(np.intp), np.diff(pairs.starts)
        columns = {f"item_{name}": values.take(items) for name, values in self.items.items()}
        columns |= {f"user_{name}": values[pairs.users].repeat(counts) for name, values in self.users.items()}
        if self.own:
            known = find(self.pair_keys, pairs.users.astype(np.int64).repeat(counts) * len(self.items["age"]) + items)
            columns |= {f"own_{name}": values.take(known) for name, values in self.own.items()}
        for name, source in retrievers.by_name.items():
            columns[f"{name}_rank"] = np.log1p(np.fmin(candidates.ranks[name], UNRANKED))
            if name != FALLBACK:
                scores = source.score(pairs)
                columns[f"{name}_score"] = scores if isinstance(source, VectorScorer) else np.arcsinh(1000 * scores)
                columns[f"{name}_of_best"] = _of_best(scores, pairs)
        for name in ("price", "age", "popular_season"):
            columns[f"{name}_against_usual"] = columns[f"item_{name}"] - columns[f"user_usual_{name}"]
        # Whether the user was inactive while the item came out or peaked, and so may not have seen it.
        for name in ("age", "heyday"):
            columns[f"missed_{name}"] = np.tanh(columns["user_idle"] - columns[f"item_{name}"])
        columns |= {f"angle_{name}": scorer.score(pairs) for name, scorer in self.cosines.items()}
        if self.content:
            tastes, tags = self.content
            columns["content_fit"] = top_k.sparse_products(
                top_k.csr_rows(tastes, pairs.users), top_k.csr(tags), tags.shape[1], pairs.starts, pairs.items
            )
        return columns


def build_features(sources: Sources) -> Features:
    history = sources.history
    visits = visits_of(history)
    with thread_pool() as threads:
        own, items = threads.submit(pair_features, history, visits), threads.submit(item_features, history)
        cosines = threads.submit(lambda: cosines_of(history, sources, item_directions(sources)))
        users = threads.submit(user_features, history, items.result(), visits, {})
    content = history.content if history.data.item_tags.matrix.nnz else None
    return Features(items.result(), users.result(), own.result(), history.pair_keys, cosines.result(), content)


def item_directions(sources: Sources) -> dict[str, Floats]:
    """Item vectors of length 1, by the name of their source or by their rank in the SVD."""
    history, svd, directions = sources.history, sources.svd, {}
    for name, scorer in sources.by_name.items():
        if sources.specs[name].cosine_feature and isinstance(scorer, VectorScorer):
            directions[name] = unit_length(scorer.item_vectors)
    if svd is not None and len(history.pair_item):
        # What all users share does not tell them apart, so the vectors are centred on the mean interaction.
        touches = np.bincount(history.pair_item, minlength=history.items)
        centred = (svd - np.average(svd, 0, touches).astype(np.float32)) * svd.any(1, keepdims=True)
        directions |= {str(rank): unit_length(centred[:, :rank]) for rank in SVD_RANKS}
    return directions


def cosines_of(history: History, sources: Retrievers, directions: dict[str, Floats]) -> dict[str, VectorScorer]:
    """Cosines between users and items, which say how well they fit and nothing of popularity."""
    tastes = {"ever": history.matrix(np.ones(len(history.pair_keys))), "lately": history.taste(history.target.horizon)}
    cosines = {}
    for name, items in directions.items():
        if name in sources.by_name:
            cosines[name] = VectorScorer(unit_length(sources.by_name[name].keys), items)
        else:
            for span, taste in tastes.items():
                cosines[f"{span}_{name}"] = VectorScorer(unit_length(taste @ items), items)
    return cosines


def _of_best(scores: Floats, pairs: Pairs) -> Floats:
    """Each score as a share of the user's best."""
    counts = np.diff(pairs.starts)
    best = np.maximum(np.maximum.reduceat(scores, pairs.starts[:-1][counts > 0]), 1e-9)
    return np.asarray(np.maximum(scores / best.repeat(counts[counts > 0]), -1))


class Visits(NamedTuple):
    """A visit is a day on which a user liked something."""

    since_like: Ints
    by_user: Ints


def item_features(history: History) -> Columns:
    horizon = history.target.horizon
    rows, likes, count = history.data.rows, history.likes, history.items
    columns = {}
    for name, span in SPANS.items():
        members, guests = history.item_votes(span * horizon)
        columns[f"popular_{name}"] = _log_share(members + guests)
        if len(history.guest_likes):
            columns[f"members_{name}"] = _log_share(members)
    for shorter, longer in zip(SPANS, list(SPANS)[1:], strict=False):
        columns[f"trend_{shorter}"] = columns[f"popular_{shorter}"] - columns[f"popular_{longer}"]
    for name in ("hours", "days"):
        touches = np.bincount(rows.item, history.decay(rows.day, SPANS[name] * horizon), count)
        columns[f"touched_{name}"] = _log_share(touches.astype(float))
    columns["heyday"] = _ago(history, _means(rows.item, rows.day, count))
    last = reduced(np.fmax, rows.item, rows.day, count)
    columns["age"], columns["idle"] = _ago(history, history.first_day), _ago(history, last)

    columns["untouched"] = np.isnan(last).astype(float)

    fans = np.bincount(history.pair_item, ~np.isnan(history.pair_last_day), count)
    columns["repeats"] = np.log((np.bincount(likes.item, minlength=count) + 3) / (fans + 3))
    columns["disliked"] = _means(history.pair_item, history.pair_disliked.astype(float), count, prior=5)
    columns["rating"] = _means(history.ratings.item, history.ratings.rating, count, prior=5)
    columns["fans_activity"] = _means(likes.item, np.log1p(history.activity)[likes.user], count, prior=2)
    priced = rows.price > 0
    columns["price"] = _means(rows.item[priced], np.log(rows.price[priced]), count)
    return _single(columns)


def user_features(history: History, items: Columns, visits: Visits, overall: dict[str, float]) -> Columns:
    """A user's means are drawn towards those of all users, in `overall`. What it lacks is added from this history."""
    likes, count = history.likes, history.users

    def means(name: str, users: Ints, values: Floats, prior: float) -> Floats:
        usual = overall.setdefault(name, float(values.mean()) if len(values) else 0.0)
        return usual + np.bincount(users, values - usual, count) / (np.bincount(users, minlength=count) + prior)

    first, last = (reduced(ufunc, likes.user, likes.day, count) for ufunc in (np.fmin, np.fmax))
    distinct = np.bincount(history.pair_user, ~np.isnan(history.pair_last_day), count)
    hits = np.exp(items["popular_horizon"][history.pair_item])
    lateness = (likes.day - history.first_day[likes.item]) / history.target.horizon
    columns = {
        "likes": np.log1p(history.activity),
        "recent_likes": np.log1p(np.bincount(likes.user, history.decay(likes.day, history.target.horizon), count)),
        "visits": np.log1p(visits.by_user),
        "repeats": np.log((history.activity + 3) / (distinct + 3)),
        "tenure": _ago(history, first),
        "idle": _ago(history, last),
        "rating": means("rating", history.ratings.user, history.ratings.rating, prior=2),
        "hits_taken": np.log(0.01 + np.bincount(history.pair_user, hits, count)),
        "lateness": means("lateness", likes.user, np.log(lateness + 0.05), prior=1),
    }
    for name in ("price", "age", "popular_season", "popular_days"):
        columns[f"usual_{name}"] = means(name, likes.user, items[name][likes.item], prior=1)
    return _single(columns)


def pair_features(history: History, visits: Visits) -> Columns:
    """Each column ends with the value for an item that the user never touched. Without repeats, all are such."""
    likes, pair = history.likes, history.like_pair
    if not history.target.repeats:
        return {}
    count, back = len(history.pair_keys) + 1, visits.since_like.astype(float)
    times, last = np.bincount(pair, minlength=count), np.append(history.pair_last_day, np.nan)
    first = reduced(np.fmin, pair, likes.day, count)
    since_last, since_first = reduced(np.minimum, pair, back, count, NEVER), reduced(np.maximum, pair, back, count, 0.0)
    interval = np.where(times > 1, (last - first) / np.maximum(times - 1, 1), np.nan)

    def columns() -> Iterator[tuple[str, Floats]]:
        yield "times", np.log1p(times)
        yield "idle", _ago(history, last)
        yield "tenure", _ago(history, first)
        yield "overdue", np.nan_to_num(np.log((history.data.now - last + 1) / (interval + 1)), nan=-5)
        yield "visits_since", np.log1p(since_last)
        yield "share_of_visits", times / (np.append(visits.by_user[history.pair_user], 0) + 1)
        yield "share_since_first", times / (since_first + 2)
        yield "share_of_late_visits", np.bincount(pair, 0.7**back, count).astype(float)
        yield "units", np.log1p(np.append(np.maximum(history.pair_units, 0), 0) / np.maximum(times, 1))
        for name in ("days", "horizon", "season"):
            yield name, np.log(np.append(history.strength(SPANS[name] * history.target.horizon), 0) + 0.01)

    # These are as long as the log, so only one at a time is held in double precision.
    return {name: values.astype(np.float32) for name, values in columns()}


def visits_of(history: History) -> Visits:
    likes, order = history.likes, history.time_order
    opens = (np.diff(likes.user, prepend=-1) != 0) | (np.diff(np.floor(likes.day[order]), prepend=np.nan) != 0)
    by_user, since = np.bincount(likes.user[opens], minlength=history.users), np.empty(len(likes), np.int32)
    since[order] = np.cumsum(by_user)[likes.user] - np.cumsum(opens)
    return Visits(since, by_user)


def _single(columns: Columns) -> Columns:
    return {name: values.astype(np.float32) for name, values in columns.items()}


def _log_share(totals: Floats) -> Floats:
    return np.asarray(np.log(shares(totals) + 0.05 / len(totals)))


def _ago(history: History, days: Floats) -> Floats:
    horizons = (history.data.now - days) / history.target.horizon if history.data.timed else days * 0
    return np.log(np.minimum(np.nan_to_num(horizons, nan=NEVER), NEVER) + 0.05)


def _means(owners: Ints, values: Floats, count: int, prior: float = 0) -> Floats:
    return observed_means(owners, values, count, prior)[:-1] if len(owners) else np.zeros(count)
