"""Opening a ledger of format 1. Nothing is written here: the table's next merge saves the result with its commit."""

from datetime import datetime
from typing import Any

from nightmill.lib.ingest.exports import save_times


def from_format_1(old: dict[str, Any], table_version: int) -> dict[str, Any]:
    """Its bookmarks are left behind, since every source is read again."""
    saved = save_times([one["modified_ns"] for one in old["deliveries"]])
    # Format 1 kept rows that were read under earlier settings, and said so. That is not held against them now.
    readings = {one["source"]: one["reading"] for one in old["deliveries"]}
    files = []
    for one in old["deliveries"]:
        source, queried = one["source"], one["source"].startswith("query ")
        by_id = old["bookmarks"].get(source, {}).get("kind") == "int"
        new = {
            "reading": "" if queried else one["reading"] if one["retracted"] else readings[source],
            "saved_ns": saved[one["modified_ns"]],
            "mode": "snapshot" if one["snapshot"] else "append" if by_id else "overlap" if queried else "auto",
            "queried": queried,
            "precision": _precision(one["span"]),
            "dialect": old["habits"].get(source, {}),
            "unfinished": not one["taken"],
            "outdated": True,
        }
        files.append(one | new)
    # Format 1 numbered some rows after the table's versions, and new rows must not meet those.
    counter = max([table_version + 2, *(one["number"] for one in files)])
    return {"counter": counter, "files": files, "pulses": old["pulses"], "merged": False}


def _precision(span: list[str] | None) -> str:
    """As far as the first and the last time tell."""
    ends = [datetime.fromisoformat(end).timestamp() for end in span or ()]
    steps = {"day": 86_400, "minute": 60, "second": 1}
    return next((name for name, step in steps.items() if not any(end % step for end in ends)), "microsecond")
