"""Whether anything needs attention. The report and `status` both show this, so they cannot disagree."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from nightmill.flows.engine.project import NIGHT, Project
from nightmill.flows.engine.spec import FlowSpec
from nightmill.lib.config.cron import next_slot
from nightmill.lib.core.errors import one_line
from nightmill.lib.core.masking import mask_quoted
from nightmill.lib.report.section import Alarm, InService
from nightmill.lib.store.attempts import Attempt, read_attempts
from nightmill.lib.store.releases import RUN, SETBACKS, Manifest, Outcome
from nightmill.lib.tracking.ownership import FLOW_RUN_LOCK

GRACE = timedelta(hours=3)
MOST_NIGHTS = 14


@dataclass(frozen=True)
class FlowState:
    spec: FlowSpec[Any]
    last: Outcome | None
    served: InService | None
    pinned: bool
    unfinished: Attempt | None
    """A run that was to end this flow after `last`, and has not."""
    running: bool
    due: datetime | None
    """Its next scheduled time after `last`."""

    @property
    def release(self) -> Manifest | None:
        return self.served.history[-1] if self.served else None

    @property
    def label(self) -> str:
        if self.unfinished:
            return "running" if self.running else "not run" if self.unfinished.error else "unfinished"
        return "never run" if not self.last else "forced" if self.last.forced else self.last.status


@dataclass(frozen=True)
class Health:
    flows: dict[str, FlowState]
    alarms: list[tuple[str, Alarm]]
    """Each with the name of its flow, or of the night."""
    running: Attempt | None
    stale_at: datetime | None
    """When a flow becomes stale unless it runs again, or the run that is under way must have ended."""


def assess(project: Project, grace: timedelta = GRACE) -> Health:
    attempts, now = read_attempts(project.workspace.root), datetime.now(UTC)
    flows = {name: flow_state(project, spec, attempts) for name, spec in project.flows.items()}
    zone, alarms = ZoneInfo(project.config.timezone), []
    for attempt in attempts:
        if stopped := [name for name, state in flows.items() if state.unfinished is attempt and not state.running]:
            alarms.append((attempt.name, attempt_alarm(attempt, zone, stopped)))
    for name, state in flows.items():
        alarms += [(name, alarm) for alarm in _flow_alarms(name, state)]
    idle = {name: state for name, state in flows.items() if not state.unfinished}
    if never := [name for name, state in idle.items() if not state.last]:
        alarms.append((NIGHT, Alarm(f"Stale: {', '.join(never)} never ran", command=RUN)))
    due = {name: state.due for name, state in idle.items() if state.due}
    if late := [name for name in due if due[name] + grace < now]:
        missed = f"{min(due.values()).astimezone(zone):%Y-%m-%d %H:%M}"
        alarms.append((NIGHT, Alarm(f"Stale: {', '.join(late)} missed the run of {missed}", command="nightmill up")))
    running = next((state.unfinished for state in flows.values() if state.running), None)
    ends = [running.time + timedelta(hours=project.config.timeout_hours)] if running else []
    return Health(flows, alarms, running, min([*ends, *(time + grace for time in due.values())], default=None))


def flow_state(project: Project, spec: FlowSpec[Any], attempts: list[Attempt]) -> FlowState:
    workspace, config = project.workspace, project.config
    releases = workspace.releases(spec.name)
    pointer, last, history = releases.pointer(), releases.last_outcome(), list[Manifest]()
    number, kept = pointer.release if pointer else None, releases.numbers()
    while number is not None and number in kept and len(history) < MOST_NIGHTS:
        history.insert(0, releases.folder(number).manifest())
        number = history[0].replaces
    served = InService(releases.folder(history[-1].number), history, spec.extra_inputs(workspace)) if history else None
    own = (one for one in attempts if spec.name in (one.flows or [spec.name]) and not (last and last.ended > one.time))
    unfinished = max(own, key=lambda attempt: attempt.time, default=None)
    running = bool(
        unfinished and not unfinished.error and workspace.is_locked(f"{FLOW_RUN_LOCK}{unfinished.flow_run_id}")
    )
    lines = [config.schedules[name] for name in (spec.name, NIGHT) if name in config.schedules]
    due = min(filter(None, (next_slot(line, config.timezone, last.ended) for line in lines if last)), default=None)
    return FlowState(spec, last, served, bool(pointer and pointer.pinned), unfinished, running, due)


def attempt_alarm(attempt: Attempt, zone: ZoneInfo | None, stopped: list[str]) -> Alarm:
    """Without a zone the time is the machine's."""
    subject = f"The {'night' if attempt.name == NIGHT else f'run of {attempt.name}'}"
    subject += f" of {attempt.time.astimezone(zone):%Y-%m-%d %H:%M}"
    if attempt.error:
        return Alarm(f"{subject} failed", attempt.error.splitlines(), RUN)
    cause = (
        f"Its process was killed or stopped, as when memory runs out. These flows did not end: {', '.join(stopped)}."
    )
    return Alarm(f"{subject} never finished", [cause], RUN)


def _flow_alarms(name: str, state: FlowState) -> Iterator[Alarm]:
    last, release = state.last, state.release
    if last and not last.succeeded:
        cause = [last.headline] if last.status in ("failed", "not run") else []
        yield Alarm(f"{name} {SETBACKS[last.status]}", [*cause, *last.notes], last.command)
    elif last and last.warnings:
        title = "was released with --force, although a check failed" if last.forced else "has warnings"
        yield Alarm(f"{name} {title}", last.warnings, last.command)
    if state.pinned and release:
        title = f"{name} is pinned to release {release.number}, and releases nothing new"
        yield Alarm(title, command=f"nightmill resume {name}")
    try:
        yield from state.spec.report.alarms(state.served) if state.served else ()
    except Exception as error:  # A plug-in may raise anything, and must not hide the other alarms.
        yield Alarm(f"{name} cannot be checked", [mask_quoted(one_line(error))])
