"""The few lines that end a run."""

from collections.abc import Sequence

from rich.text import Text

from nightmill.cli.terminal import output, table, text
from nightmill.flows.engine.project import Project
from nightmill.lib.config.model import Config
from nightmill.lib.core.progress import console
from nightmill.lib.store.releases import Outcome
from nightmill.lib.tracking.server_errors import NAMES


def outcome_label(outcome: Outcome) -> Text:
    colour = "red" if not outcome.succeeded or outcome.forced else "green" if outcome.status == "released" else ""
    return text("forced" if outcome.forced else outcome.status, colour)


def print_summary(project: Project, outcomes: Sequence[Outcome]) -> None:
    """The table and notes go to standard output, and what went wrong to standard error."""
    out, config, workspace = output(), project.config, project.workspace
    grid = table("Flow", "Outcome", "Release", "Time", "Result (simulated data)" if config.simulated else "Result")
    for outcome in outcomes:
        headline = "see the message below" if outcome.status == "failed" else outcome.headline
        grid.add_row(
            outcome.flow,
            outcome_label(outcome),
            str(outcome.release or "-"),
            f"{outcome.seconds:.0f} s",
            text(headline),
        )
    out.print(grid)
    out.print()
    for outcome in outcomes:
        for note in (outcome.headline, *outcome.notes) if outcome.status == "failed" else outcome.notes:
            (out if outcome.succeeded else console).print(text(f"{outcome.flow}: {note}"), soft_wrap=True)
    if workspace.out.exists():
        out.print(text(f"Tables in service, and report.html: {workspace.out}"), soft_wrap=True)
    servers = workspace.servers()
    links = f"MLflow: {servers.runs}" if servers else existing_links(config)
    out.print(text(links or "`nightmill up` shows the runs in MLflow and Prefect."), soft_wrap=True)


def existing_links(config: Config) -> str:
    servers = config.servers
    return "  ".join(f"{name}: {servers.link(one)}" for one, name in NAMES.items() if one not in servers.own_ports)
