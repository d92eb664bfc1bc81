"""Whether a night must tune and validate, or may continue from the release in service."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from nightmill.lib.recommend.data.dataset import Dataset

FEWEST_ROWS = 200_000
"""With fewer, every night validates, since that takes little time."""
MOST_DAYS, MOST_GROWTH = 7, 0.1
MOST_NEW = 1 / 3
"""Of the latest horizon's rows. If so many were damaged, validation would hold the release back."""
LATE_DAYS = 3
"""Rows of the latest days may still be added without counting as a change of the past."""
FEWEST_USERS = 200
BLOCK = 1_000_000


class Trained(BaseModel, frozen=True):
    """What a release of `train` has learned from. It holds nothing about any user."""

    now: float
    rows: int
    checksum: int
    """Of the rows before the latest `LATE_DAYS`."""
    digests: dict[str, str] = {}
    """Of all else that matters, each under the words for a change of it."""
    validated_day: float
    validated_rows: int
    rating_model: str | None = None

    @classmethod
    def of(cls, data: Dataset, digests: dict[str, str], validated: "Trained | None") -> Self:
        """`validated` is the release whose validation still stands."""
        return cls(
            now=data.now,
            rows=len(data.rows),
            checksum=_checksum(data, data.now - LATE_DAYS),
            digests=digests,
            validated_day=validated.validated_day if validated else data.now,
            validated_rows=validated.validated_rows if validated else len(data.rows),
        )


def why_validate(
    before: Trained,
    data: Dataset,
    digests: Mapping[str, str],
    horizon: float,
    validated: Mapping[str, float],
    published: Mapping[str, float],
) -> str | None:
    """`validated` are the metrics of `train` in service, and `published` those of `refresh`."""
    if len(data.rows) < FEWEST_ROWS or not data.timed or "ndcg" not in validated:
        return "the log is small or has no times"
    if changes := [words for words, digest in digests.items() if before.digests.get(words) != digest]:
        return ", and ".join(changes)
    if not 0 <= data.now - before.validated_day < MOST_DAYS:
        return f"the last validation is not within {MOST_DAYS} days"
    if len(data.rows) > (1 + MOST_GROWTH) * before.validated_rows:
        return f"the rows have grown by over {MOST_GROWTH:.0%}"
    in_window = len(data.rows) - np.searchsorted(data.rows.day, data.now - horizon)
    if len(data.rows) - before.rows > MOST_NEW * in_window:
        return "the new rows are a large part of the latest horizon"
    fewer = np.searchsorted(data.rows.day, before.now, "right") < before.rows
    if fewer or _checksum(data, before.now - LATE_DAYS) != before.checksum:
        return "earlier rows have changed or gone"
    if published.get("published_users", 0) >= FEWEST_USERS and published["published_popular_ndcg"]:
        lead = published["published_ndcg"] / published["published_popular_ndcg"] - 1
        if lead < (validated.get("accuracy_against_bestsellers", 1) - 1) / 2 - 0.1:
            return "the published lists have lost half of their lead over bestsellers"
    return None


def _checksum(data: Dataset, until: float) -> int:
    users, items = (pd.util.hash_array(np.append(ids, ""), categorize=False) for ids in (data.user_ids, data.item_ids))
    total, past = 0, data.rows[: np.searchsorted(data.rows.day, until)]
    for start in range(0, len(past), BLOCK):
        rows = past[start : start + BLOCK]
        numbers = rows.day + np.pi * rows.weight + np.e * rows.units + np.nan_to_num(rows.rating)
        total += int(((users[rows.user] ^ numbers.view(np.uint64)) * (items[rows.item] | 1)).sum())
    return total % 2**64
