"""The users who are most likely to take an item. Finding them loads no compiled loop, so the command starts quickly."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from nightmill.lib.recommend.arrays import Arrays, Flags, Floats, Ints, flattened, nested

if TYPE_CHECKING:
    from nightmill.lib.recommend.data.dataset import Dataset
    from nightmill.lib.recommend.data.history import History

HALF_LIFE = 4
"""In horizons."""
HALF_TRUSTED = 10
"""What an item's fans have in common counts by half when so many users liked the item."""
SHARPNESS = 3
"""Closeness is raised to this power, so that a few close items count for more than many distant ones."""
ACTIVITY = 1e-3
"""Of users who are otherwise alike, the more active comes first."""


class AudienceArrays:
    """They hold the likes and no scores, which would be users × items."""

    def __init__(self) -> None:
        self._parts, self._users = defaultdict[str, list[Any]](list), 0

    def add(self, history: "History") -> None:
        """The next users."""
        strength = np.log1p(history.strength(HALF_LIFE * history.target.horizon))
        self._parts["user"].append(history.pair_user + np.int32(self._users))
        self._parts["item"].append(history.pair_item)
        self._parts["strength"].append(strength.astype(np.float32))
        self._parts["excluded"].append(history.pair_disliked | (not history.target.repeats))
        self._users, self._tags = self._users + history.users, history.item_profiles

    def finish(self, data: "Dataset", held_out: Flags) -> Arrays:
        """Named so that `forget` finds a user's entries."""
        pairs, tags = {name: np.concatenate(self._parts.pop(name)) for name in list(self._parts)}, self._tags
        return flattened(
            {
                "user_ids": data.user_ids,
                "user_held_out": held_out,
                "item_ids": data.item_ids,
                "tags": {"data": tags.data, "indices": tags.indices, "indptr": tags.indptr, "shape": tags.shape},
                "by_user": {"pairs": pairs},
            }
        )


def audience(arrays: Arrays, item: int, size: int) -> tuple[Ints, Floats]:
    """The best users and their scores: how much they liked the item, and items that are close to it."""
    stored = nested(arrays)
    pairs, tags, shape = stored["by_user"]["pairs"], stored["tags"], (len(stored["user_ids"]), len(stored["item_ids"]))
    starts = np.searchsorted(pairs["user"], np.arange(shape[0] + 1, dtype=np.int32)).astype(np.int32)
    likes = sparse.csr_array((pairs["strength"], pairs["item"], starts), shape)
    profiles = sparse.csr_array((tags["data"], tags["indices"], tags["indptr"]), tuple(tags["shape"]))
    its, own = pairs["item"] == item, np.zeros(shape[0], np.float32)
    own[pairs["user"][its]] = pairs["strength"][its]
    activity = likes @ np.ones(shape[1], np.float32)

    def affinity(closeness: Floats) -> Floats:
        closeness[item] = 0
        return _scaled(likes @ _scaled(closeness) ** SHARPNESS)

    # A user who takes everything says little of what goes with the item.
    telling = 1 / np.sqrt(activity + 1)
    by_fans = affinity(likes.T @ (own * telling) / np.sqrt(likes.T @ telling + 1))
    by_tags = affinity(profiles @ profiles[[item]].toarray()[0])
    trust = np.count_nonzero(own) / (np.count_nonzero(own) + HALF_TRUSTED)
    scores = own + trust * by_fans + (1 - trust) * by_tags + ACTIVITY * _scaled(activity)

    eligible = ~stored["user_held_out"]
    eligible[pairs["user"][its & pairs["excluded"]]] = False
    users = np.flatnonzero(eligible)
    users = users[np.argsort(-scores[users], kind="stable")[:size]]
    return users, scores[users]


def _scaled(values: Floats) -> Floats:
    return np.asarray(values / max(values.max(initial=0), 1e-30))
