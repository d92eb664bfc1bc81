"""Signs that a damaged export, and not the world, has changed the result since the release in service."""

from collections.abc import Iterator, Mapping

import numpy as np

from nightmill.lib.recommend.arrays import Ints
from nightmill.lib.recommend.dataset import Dataset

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


def shrinkage(before: Mapping[str, float], now: Mapping[str, float]) -> Iterator[str]:
    for name, (words, least) in COUNTS.items():
        if before.get(name, 0) >= FEWEST and now.get(name, np.inf) < least * before[name]:
            yield f"{words} fell from {before[name]:,.0f} to {now[name]:,.0f}."


def same_list_rules(before: Mapping[str, float], now: Mapping[str, float]) -> bool:
    """Whether two sets of lists had the same length, cap and number of blocked items. Each of them moves coverage."""

    def rules(metrics: Mapping[str, float]) -> tuple[float, ...]:
        blocked = metrics["available_items"] - metrics["eligible_items"]
        return metrics["list_length"], metrics.get("category_cap", 0), blocked

    return rules(before) == rules(now)


def quality_drop(before: Mapping[str, float], now: Mapping[str, float]) -> Iterator[str]:
    """Seasons move nDCG a good deal, so it must halve beyond doubt."""
    if "ndcg" not in before:
        return
    if "ndcg" not in now:
        if before["validation_users"] >= 5 * FEWEST:
            yield "Almost no known user has a like in the latest window. The last export may be damaged."
    elif now["ndcg_high"] < before["ndcg_low"] / 2:
        yield f"nDCG@10 fell from {before['ndcg']:.3f} to {now['ndcg']:.3f}. The last export may be damaged."


def strangers(data: Dataset, since: float) -> Iterator[str]:
    """Whether the rows after the day `since` have far fewer known ids than the rows just before them had."""
    rated = ~np.isnan(data.rows.rating)
    for table, rows in (("events", data.rows[~rated]), ("ratings", data.rows[rated])):
        first = int(np.searchsorted(rows.day, since, "right"))
        count = len(rows) - first
        if count < FEWEST_NEW_ROWS or first < 2 * FEWEST_NEW_ROWS:
            continue
        earlier = first - min(count, first // 2)
        for column, ids in (("user_id", rows.user), ("item_id", rows.item)):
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
    return given * float(np.isin(distinct, past).mean())
