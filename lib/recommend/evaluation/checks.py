"""Checks against the release in service, for changes that point to a damaged export."""

from collections.abc import Iterator, Mapping
from datetime import datetime

import numpy as np

from nightmill.lib.core.now import day_of
from nightmill.lib.recommend.arrays import Ints, positions
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.ranking.retrieval import Sources
from nightmill.lib.recommend.ranking.shards import RankedShard
from nightmill.lib.recommend.settings import RecommendSettings

FEWEST = 20
"""A count below this may halve by chance."""
FEWEST_NEW_ROWS = 200
COUNTS = {
    "rows": ("The events and ratings", 1 / 2),
    "users": ("The users", 1 / 2),
    "available_items": ("The available items", 1 / 2),
    "listed_items": ("Coverage collapsed. The items that are in some list", 1 / 4),
}
"""By metric, its words and the share of its former value that it must keep."""


class ListStats:
    """Counts over all users' lists, taken a shard at a time."""

    def __init__(self, sources: Sources, settings: RecommendSettings, rank_by: str) -> None:
        self.sources, self.settings, self.rank_by = sources, settings, rank_by
        self.users = self.candidates = self.entries = self.filled = self.short_lists = self.broken_scores = 0
        self._listed = np.zeros(sources.history.items, bool)

    def add(self, shard: RankedShard) -> None:
        items = shard.lists.items
        self.users += len(items)
        self.candidates += len(shard.scores)
        self.entries += int((items >= 0).sum())
        self.filled += int(((items >= 0) & (shard.lists.pairs < 0)).sum())
        self.short_lists += int((items[:, -1] < 0).sum())
        self.broken_scores += int((~np.isfinite(shard.scores)).sum())
        self._listed[items[items >= 0]] = True

    def metrics(self) -> dict[str, float]:
        data, spec = self.sources.data, self.sources.specs.get(self.rank_by)
        return {
            "rows": len(data.rows),
            "users": len(data.user_ids),
            "available_items": int(data.available.sum()),
            "eligible_items": int(self.sources.eligible.allowed.sum()),
            "listed_items": int(self._listed.sum()),
            "list_length": self.settings.n,
            "candidates_per_user": self.candidates / max(self.users, 1),
            "filled_by_popularity": self.filled,
            "short_lists": self.short_lists,
            "shortfall": self.users * self.settings.n - self.entries,
            "personalised": spec is None or spec.personalised,
            "category_cap": self.settings.max_per_category or 0,
            "reserved_places": len(self.settings.new_ranks)
            + len(self.settings.promoted_ranks[: len(self.settings.promoted)]),
            **({"sampled_users": self.users} if self.users < len(data.user_ids) else {}),
        }

    def notes(self) -> Iterator[str]:
        if self.short_lists:
            yield f"{self.short_lists:,} of the lists have under {self.settings.n} items, as no more are eligible."
        if self.settings.max_per_category and not len(self.sources.history.data.categories.names):
            yield "`max_per_category` has no effect: no item has `categories`. Map that column with `columns`."
        for setting, items in {"blocked": self.settings.blocked, "promoted": self.settings.promoted}.items():
            places = positions(self.sources.history.data.item_ids, list(items))
            if unknown := [item for item, place in zip(items, places, strict=True) if place < 0]:
                yield f"`{setting}` names items that the data does not have: {', '.join(unknown[:5])}."

    def problems(self) -> tuple[str, ...]:
        return (f"{self.broken_scores:,} scores are not finite.",) if self.broken_scores else ()


def count_drops(before: Mapping[str, float], now: Mapping[str, float]) -> Iterator[str]:
    for name, (words, least) in COUNTS.items():
        if before.get(name, 0) >= FEWEST and now.get(name, np.inf) < least * before[name]:
            yield f"{words} fell from {before[name]:,.0f} to {now[name]:,.0f}."


def same_list_rules(before: Mapping[str, float], now: Mapping[str, float]) -> bool:
    """Whether two sets of lists had the same length, cap, reserved places, blocks and sample. Each moves coverage."""

    def rules(metrics: Mapping[str, float]) -> tuple[float, ...]:
        blocked = metrics["available_items"] - metrics["eligible_items"]
        optional = (metrics.get(name, 0) for name in ("category_cap", "reserved_places", "sampled_users"))
        return metrics["list_length"], blocked, *optional

    return rules(before) == rules(now)


def quality_drop(before: Mapping[str, float], now: Mapping[str, float]) -> Iterator[str]:
    """Seasons move nDCG a good deal, so the whole of its interval must fall below half of what it was."""
    if "ndcg" not in before:
        return
    if "ndcg" not in now:
        if before["validation_users"] >= 5 * FEWEST:
            yield "Almost no known user has a like in the latest window. The last export may be damaged."
    elif now["ndcg_high"] < before["ndcg_low"] / 2:
        yield (
            f"The lists' accuracy (nDCG@10) fell from {before['ndcg']:.3f} to {now['ndcg']:.3f}. "
            "The last export may be damaged."
        )


def unknown_ids(data: Dataset, since: datetime | None) -> Iterator[str]:
    """Whether the rows after `since` have far fewer known ids than the rows just before them had."""
    if since is None or not data.timed:
        return
    rated = ~np.isnan(data.rows.rating)
    cut = np.searchsorted(data.rows.day, day_of(since), "right")
    for table, own in (("events", ~rated), ("ratings", rated)):
        first, count = int(own[:cut].sum()), int(own[cut:].sum())
        if count < FEWEST_NEW_ROWS or first < 2 * FEWEST_NEW_ROWS:
            continue
        earlier = first - min(count, first // 2)
        for column, every in (("user_id", data.rows.user), ("item_id", data.rows.item)):
            ids = every if own.all() else every[own]
            usual, now = _known_share(ids[earlier:first], ids[:earlier]), _known_share(ids[first:], ids[:first])
            if usual >= 0.4 and now < usual / 8:
                yield (
                    f"In the {count:,} newest {table}, {now:.0%} have a known {column}, against {usual:.0%} before. "
                    "Check the ids in the last export."
                )


def _known_share(ids: Ints, past: Ints) -> float:
    """Each id counts once, as one keen newcomer may bring most of a day's rows. NaN where the ids are too few."""
    given, distinct = float(np.mean(ids >= 0)), np.unique(ids[ids >= 0])
    if len(distinct) < FEWEST:
        return given if given < 0.05 else np.nan
    return given * float(np.isin(distinct, past[np.isin(past, distinct, kind="table")]).mean())
