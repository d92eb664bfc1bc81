"""`nightmill status`: what is in service, without asking Prefect or MLflow."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from nightmill.cli.summary import existing_links, outcome_label
from nightmill.cli.terminal import output, table, text
from nightmill.flows.engine.project import NIGHT, load_project
from nightmill.lib.config.cron import last_slots
from nightmill.lib.config.model import Config
from nightmill.lib.core.servers import prefect_api
from nightmill.lib.store.workspace import Workspace
from nightmill.lib.tracking.location import ALIAS, model_name, tracking_uri


def show_status(file: Path | None, *, as_json: bool) -> None:
    project = load_project(file)
    config, workspace = project.config, project.workspace
    shown = [flow for flow in project.specs if flow in project.flows or workspace.releases(flow).pointer()]
    states = {flow: _state(config, workspace, flow) for flow in shown}
    servers = workspace.servers()
    if as_json:
        about = {"name": config.name, "simulated": config.simulated, "workspace": str(workspace.root)}
        prefect = config.servers.url("prefect") if config.servers.prefect_url else servers and servers.prefect
        places = {"tracking_uri": tracking_uri(workspace), "prefect_api_url": prefect and prefect_api(prefect)}
        print(json.dumps({**about, **places, "flows": states}, indent=2))
        return
    out, notes = output(), []
    grid = table(
        "Flow", "Release", "Age", "Last run", "In service (simulated data)" if config.simulated else "In service"
    )
    for flow, state in states.items():
        last = workspace.releases(flow).last_outcome()
        grid.add_row(
            flow,
            f"{state['release'] or '-'}{' pinned' if state['pinned'] else ''}",
            _age(state["age_seconds"]) if state["release"] else "-",
            outcome_label(last) if last else "never",
            text(state["headline"] or "-"),
        )
        if last and not last.succeeded:
            notes += [f"{flow}: {line}" for line in last.notes or [last.headline]]
    out.print(grid)
    out.print()
    for note in notes:
        out.print(text(note), soft_wrap=True)
    out.print(f"Prefect: {servers.prefect}  MLflow: {servers.runs}" if servers else "No schedule runs: `up` is down.")
    if not servers and (links := existing_links(config)):
        out.print(text(links), soft_wrap=True)


def check_health(file: Path | None, grace_hours: float) -> int:
    """For monitors: a line for each flow that failed, or has not ended a run since a slot that is `grace_hours` old."""
    project = load_project(file)
    config, workspace, troubles = project.config, project.workspace, []
    slots = last_slots(config.schedules, config.timezone, datetime.now(UTC) - timedelta(hours=grace_hours))
    for flow in project.flows:
        last = workspace.releases(flow).last_outcome()
        due = max((slots[name] for name in (flow, NIGHT) if name in slots), default=None)
        if last and not last.succeeded:
            troubles.append(f"{flow} ({last.status}): {' '.join(last.notes[:1]) or last.headline}")
        elif last is None:
            troubles.append(f"{flow} is stale: it has never run")
        elif due and last.ended < due:
            troubles.append(f"{flow} is stale: it has not run since its slot of {due:%Y-%m-%d %H:%M %Z}")
    for line in troubles or ["All flows are well."]:
        output().print(text(line), soft_wrap=True)
    return int(bool(troubles))


def _state(config: Config, workspace: Workspace, flow: str) -> dict[str, Any]:
    releases = workspace.releases(flow)
    pointer, last = releases.pointer(), releases.last_outcome()
    release = releases.folder(pointer.release).manifest() if pointer else None
    return {
        "release": release and release.number,
        "run_id": release and release.run_id,
        "model_uri": f"models:/{model_name(config.name, flow)}@{ALIAS}" if release and release.model_id else None,
        "pinned": bool(pointer and pointer.pinned),
        "created": release and release.created.isoformat(),
        "age_seconds": release and round((datetime.now(UTC) - release.created).total_seconds()),
        "headline": release and release.headline,
        "metrics": release.metrics if release else {},
        "last_outcome": last and last.model_dump(mode="json", exclude={"flow", "fingerprint"}),
    }


def _age(seconds: int) -> str:
    if seconds < 2 * 3600:
        return f"{seconds // 60} min"
    return f"{seconds // 3600} h" if seconds < 48 * 3600 else f"{seconds // 86400} days"
