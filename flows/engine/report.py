"""`out/report.html`: what is in service, on one page that needs no network. Each flow's spec gives its section."""

import json
import re
from base64 import b64decode, b64encode
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from jinja2 import Environment, PackageLoader, StrictUndefined

from nightmill.flows.engine.project import Project
from nightmill.lib.core.errors import one_line
from nightmill.lib.core.masking import mask_quoted
from nightmill.lib.report import REPORT
from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.fingerprint import code_version, fingerprint
from nightmill.lib.store.query import connect_read_only
from nightmill.lib.store.releases import Manifest, Outcome, Releases

TREND = 7


@dataclass(frozen=True)
class FlowState:
    release: Manifest | None
    last: Outcome | None
    pinned: bool
    history: list[Manifest]
    """The release in service and those that it replaced, the oldest first."""


def write_report(project: Project, *, keep_sections: bool = False) -> Path:
    """After an idle night only the top is new, so the sections can stay if they show what is there now."""
    workspace, config, file = project.workspace, project.config, project.workspace.out / REPORT
    jinja = Environment(
        loader=PackageLoader("nightmill.lib.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    zone = ZoneInfo(config.timezone)
    jinja.filters["when"] = lambda moment: f"{moment.astimezone(zone):%Y-%m-%d %H:%M}" if moment else ""
    jinja.filters["count"] = lambda number: f"{number:,.0f}"
    with workspace.lock("report"):
        flows = {flow: _state(workspace.releases(flow)) for flow in project.flows}
        numbers = {flow: state.release and state.release.number for flow, state in flows.items()}
        code = [code_version(), project.plugin_code, config.timezone]
        digest = fingerprint(lake=workspace.lake.versions(), releases=numbers, code=code)[:16]
        before = file.read_text("utf-8") if keep_sections and file.exists() else ""
        if kept := re.search(rf"<!-- sections of {digest} (\S+) -->\n(.*)\n</body>", before, re.DOTALL):
            findings, sections = json.loads(b64decode(kept[1])), kept[2]
        else:
            findings, sections = _sections(project, jinja, flows)
        page = jinja.get_template("page.html").render(
            config=config,
            now=datetime.now(UTC),
            flows=flows,
            specs=project.specs,
            findings=findings,
            sections=sections,
            mark=f"{digest} {b64encode(json.dumps(findings).encode()).decode()}",
        )
        write_text(file, page)
    return file


def _sections(project: Project, jinja: Environment, flows: dict[str, FlowState]) -> tuple[dict[str, list[str]], str]:
    """By flow, the lines that need attention; and the sections as HTML."""
    findings, parts = {}, []
    with connect_read_only(project.workspace) as db:
        for flow, state in flows.items():
            if not state.release:
                continue
            spec, folder = project.specs[flow], project.workspace.releases(flow).folder(state.release.number)
            section, settings = spec.report, project.config.section(spec.key)
            images = {file.stem: b64encode(file.read_bytes()).decode() for file in sorted(folder.plots.glob("*.png"))}
            shown = {"flow": flow, "title": section.title or flow, "state": state, "images": images}
            try:
                data = section.data(db, settings, list(spec.outputs)) if section.data else {}
                findings[flow], source = data.get("attention", []), section.template
                body = jinja.from_string(source.read_text("utf-8")) if isinstance(source, Path) else source
                parts.append(jinja.get_template("section.html").render(**data, **shown, body=body))
            except Exception as error:  # A plug-in's section may raise anything, and must not stop the alerts.
                findings[flow] = [f"The section of {flow} cannot be shown: {mask_quoted(one_line(error))}"]
    return findings, "\n".join(parts)


def _state(releases: Releases) -> FlowState:
    pointer, history = releases.pointer(), list[Manifest]()
    number, kept = pointer.release if pointer else None, releases.numbers()
    while number is not None and number in kept and len(history) < TREND:
        history.insert(0, releases.folder(number).manifest())
        number = history[0].replaces
    return FlowState(
        history[-1] if history else None, releases.last_outcome(), bool(pointer and pointer.pinned), history
    )
