"""`out/report.html`: the verdict and what is in service, on one page that needs no network."""

import re
from base64 import b64encode
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from nightmill.flows.engine.health import FlowState, assess, attempt_alarm
from nightmill.flows.engine.project import Project
from nightmill.lib.core.errors import one_line
from nightmill.lib.core.masking import mask_quoted
from nightmill.lib.report import REPORT
from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.attempts import Attempt
from nightmill.lib.store.fingerprint import code_version, fingerprint
from nightmill.lib.store.query import connect_read_only

VERDICT = re.compile(r"<!-- verdict -->.*<!-- end of verdict -->", re.DOTALL)


def write_report(project: Project, *, keep_sections: bool = False) -> Path:
    """With `keep_sections` only the top is made anew, as long as the sections show what is in service now."""
    workspace, config, file = project.workspace, project.config, project.workspace.out / REPORT
    jinja = _templates(ZoneInfo(config.timezone))
    with workspace.lock("report"):
        health = assess(project)
        served = {flow: (state.release, state.served.extra) for flow, state in health.flows.items() if state.served}
        code = [code_version(), project.plugin_code, config.timezone, config.servers]
        digest = fingerprint(lake=workspace.lake.versions(), served=served, code=code)[:16]
        before = file.read_text("utf-8") if keep_sections and file.exists() else ""
        kept = re.search(rf"<!-- sections of {digest} -->\n(.*)\n</body>", before, re.DOTALL)
        script = jinja.get_template("page.js").render()
        page = jinja.get_template("page.html").render(
            config=config,
            now=datetime.now(UTC),
            health=health,
            sections=kept[1] if kept else _sections(project, jinja, list(health.flows.values())),
            digest=digest,
            script=script,
            script_digest=b64encode(sha256(script.encode()).digest()).decode(),
        )
        write_text(file, page)
    return file


def report_failure(root: Path, attempt: Attempt, zone: ZoneInfo | None = None) -> None:
    """Record a failure, and put it in place of the page's verdict. This needs neither the config nor the lake."""
    attempt.save(root)
    file, alarm = root / "out" / REPORT, attempt_alarm(attempt, zone, list(attempt.flows or ()))
    verdict = _templates(zone).get_template("verdict.html").render(alarms=[(attempt.name, alarm)], running=None)
    page = file.read_text("utf-8") if file.exists() else ""
    write_text(file, VERDICT.sub(lambda _: verdict, page) if VERDICT.search(page) else verdict)


def age(span: timedelta) -> str:
    minutes = int(span.total_seconds()) // 60
    return f"{minutes} min" if minutes < 120 else f"{minutes // 60} h" if minutes < 48 * 60 else f"{span.days} days"


@cache
def _templates(zone: ZoneInfo | None) -> Environment:
    loader = PackageLoader("nightmill.lib.report")
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters["when"] = lambda moment: f"{moment.astimezone(zone):%Y-%m-%d %H:%M}" if moment else ""
    jinja.filters["count"] = lambda number: f"{number:,.0f}"
    jinja.filters["age"] = age
    jinja.filters["with_code"] = lambda line: Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(line))))
    return jinja


def _sections(project: Project, jinja: Environment, states: Sequence[FlowState]) -> str:
    parts = []
    with connect_read_only(project.workspace) as db:
        for state in states:
            if not (served := state.served):
                continue
            section, plots = state.spec.report, sorted(served.release.plots.glob("*.png"))
            shown: dict[str, Any] = {
                "config": project.config,
                "state": state,
                "title": section.title or state.spec.name,
            }
            shown["images"] = {file.stem: b64encode(file.read_bytes()).decode() for file in plots}
            try:
                data, source = section.data(db, served) if section.data else {}, section.template
                body = jinja.from_string(source.read_text("utf-8")) if isinstance(source, Path) else source
                parts.append(jinja.get_template("section.html").render(**data, **shown, body=body))
            except Exception as error:  # A plug-in's section may raise anything, and must not stop the alerts.
                body = jinja.from_string('<p class="bad">This section cannot be shown: {{ cause }}</p>')
                cause = mask_quoted(one_line(error))
                parts.append(jinja.get_template("section.html").render(**shown, body=body, cause=cause))
    return "\n".join(parts)
