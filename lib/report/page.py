"""`out/report.html`: what is in service, on one page that needs no network."""

import re
from base64 import b64encode
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import duckdb
from jinja2 import Environment, StrictUndefined

from nightmill.lib.config.model import Config
from nightmill.lib.config.plan import FLOWS, plans
from nightmill.lib.core.now import find_now
from nightmill.lib.report.queries import NEEDS, QUERIES
from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.fingerprint import code_version, fingerprint
from nightmill.lib.store.query import connect_read_only, item_titles, table_names
from nightmill.lib.store.releases import Manifest, Outcome, Releases
from nightmill.lib.store.workspace import Workspace

REPORT = "report.html"
TREND = 7
TEMPLATE = files("nightmill.lib.report").joinpath("page.html")


@dataclass(frozen=True)
class FlowState:
    release: Manifest | None
    last: Outcome | None
    pinned: bool
    plots: dict[str, str]
    """By name, as data URLs."""
    history: list[Manifest]
    """The release in service and those that it replaced, the oldest first."""


def write_report(config: Config, *, idle: bool = False) -> Path:
    """After an `idle` night only the top is new, so the results stay if they come from what is there now."""
    workspace = Workspace.of(config)
    with workspace.lock("report"):
        write_text(workspace.out / REPORT, _render(config, workspace, idle))
    return workspace.out / REPORT


def _render(config: Config, workspace: Workspace, idle: bool) -> str:
    flows, source = {flow: _state(workspace.releases(flow)) for flow in plans(config)}, TEMPLATE.read_text("utf-8")
    basis = fingerprint(
        lake=workspace.lake.versions(),
        releases={flow: state.release and state.release.number for flow, state in flows.items()},
        code=[code_version(), source, config.timezone],
    )[:16]
    before = (workspace.out / REPORT).read_text("utf-8") if idle and (workspace.out / REPORT).exists() else ""
    kept = re.search(rf"<!-- results of {basis}, (\d+) open -->\n(.*</html>)", before, re.DOTALL)
    shown = {"open_incidents": int(kept[1]), "results": kept[2]} if kept else _query(config, workspace)
    zone = ZoneInfo(config.timezone)
    jinja = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters["when"] = lambda moment: f"{moment.astimezone(zone):%Y-%m-%d %H:%M}" if moment else ""
    jinja.filters["count"] = lambda number: f"{number:,.0f}"
    return jinja.from_string(source).render(config=config, now=datetime.now(UTC), flows=flows, basis=basis, **shown)


def _query(config: Config, workspace: Workspace) -> dict[str, Any]:
    with connect_read_only(workspace, FLOWS) as db:
        present = set(table_names(db))
        nows = [
            {"detector": name, "now": find_now(db, {detector.table} & present, detector.machine)}
            for name, detector in (config.detect or {}).items()
        ]
        shape = "struct(detector text, now timestamptz)[]"
        db.execute(f"create table _nows as select unnest(?::{shape}, recursive := true)", [nows])
        tables = {name: _rows(db, sql) if NEEDS[name] in present else [] for name, sql in QUERIES.items()}
        ids = [row["item_id"] for row in tables["lists"]]
        titles = db.execute(f"from ({item_titles(db)}) where item_id in ?", [ids]).fetchall()
    open_incidents = tables["incidents"][0]["total_open"] if tables["incidents"] else 0
    return {**tables, "titles": dict(titles), "open_incidents": open_incidents}


def _state(releases: Releases) -> FlowState:
    pointer, history, plots = releases.pointer(), list[Manifest](), {}
    number, kept = pointer.release if pointer else None, releases.numbers()
    while number is not None and number in kept and len(history) < TREND:
        history.insert(0, releases.folder(number).manifest())
        number = history[0].replaces
    for file in sorted(releases.folder(pointer.release).plots.glob("*.png")) if pointer else ():
        plots[file.stem] = "data:image/png;base64," + b64encode(file.read_bytes()).decode()
    release = history[-1] if history else None
    return FlowState(release, releases.last_outcome(), bool(pointer and pointer.pinned), plots, history)


def _rows(db: duckdb.DuckDBPyConnection, sql: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = db.sql(sql).to_arrow_table().to_pylist()
    return rows
