"""Opening a ledger of format 1. Nothing is written here: the table's next merge saves the result with its commit."""

from typing import Any

from nightmill.lib.core.secrets import public_name
from nightmill.lib.ingest.exports import save_times


def from_format_1(old: dict[str, Any], table_version: int) -> dict[str, Any]:
    """Its bookmarks are left behind, since every source is read again."""
    saved = save_times([one["modified_ns"] for one in old["deliveries"]])
    # Format 1 kept rows that were read under earlier settings, and said so. Only a later change stops a source.
    readings = {one["source"]: one["reading"] for one in old["deliveries"]}
    files, last_saved = [], dict[str, int]()
    for one in old["deliveries"]:
        source, queried = one["source"], one["source"].startswith("query ")
        by_id = old["bookmarks"].get(source, {}).get("kind") == "int"
        last_saved[one["name"]] = max(saved[one["modified_ns"]], last_saved.get(one["name"], 0))
        new = {
            "source": public_name(source),
            "name": one["name"].replace(source, public_name(source), 1),
            "reading": "" if queried else one["reading"] if one["retracted"] else readings[source],
            "saved_ns": last_saved[one["name"]],
            "mode": "snapshot" if one["snapshot"] else "append" if by_id else "overlap" if queried else "auto",
            "queried": queried,
            "dialect": old["habits"].get(source, {}),
            # A snapshot that a kill cut short has not replaced the one before.
            "columns": one["columns"] if one["taken"] or not one["snapshot"] else [],
            "unfinished": not one["taken"],
            "outdated": True,
        }
        files.append(one | new)
    # Format 1 numbered some rows after the table's versions, and new rows must not meet those.
    counter = max([table_version + 2, *(one["number"] for one in files)])
    pulses = {public_name(source): pulse for source, pulse in old["pulses"].items()}
    return {"counter": counter, "files": files, "pulses": pulses, "merged": False}
