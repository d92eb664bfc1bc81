"""One user's list from a snapshot, by the retrieval, features and ranker that make the nightly lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nightmill.lib.recommend.arrays import Arrays, Flags, Ints, Texts, nested
from nightmill.lib.recommend.data.dataset import Dataset, Rows
from nightmill.lib.recommend.data.history import History, Target
from nightmill.lib.recommend.data.popular import Popular
from nightmill.lib.recommend.data.tags import Tags
from nightmill.lib.recommend.holdout import held_out
from nightmill.lib.recommend.kernels.scorers import Eligible, Pairs, Scorer, TableScorer, VectorScorer
from nightmill.lib.recommend.ranking.features import Features, features_of
from nightmill.lib.recommend.ranking.lists import assemble
from nightmill.lib.recommend.ranking.ranker import Ranker
from nightmill.lib.recommend.ranking.reserved import Reserved
from nightmill.lib.recommend.ranking.retrieval import Retrievers, SharedFeatures
from nightmill.lib.recommend.ranking.shards import Shard, rank_block
from nightmill.lib.recommend.sources.user_sides import USER_SIDES, keys_of

DEEPEST = 500
"""The most candidates from one source. Popularity fills a longer list."""
NEED_TIMES = ("idle", "tenure", "lateness")
"""A request does not say when a visitor took their items, so these features of theirs are the ranker's means."""
STEP = 1e-8
"""In days, about a millisecond. Recent items follow the snapshot's rows at this pace, which keeps their order."""


@dataclass(frozen=True)
class Query:
    """One row of a request."""

    user_id: str | None = None
    recent_items: Sequence[str] = ()
    """The oldest first."""
    category: str | None = None
    exclude: Sequence[str] = ()
    n: int | None = None


class Responder:
    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """The users' rows are most of `arrays`, and are not read until a list has to be made."""
        self._arrays = arrays
        self._saved = saved = nested({name: arrays[name] for name in arrays if not name.startswith("by_user/")})
        self._rules, self._target = _values(saved["rules"]), Target(**_values(saved["target"]))
        self._users, self._items = _numbers(saved["user_ids"]), _numbers(saved["item_ids"])
        self._category_numbers = _numbers(saved["category_names"])
        self._categories, self._content = _unpacked(saved["categories"]), _unpacked(saved["content"])
        self._by_category = self._categories.tocsc()
        self._ranker = Ranker(**saved["ranker"]) if "ranker" in saved else None
        self._rank_by, self._depth = str(saved["rank_by"]), int(saved["depth"])
        reserved = saved.get("reserved", {}).items()
        self._reserved = tuple(Reserved(name, one["items"], tuple(one["ranks"].tolist())) for name, one in reserved)
        self._sources: dict[str, Any] = {
            name: source | _values(source) for name, source in saved.get("sources", {}).items()
        }
        self._scorers = {name: _item_side(source) for name, source in self._sources.items()}
        self._depths = {name: int(source["depth"]) or None for name, source in self._sources.items()}
        nothing, names = sparse.csr_array((1, 0)), np.array([], object)
        self._popular = Popular(**saved["popular"], by_country=nothing, by_category=nothing)
        self._nobody = Dataset(
            rows=Rows(*np.empty((len(fields(Rows)), 0))),
            now=float(saved["now"]),
            timed=bool(saved["timed"]),
            user_ids=np.array([""], object),
            item_ids=saved["item_ids"],
            countries=names,
            user_country=np.array([-1]),
            user_tags=Tags(nothing, names),
            item_tags=Tags(self._content, names),
            categories=Tags(self._categories, saved["category_names"]),
            titles=saved["item_ids"],
            available=saved["allowed"],
            first_day=np.fmin(saved["first_day"], saved["now"]),  # An item that a visitor is the first to touch is new.
        )

    @cached_property
    def _by_user(self) -> dict[str, Arrays]:
        return dict(
            nested({name: self._arrays[name] for name in self._arrays if name.startswith("by_user/")})["by_user"]
        )

    def knows(self, user_id: str | None) -> bool:
        return user_id in self._users

    def holds_out(self, user_id: str | None) -> bool:
        return bool(user_id and held_out([user_id], self._rules["holdout"], self._rules["seed"])[0])

    def answer(self, query: Query) -> list[str]:
        """The best first. Item ids that the snapshot does not know are passed over."""
        user, recent = self._users.get(query.user_id, -1), self._known(query.recent_items)
        if self.holds_out(query.user_id):
            user, recent = -1, recent[:0]
        history, allowed = self._history(user, recent), self._allowed(query, recent)
        popular = replace(self._popular, order=self._popular.order.compress(allowed.take(self._popular.order)))
        retrievers = Retrievers({}, self._depths, Eligible(allowed, history.excluded), popular, self._categories)
        n, users = min(query.n or self._rules["n"], len(allowed)), np.zeros(1, np.int64)
        # A list of one category could not be full under the cap.
        cap = None if query.category else self._rules["cap"] or None
        if user < 0 and not len(recent):
            lists = assemble(retrievers, Pairs.of(users, recent, recent), np.zeros(0), n, cap)
        else:
            retrievers = replace(
                retrievers, by_name={name: self._scorer(name, user, history) for name in self._scorers}
            )
            rank_by = (self._ranker, self._features(user, history, retrievers)) if self._ranker else self._rank_by
            shard = Shard(range(1), retrievers, rank_by, max(self._depth, min(n, DEEPEST)), n, cap, self._reserved)
            lists = rank_block(shard, users).lists
        return list(self._nobody.item_ids[lists.items[lists.items >= 0]].tolist())

    def _known(self, item_ids: Sequence[str]) -> Ints:
        """Of an item that comes several times, the last counts."""
        latest_first = dict.fromkeys(reversed(item_ids))
        return np.array([self._items[item] for item in reversed(latest_first) if item in self._items], np.int32)

    def _allowed(self, query: Query, recent: Ints) -> Flags:
        allowed: Flags = self._nobody.available.copy()
        if query.category:
            inside, starts = np.zeros_like(allowed), self._by_category.indptr
            if (category := self._category_numbers.get(query.category)) is not None:
                inside[self._by_category.indices[starts[category] : starts[category + 1]]] = True
            allowed &= inside
        allowed[recent] = allowed[self._known(query.exclude)] = False
        return allowed

    def _history(self, user: int, recent: Ints) -> History:
        """The user's rows as user 0, then a like of each recent item. What is known of the items is the night's."""
        past, days = self._entries("rows", user), self._nobody.now + STEP * np.arange(1, len(recent) + 1)
        added = {"item": recent, "day": days, "weight": 1, "rating": np.nan, "price": np.nan, "country": -1}
        columns = {
            name: np.concatenate([values, np.full(len(recent), added.get(name, 0), values.dtype)])
            for name, values in past.items()
        }
        columns["user"][:] = 0
        history = History(replace(self._nobody, rows=Rows(**columns)), self._target)
        history.item_profiles = self._content
        return history

    def _entries(self, group: str, user: int) -> Arrays:
        arrays = self._by_user[group]
        own = slice(*np.searchsorted(arrays["user"], np.array([user, user + 1], arrays["user"].dtype)))
        return {name: values[own] for name, values in arrays.items()}

    def _scorer(self, name: str, user: int, history: History) -> Scorer:
        source, scorer = self._sources[name], self._scorers[name]
        if name in USER_SIDES:
            return scorer.with_keys(keys_of(name, history, source, [user]))
        own = self._entries(f"keys_{name}", user)
        keys = sparse.csr_array((own["value"], own["key"], [0, len(own["key"])]), scorer.keys.shape)
        return scorer.with_keys(keys if isinstance(scorer, TableScorer) else keys.toarray())

    def _features(self, user: int, history: History, retrievers: Retrievers) -> Features:
        saved = self._saved["features"]
        shared = SharedFeatures(saved["items"], _values(saved["means"]), saved.get("directions", {}))
        features = features_of(history, retrievers, shared)
        if user < 0 and self._ranker:
            means = {name: self._ranker.mean[self._ranker.names == f"user_{name}"] for name in NEED_TIMES}
            features.users.update({name: mean for name, mean in means.items() if len(mean)})
        return features


def _item_side(source: dict[str, Any]) -> Scorer:
    """A scorer for one user, who has no keys yet."""
    if "table" in source:
        table = _unpacked(source["table"])
        return TableScorer(sparse.csr_array((1, table.shape[0])), table)
    return VectorScorer(np.zeros((1, source["item_vectors"].shape[1])), source["item_vectors"])


def _unpacked(arrays: Arrays) -> sparse.csr_array:
    """With 32-bit indices like a user's rows, since a product would otherwise convert one of the two."""
    indices, starts = (arrays[name].astype(np.int32) for name in ("indices", "indptr"))
    return sparse.csr_array((arrays["data"], indices, starts), tuple(arrays["shape"]))


def _numbers(ids: Texts) -> dict[str | None, int]:
    return {name: number for number, name in enumerate(ids.tolist())}


def _values(arrays: Arrays) -> dict[str, Any]:
    """Those that are one number or text."""
    return {name: value.item() for name, value in arrays.items() if getattr(value, "ndim", None) == 0}
