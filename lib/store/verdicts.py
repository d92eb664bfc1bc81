"""What the user has said of incidents with `nightmill label`."""

from typing import Literal

from pydantic import TypeAdapter

from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.workspace import Workspace

Verdict = Literal["real", "harmless"]
FILE = "incident_labels.json"
_VERDICTS = TypeAdapter(dict[str, Verdict])


def read_verdicts(workspace: Workspace) -> dict[str, Verdict]:
    file = workspace.root / FILE
    return _VERDICTS.validate_json(file.read_bytes()) if file.exists() else {}


def give_verdict(workspace: Workspace, incident_id: str, verdict: Verdict) -> None:
    with workspace.lock("labels"):
        verdicts = read_verdicts(workspace) | {incident_id: verdict}
        write_text(workspace.root / FILE, _VERDICTS.dump_json(verdicts, indent=2).decode())
