"""Counts over all users' lists, taken a shard at a time."""

import numpy as np

from nightmill.lib.recommend.shards import Ranked
from nightmill.lib.recommend.sources import Sources


class Tally:
    def __init__(self, sources: Sources, n: int) -> None:
        self.sources, self.n = sources, n
        self.candidates = self.entries = self.filled = self.short_lists = self.broken_scores = 0
        self._listed = np.zeros(sources.history.items, bool)

    def add(self, shard: Ranked) -> None:
        items = shard.lists.items
        self.candidates += len(shard.scores)
        self.entries += int((items >= 0).sum())
        self.filled += int(((items >= 0) & (shard.lists.pairs < 0)).sum())
        self.short_lists += int((items[:, -1] < 0).sum())
        self.broken_scores += int((~np.isfinite(shard.scores)).sum())
        self._listed[items[items >= 0]] = True

    def metrics(self) -> dict[str, float]:
        history = self.sources.history
        return {
            "rows": len(history.data.rows),
            "users": history.users,
            "available_items": int(history.data.available.sum()),
            "eligible_items": int(self.sources.eligible.allowed.sum()),
            "listed_items": int(self._listed.sum()),
            "list_length": self.n,
            "candidates_per_user": self.candidates / max(history.users, 1),
            "filled_by_popularity": self.filled,
            "short_lists": self.short_lists,
            "shortfall": history.users * self.n - self.entries,
        }
