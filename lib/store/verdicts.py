"""What the user has said of incidents with `nightmill label`."""

from typing import Literal

from pydantic import TypeAdapter

from nightmill.lib.store.workspace import Workspace

Verdict = Literal["real", "harmless"]
FILE = "incident_labels.json"
_VERDICTS = TypeAdapter(dict[str, Verdict])


def read_verdicts(workspace: Workspace) -> dict[str, Verdict]:
    return _VERDICTS.validate_json(workspace.store.read(FILE) or "{}")


def give_verdict(workspace: Workspace, incident_id: str, verdict: Verdict) -> None:
    with workspace.lock("labels"):
        verdicts = read_verdicts(workspace) | {incident_id: verdict}
        workspace.store.write(FILE, _VERDICTS.dump_json(verdicts, indent=2).decode())
