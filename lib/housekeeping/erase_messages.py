"""Erasing a person from recorded messages. Those of format 1 quote rows, and so may a library's error."""

import html
import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from nightmill.lib.core.masking import QUOTED, masked
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.database import BACKUP, database

MLFLOW_TEXTS: tuple[str, ...] = ("value",)
PREFECT_TEXTS = ("message", "data", "payload", "resource")
"""The columns in which Prefect keeps logs, states, artifacts and events."""


def erase_from_messages(workspace: Workspace, user_id: str) -> list[str]:
    """Mask each quotation that holds the id. Returns what went wrong. The caller holds every flow's lock."""
    for releases in map(workspace.releases, workspace.flows()):
        if outcome := releases.last_outcome():
            erased_outcome = outcome.model_validate_json(_without(outcome.model_dump_json(), user_id))
            releases.record(erased_outcome, release=outcome.release)
    for file in [*workspace.logs.glob("*.log"), *workspace.mlflow.glob("artifacts/*/artifacts/error.txt")]:
        text = file.read_text("utf-8", "replace")
        if (erased := _without(text, user_id)) != text:
            file.write_text(erased, "utf-8")  # In place, since a server may have its log open.
    faults = []
    stores = dict.fromkeys([database(workspace), workspace.mlflow / BACKUP], MLFLOW_TEXTS)
    for file, columns in (stores | {workspace.prefect / "prefect.db": PREFECT_TEXTS}).items():
        try:
            if file.exists():
                _erase_from_database(file, columns, user_id)
        except sqlite3.Error as error:
            faults.append(f"Could not erase from the messages in {file}: {error}.")
    return faults


def _erase_from_database(file: Path, columns: tuple[str, ...], user_id: str) -> None:
    """Prefect has no call that edits a message, and MLflow's would leave the old text in the file's free pages."""
    with closing(sqlite3.connect(file, timeout=60, isolation_level=None)) as db:
        db.create_function("erased", 1, lambda text: _without(text, user_id) if isinstance(text, str) else text)
        listed = "select t.name, c.name from sqlite_master as t, pragma_table_info(t.name) as c where t.type = 'table'"
        for table, column in db.execute(listed).fetchall():
            if column in columns:
                db.execute(f'update "{table}" set {column} = erased({column}) where {column} <> erased({column})')
        db.executescript("vacuum; pragma wal_checkpoint(truncate)")


def _without(text: str, user_id: str) -> str:
    """`text` may be JSON, or Markdown with its signs escaped."""

    def mask(quoted: re.Match[str]) -> str:
        readings = (quoted[0], html.unescape(quoted[0]), quoted[0].replace(r"\t", " ").replace("\\", ""))
        theirs = user_id in "".join(readings) and re.search(rf"(?<!\w){re.escape(user_id)}(?!\w)", " ".join(readings))
        return masked(quoted[0]) if theirs else quoted[0]

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: walk(part) for key, part in value.items()}
        if isinstance(value, list):
            return list(map(walk, value))
        return QUOTED.sub(mask, value) if isinstance(value, str) else value

    try:
        value = json.loads(text)
    except ValueError:
        return QUOTED.sub(mask, text)
    return text if (erased := walk(value)) == value else json.dumps(erased)
