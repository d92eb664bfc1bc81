"""The `segment` section."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from pydantic import Field, field_validator

from nightmill.lib.core.settings import Section

MOST_SEGMENTS = 100
ALL_BEHAVIOUR = ("behaviour", "behavior")
"""In `features`, either spelling stands for all that is worked out from the log."""


def log_table(tables: Collection[str]) -> str | None:
    """The table that behaviour is worked out from."""
    return next((table for table in ("events", "ratings") if table in tables), None)


class SegmentSettings(Section):
    k: int | Literal["auto"] = "auto"
    """The number of segments, from 2 to 100. `auto` picks 4 to 10, or fewer for few users or few clear groups."""
    features: tuple[str, ...] = ()
    """Columns of `users`, `behaviour`, or parts of it such as `spend`: `[behaviour, age]`. Empty means `behaviour`."""
    names: dict[int, str] = Field({})
    """Your own names by segment id, such as `{3: VIP}`. The other segments are named from their profiles."""
    scale: Literal["standard", "none"] = "standard"
    """`standard` shortens long tails and gives each feature the same weight. `none` takes the values as they are."""
    method: Literal["breathing", "textbook"] = "breathing"
    """`breathing` moves centroids out of local minima. `textbook` is plain K-means with restarts, on all users."""
    restarts: int = Field(50, ge=1, le=1000)
    """How often the textbook method starts again from random users."""

    @field_validator("k", mode="before")
    @classmethod
    def _usable_k(cls, k: Any) -> Any:
        if k != "auto" and not (str(k).isdecimal() and 2 <= int(k) <= MOST_SEGMENTS):
            raise ValueError(f"expected auto or a whole number from 2 to {MOST_SEGMENTS}, found {k!r}")
        return k

    @field_validator("features", mode="before")
    @classmethod
    def _one_or_many(cls, features: Any) -> Any:
        return [features] if isinstance(features, str) else features or ()

    @field_validator("names")
    @classmethod
    def _distinct_names(cls, names: dict[int, str]) -> dict[int, str]:
        given = [name.strip() for name in names.values()]
        if "" in given or len(set(given)) < len(given):
            raise ValueError(f"expected a different, non-empty name for each segment, found {given}")
        return dict(zip(names, given, strict=True))

    def tables(self, configured: Collection[str]) -> list[str]:
        """The lake tables that the flow reads, given those that `sources` feed."""
        log = log_table(configured)
        wanted = ["users" if self.features or not log else None, log, log and "items"]
        return [table for table in wanted if table and table in configured]

    def has_same_features(self, tables: Collection[str], before: Mapping[str, Any], read: Collection[str]) -> bool:
        """Whether a release with the settings `before`, which had `read` these tables, made its features alike."""
        same_settings = (before["features"], before["scale"]) == ([*self.features], self.scale)
        all_behaviour = not self.features or any(name.lower() in ALL_BEHAVIOUR for name in self.features)
        return same_settings and (not all_behaviour or log_table(read) == log_table(tables))
