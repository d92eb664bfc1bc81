"""`nightmill show incident` and `nightmill label`."""

from datetime import datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from duckdb import DuckDBPyConnection

from nightmill.cli.terminal import output, table, text
from nightmill.flows.engine.project import load_project
from nightmill.flows.engine.report import write_report
from nightmill.lib.core import sql
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.detect.settings import HISTORY
from nightmill.lib.store.query import connect_read_only, table_names, titles_of
from nightmill.lib.store.verdicts import Verdict, give_verdict, read_verdicts
from nightmill.lib.store.workspace import Workspace

SHOWN_ROWS = 8
EFFECTS = {
    "real": "will not take its rows for normal, or count it against the alert budget",
    "harmless": "will not alert on the same deviation of this machine or customer, unless it is clearly larger",
}


def label_incident(file: Path | None, incident_id: str, verdict: Verdict) -> None:
    project = load_project(file)
    incident = _find(project.workspace, incident_id)
    give_verdict(project.workspace, incident["incident_id"], verdict)
    write_report(project)
    effect = EFFECTS[verdict] if incident["rows"] else "will carry that label"
    output().print(text(f"{incident['incident_id']} is {verdict}. From its next run, detect {effect}."), soft_wrap=True)


def show_incident(file: Path | None, incident_id: str) -> None:
    project, out = load_project(file), output()
    config, workspace = project.config, project.workspace
    incident = _find(workspace, incident_id)
    name, zone = incident["incident_id"], config.timezone
    start, end = (_local(incident[edge], zone) for edge in ("start", "end"))
    with connect_read_only(workspace) as db:
        rows, others = _strangest_rows(db, name), _same_fault(db, incident)
        titles = titles_of(db, [item := incident.get("item_id"), *(row[1] for row in rows)])
    facts = {
        "Detector": incident["detector"],
        "Entity": incident["entity"],
        "Order": incident["order_id"],
        "Item": f"{titles[item]} ({item})" if item in titles else item,
        "When": start and f"{start} to {end} ({zone})",
        "Why": incident["reason"],
        "Also on": ", ".join(others),
        "Probability": (chance := incident.get("probability")) is not None
        and f"{min(chance, 0.99):.0%} that it is real",
        "Peak score": incident["rows"] and f"{incident['peak_score']:.2f}, where 1% of normal rows reach 0.88",
        "Flagged rows": incident["rows"],
        "Note": incident["hindsight"] and "It is among the rows from which the detector learned, so it sent no alert",
        "Label": read_verdicts(workspace).get(name, f"none; `nightmill label {name} real|harmless` gives one"),
    }
    out.print(text(f"Incident {name}{' (simulated data)' if config.simulated else ''}", "bold"))
    for title, value in facts.items():
        if value:
            out.print(text(f"{title + ':':14}{value}"), soft_wrap=True)
    if incident["rows"]:
        has_items = any(row[1] for row in rows)
        grid = table(f"Time ({zone})", *["Item"] * has_items, "Row", "Score", "Reason")
        for time, item, *rest in rows:
            grid.add_row(*map(text, (_local(time, zone), *[titles.get(item, item)] * has_items, *rest)))
        out.print("\nIts strangest rows:", grid)


def _local(time: datetime | None, zone: str) -> str:
    return f"{time.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}" if time else ""


def _find(workspace: Workspace, incident_id: str) -> dict[str, Any]:
    release = workspace.releases("detect").in_service()
    if release is None:
        raise ConfigError("There are no incidents yet. `nightmill run detect` finds them.")
    with sql.connect() as db:
        incidents = f"from {sql.parquet_files([str(release.table('incidents'))])}"
        found = db.execute(f"{incidents} where incident_id = ?", [incident_id.strip()])
        if rows := found.fetchall():
            return dict(zip((column[0] for column in found.description), rows[0], strict=True))
        known = [name for (name,) in db.execute(f"select incident_id {incidents}").fetchall()]
    near = [name for name in known if incident_id in name][:3] or get_close_matches(incident_id, known, cutoff=0.8)
    hint = f"Did you mean {' or '.join(near)}?" if near else "nightmill query 'from incidents' lists them."
    raise ConfigError(f"There is no incident '{incident_id}'. {hint}")


def _strangest_rows(db: DuckDBPyConnection, incident_id: str) -> list[tuple[Any, ...]]:
    if HISTORY not in table_names(db):
        return []
    return db.execute(
        f"""
        select time, item_id, row_id, round(score, 2), reason
        from (select distinct on (row_id) * from {HISTORY} where incident_id = ? order by score desc limit ?)
        order by time, score desc
        """,
        [incident_id, SHOWN_ROWS],
    ).fetchall()


def _same_fault(db: DuckDBPyConnection, incident: dict[str, Any]) -> list[str]:
    if not incident.get("fault_id"):
        return []
    query = "select distinct entity from incidents where fault_id = ? and entity != ? order by entity"
    return [entity for (entity,) in db.execute(query, [incident["fault_id"], incident["entity"]]).fetchall()]
