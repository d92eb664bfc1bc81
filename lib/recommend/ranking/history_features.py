"""The ranker's features of an item, of a user and of a pair. All come from one history, so none can leak.

Popularity is in shares and time in horizons, so that a feature means the same in every window. Counts and shares are
logarithms, and a missing value is a fixed one outside the usual range.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from nightmill.lib.recommend.arrays import Columns, Floats, Ints, reduced, shares
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.ratings.model import observed_means

SPANS = {"hours": 1 / 16, "days": 1 / 4, "horizon": 1.0, "season": 4.0, "ever": np.inf}
"""Half-lives, in horizons."""
NEVER = 100.0
"""How many horizons ago something happened that never did."""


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
    columns["age"], columns["idle"] = _ago(history, history.data.first_day), _ago(history, last)

    columns["untouched"] = np.isnan(history.data.first_day).astype(float)

    columns["repeats"] = np.log((np.bincount(likes.item, minlength=count) + 3) / (history.fans + 3))
    columns["disliked"] = _means(history.pair_item, history.pair_disliked.astype(float), count, prior=5)
    columns["rating"] = _means(history.ratings.item, history.ratings.rating, count, prior=5)
    columns["fans_activity"] = _means(likes.item, np.log1p(history.activity)[likes.user], count, prior=2)
    priced = rows.price > 0
    columns["price"] = _means(rows.item[priced], np.log(rows.price[priced]), count)
    return _single(columns)


def overall_means(history: History, items: Columns) -> dict[str, float]:
    """What `user_features` draws each user's means towards."""
    return {name: float(values.mean()) if len(values) else 0.0 for name, _, values, _ in _averaged(history, items)}


def _averaged(history: History, items: Columns) -> Iterator[tuple[str, Ints, Floats, float]]:
    """For each feature that is a user's mean: its name, the values with their users, and the weight of the prior."""
    likes = history.likes
    yield "rating", history.ratings.user, history.ratings.rating, 2
    lateness = (likes.day - history.data.first_day[likes.item]) / history.target.horizon
    yield "lateness", likes.user, np.log(lateness + 0.05), 1
    for name in ("price", "age", "popular_season", "popular_days"):
        yield f"usual_{name}", likes.user, items[name][likes.item], 1


def user_features(history: History, items: Columns, visits: Visits, overall: Mapping[str, float]) -> Columns:
    likes, count = history.likes, history.users
    first, last = (reduced(ufunc, likes.user, likes.day, count) for ufunc in (np.fmin, np.fmax))
    distinct = np.bincount(history.pair_user, ~np.isnan(history.pair_last_day), count)
    hits = np.exp(items["popular_horizon"][history.pair_item])
    columns = {
        "likes": np.log1p(history.activity),
        "recent_likes": np.log1p(np.bincount(likes.user, history.decay(likes.day, history.target.horizon), count)),
        "visits": np.log1p(visits.by_user),
        "repeats": np.log((history.activity + 3) / (distinct + 3)),
        "tenure": _ago(history, first),
        "idle": _ago(history, last),
        "hits_taken": np.log(0.01 + np.bincount(history.pair_user, hits, count)),
    }
    for name, users, values, prior in _averaged(history, items):
        offsets = np.bincount(users, values - overall[name], count)
        columns[name] = overall[name] + offsets / (np.bincount(users, minlength=count) + prior)
    return _single(columns)


def pair_features(history: History, visits: Visits) -> Columns:
    """Each column ends with the value for an item that the user never touched. Without repeats, all are such."""
    likes, pair = history.likes, history.like_pair
    if not history.target.repeats:
        return {}
    count, back = history.pair_count + 1, visits.since_like.astype(float)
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
