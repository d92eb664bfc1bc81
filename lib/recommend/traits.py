"""What the ranker knows about a candidate. All of it comes from one history, so none of it sees past that moment.

Popularity is in shares and time in horizons, so that a feature means the same in every window. Counts and shares are
logarithms, and a missing value is a fixed one outside the usual range.
"""

from functools import cached_property

import numpy as np

from nightmill.lib.recommend import top_k
from nightmill.lib.recommend.arrays import Floats, Ints, unit_length
from nightmill.lib.recommend.candidates import Candidates
from nightmill.lib.recommend.history import History
from nightmill.lib.recommend.rating_model import observed_means
from nightmill.lib.recommend.scorers import Pairs, VectorSource
from nightmill.lib.recommend.sources import Sources

Columns = dict[str, Floats]

SPANS = {"hours": 1 / 16, "days": 1 / 4, "horizon": 1.0, "season": 4.0, "ever": np.inf}
"""Half-lives, in horizons."""
NEVER = 100.0
"""How many horizons ago something happened that never did."""
UNRANKED = 500
PATTERN_RANKS = (12, 32, 96)


class Features:
    def __init__(self, sources: Sources) -> None:
        self._sources, self._history = sources, sources.history

    def of(self, candidates: Candidates) -> Columns:
        pairs, history = candidates.pairs, self._history
        users = pairs.users[pairs.rows]
        columns = {f"item_{name}": values[pairs.items] for name, values in self._items.items()}
        columns |= {f"user_{name}": values[users] for name, values in self._users.items()}
        known = history.pairs(users, pairs.items)
        columns |= {f"own_{name}": values[known] for name, values in self._pairs.items()}
        for name, source in self._sources.by_name.items():
            scores = source.score(pairs)
            columns[f"{name}_rank"] = np.log1p(np.nan_to_num(candidates.ranks[name], nan=UNRANKED))
            if name != "trending":
                columns[f"{name}_score"] = scores if isinstance(source, VectorSource) else np.arcsinh(1000 * scores)
                columns[f"{name}_of_best"] = _of_best(scores, pairs)
        for name in ("price", "age", "popular_season"):
            columns[f"{name}_against_usual"] = columns[f"item_{name}"] - columns[f"user_usual_{name}"]
        # Whether the user was away while the item came out or did well, and so has not yet passed it over.
        for name in ("age", "heyday"):
            columns[f"missed_{name}"] = np.tanh(columns["user_idle"] - columns[f"item_{name}"])
        columns |= {f"angle_{name}": cosines.score(pairs) for name, cosines in self._angles.items()}
        if history.data.item_tags.matrix.nnz:
            tastes, tags = top_k.csr(history.content[0][pairs.users]), top_k.csr(history.content[1])
            columns["content_fit"] = top_k.sparse_products(
                tastes, tags, history.content[1].shape[1], pairs.starts, pairs.items
            )
        return columns

    @cached_property
    def _angles(self) -> dict[str, VectorSource]:
        """Cosines between users and items, which say how well they fit and nothing of popularity."""
        history, patterns, angles = self._history, self._sources.patterns, {}
        if isinstance(als := self._sources.by_name.get("als"), VectorSource):
            angles["als"] = VectorSource(unit_length(als.user_vectors), unit_length(als.item_vectors))
        if patterns is not None and len(history.pair_item):
            tastes = {
                "ever": history.matrix(np.ones(len(history.pair_keys))),
                "lately": history.taste(history.goal.horizon),
            }
            # What everyone touches tells nobody apart, so the vectors are centred on it.
            touches = np.bincount(history.pair_item, minlength=history.items)
            centred = (patterns - np.average(patterns, 0, touches).astype(np.float32)) * patterns.any(1, keepdims=True)
            for rank in PATTERN_RANKS:
                items = unit_length(centred[:, :rank])
                for name, taste in tastes.items():
                    angles[f"{name}_{rank}"] = VectorSource(unit_length(taste @ items), items)
        return angles

    @cached_property
    def _items(self) -> Columns:
        history, horizon = self._history, self._history.goal.horizon
        rows, likes, count = history.data.rows, history.likes, history.items
        columns = {}
        for name, span in SPANS.items():
            columns[f"popular_{name}"] = _log_share(history.popularity(span * horizon))
            if len(history.guest_likes):
                columns[f"members_{name}"] = _log_share(history.popularity(span * horizon, guests=False))
        for shorter, longer in zip(SPANS, list(SPANS)[1:], strict=False):
            columns[f"trend_{shorter}"] = columns[f"popular_{shorter}"] - columns[f"popular_{longer}"]
        for name in ("hours", "days"):
            touches = np.bincount(rows.item, history.decay(rows.day, SPANS[name] * horizon), count)
            columns[f"touched_{name}"] = _log_share(touches / max(touches.sum(), 1e-300))
        columns["heyday"] = _ago(history, _means(rows.item, rows.day, count))
        last = np.full(count, np.nan)
        np.fmax.at(last, rows.item, rows.day)
        columns["age"], columns["idle"] = _ago(history, history.first_day), _ago(history, last)

        fans = np.bincount(history.pair_item, ~np.isnan(history.pair_last_day), count)
        columns["repeats"] = np.log((np.bincount(likes.item, minlength=count) + 3) / (fans + 3))
        columns["disliked"] = _means(history.pair_item, history.pair_disliked.astype(float), count, prior=5)
        columns["rating"] = _means(history.ratings.item, history.ratings.rating, count, prior=5)
        columns["fans_activity"] = _means(likes.item, np.log1p(history.activity)[likes.user], count, prior=2)
        priced = rows.price > 0
        columns["price"] = _means(rows.item[priced], np.log(rows.price[priced]), count)
        return _single(columns)

    @cached_property
    def _users(self) -> Columns:
        history, likes, count = self._history, self._history.likes, self._history.users
        first, last = np.full(count, np.nan), np.full(count, np.nan)
        np.fmin.at(first, likes.user, likes.day)
        np.fmax.at(last, likes.user, likes.day)
        distinct = np.bincount(history.pair_user, ~np.isnan(history.pair_last_day), count)
        hits = np.exp(self._items["popular_horizon"])
        lateness = (likes.day - history.first_day[likes.item]) / history.goal.horizon
        columns = {
            "likes": np.log1p(history.activity),
            "recent_likes": np.log1p(np.bincount(likes.user, history.decay(likes.day, history.goal.horizon), count)),
            "visits": np.log1p(self._visits[1]),
            "repeats": np.log((history.activity + 3) / (distinct + 3)),
            "tenure": _ago(history, first),
            "idle": _ago(history, last),
            "rating": _means(history.ratings.user, history.ratings.rating, count, prior=2),
            "hits_taken": np.log(0.01 + np.bincount(history.pair_user, hits[history.pair_item], count)),
            "lateness": _means(likes.user, np.log(lateness + 0.05), count, prior=1),
        }
        for name in ("price", "age", "popular_season", "popular_days"):
            columns[f"usual_{name}"] = _means(likes.user, self._items[name][likes.item], count, prior=1)
        return _single(columns)

    @cached_property
    def _pairs(self) -> Columns:
        """Each column ends with the value for an item that the user never touched. Without repeats, all are such."""
        history, likes, pair = self._history, self._history.likes, self._history.like_pair
        if not history.goal.repeats:
            return {}
        count, (back, visits) = len(history.pair_keys) + 1, self._visits
        times, last = np.bincount(pair, minlength=count), np.append(history.pair_last_day, np.nan)
        first, since_last, since_first = np.full(count, np.nan), np.full(count, NEVER), np.zeros(count)
        np.fmin.at(first, pair, likes.day)
        np.minimum.at(since_last, pair, back)
        np.maximum.at(since_first, pair, back)
        interval = np.where(times > 1, (last - first) / np.maximum(times - 1, 1), np.nan)
        columns = {
            "times": np.log1p(times),
            "idle": _ago(history, last),
            "tenure": _ago(history, first),
            "overdue": np.nan_to_num(np.log((history.data.now - last + 1) / (interval + 1)), nan=-5),
            "visits_since": np.log1p(since_last),
            "share_of_visits": times / (np.append(visits[history.pair_user], 0) + 1),
            "share_since_first": times / (since_first + 2),
            "share_of_late_visits": np.bincount(pair, 0.7**back, count),
            "units": np.log1p(np.append(np.maximum(history.pair_units, 0), 0) / np.maximum(times, 1)),
        }
        for name in ("days", "horizon", "season"):
            columns[name] = np.log(np.append(history.strength(SPANS[name] * history.goal.horizon), 0) + 0.01)
        return _single(columns)

    @cached_property
    def _visits(self) -> tuple[Ints, Ints]:
        """A visit is a day on which a user liked something. For each like, the visits since; for each user, all."""
        likes = self._history.likes
        keys, visit = np.unique(
            likes.user.astype(np.int64) << 32 | (likes.day + 2**20).astype(np.int64), return_inverse=True
        )
        visits = np.bincount(keys >> 32, minlength=self._history.users)
        return np.cumsum(visits)[likes.user] - 1 - visit, visits


def _single(columns: Columns) -> Columns:
    return {name: values.astype(np.float32) for name, values in columns.items()}


def _log_share(shares: Floats) -> Floats:
    return np.asarray(np.log(shares + 0.05 / len(shares)))


def _ago(history: History, days: Floats) -> Floats:
    horizons = (history.data.now - days) / history.goal.horizon if history.data.timed else days * 0
    return np.log(np.minimum(np.nan_to_num(horizons, nan=NEVER), NEVER) + 0.05)


def _means(owners: Ints, values: Floats, count: int, prior: float = 0) -> Floats:
    return observed_means(owners, values, count, prior)[:-1] if len(owners) else np.zeros(count)


def _of_best(scores: Floats, pairs: Pairs) -> Floats:
    """Each score as a share of the user's best."""
    best = np.full(len(pairs.users), 1e-9, np.float32)
    np.maximum.at(best, pairs.rows, scores)
    return np.asarray(np.maximum(scores / best[pairs.rows], -1))
