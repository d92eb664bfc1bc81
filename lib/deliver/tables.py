"""The output tables that can be delivered, and what their rows are looked up by."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Output:
    flow: str
    key: tuple[str, ...] = ()
    """The columns that make a Redis key. A table without any cannot go to Redis."""
    order: str | None = None
    """Where a key has several rows, their order in SQL."""


OUTPUTS: Mapping[str, Output] = {
    "user_segments": Output("segment", ("user_id",)),
    "segments": Output("segment", ("segment_id",)),
    "segment_items": Output("segment"),
    "segment_moves": Output("segment"),
    "anomaly_scores": Output("detect"),
    "incidents": Output("detect", ("incident_id",)),
    "candidates": Output("refresh", ("user_id",), "score desc, item_id"),
    "recommendations": Output("refresh", ("user_id",), "rank"),
    "similar_items": Output("refresh", ("item_id",), "rank"),
    "popular_items": Output("refresh", ("scope", "value"), "rank"),
    "list_quality": Output("refresh"),
    "policy_episodes": Output("policy"),
    "policy_values": Output("policy"),
}
