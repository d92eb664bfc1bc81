"""`nightmill status`: what is in service, without asking Prefect or MLflow."""

import json
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from nightmill.cli.summary import existing_links
from nightmill.cli.terminal import output, table, text
from nightmill.flows.engine.health import Health, assess
from nightmill.flows.engine.project import load_project
from nightmill.flows.engine.report import age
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
    out, health = output(), assess(project)
    grid = table(
        "Flow", "Release", "Age", "Last run", "In service (simulated data)" if config.simulated else "In service"
    )
    for flow, state in states.items():
        grid.add_row(
            flow,
            f"{state['release'] or '-'}{' pinned' * state['pinned']}{' forced' * state['forced']}",
            age(timedelta(seconds=state["age_seconds"])) if state["release"] else "-",
            health.flows[flow].label if flow in health.flows else "off",
            text(state["headline"] or "-"),
        )
    out.print(grid)
    out.print()
    _print_alarms(health, file)
    out.print(f"Prefect: {servers.prefect}  MLflow: {servers.runs}" if servers else "No schedule runs: `up` is down.")
    if not servers and (links := existing_links(config)):
        out.print(text(links), soft_wrap=True)


def check_health(file: Path | None, grace_hours: float) -> int:
    """For monitors: the alarms that the report shows."""
    health = assess(load_project(file), timedelta(hours=grace_hours))
    _print_alarms(health, file)
    if not health.alarms:
        print("A run is under way, and all flows are well so far." if health.running else "All flows are well.")
    return int(bool(health.alarms))


def _print_alarms(health: Health, file: Path | None) -> None:
    option = f" -c {shlex.quote(str(file))}" if file else ""
    for _, alarm in health.alarms:
        output().print(text(alarm.title, "bold red"), soft_wrap=True)
        for line in [*alarm.details, *([f"Next: {alarm.command}{option}"] if alarm.command else [])]:
            output().print(text(f"  {line}"), soft_wrap=True)


def _state(config: Config, workspace: Workspace, flow: str) -> dict[str, Any]:
    releases = workspace.releases(flow)
    pointer, last = releases.pointer(), releases.last_outcome()
    release = releases.folder(pointer.release).manifest() if pointer else None
    return {
        "release": release and release.number,
        "run_id": release and release.run_id,
        "model_uri": f"models:/{model_name(config.name, flow)}@{ALIAS}" if release and release.model_id else None,
        "forced": bool(release and release.forced),
        "pinned": bool(pointer and pointer.pinned),
        "created": release and release.created.isoformat(),
        "age_seconds": release and round((datetime.now(UTC) - release.created).total_seconds()),
        "headline": release and release.headline,
        "metrics": release.metrics if release else {},
        "last_outcome": last and last.model_dump(mode="json", exclude={"flow", "fingerprint"}),
    }
