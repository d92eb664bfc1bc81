"""What the owner is told of a run's outcome and of new incidents."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from nightmill.lib.core import sql
from nightmill.lib.deliver.settings import Event
from nightmill.lib.store.fingerprint import fingerprint
from nightmill.lib.store.releases import SETBACKS, Outcome

INCIDENTS = "incidents"
"""The output table that `notify: [incident]` watches."""
MOST_SINGLE_ALERTS = 5
"""More new incidents and shared faults than this make one summary, which describes this many."""
MOST_HOSTS = 8

ALERTS: Mapping[str, Event] = {"failed": "failure", "refused": "failure", "undelivered": "failure", "held": "held"}


class Alert(BaseModel, frozen=True):
    id: str
    kind: Event
    project: str
    flow: str
    text: str
    incident_ids: tuple[str, ...] = ()


class Incident(BaseModel, frozen=True):
    incident_id: str
    detector: str
    entity: str | None
    start: datetime | None
    peak_score: float | None
    reason: str | None
    release: int
    fault_id: str | None = None

    def __str__(self) -> str:
        where = f" on {self.entity}" if self.entity else ""
        when = f" from {self.start:%Y-%m-%d %H:%M} UTC" if self.start else ""
        return f"{self.incident_id}{where}{when}: {self.reason or 'unusual rows':.300}"


def live_incidents(file: Path) -> list[Incident]:
    """Those that were not found in hindsight."""
    with sql.connect() as db:
        rows = db.sql(f"from {sql.parquet_files([str(file)])} where not hindsight").to_arrow_table().to_pylist()
    return [Incident.model_validate(row) for row in rows]


def outcome_alert(project: str, outcome: Outcome) -> Alert | None:
    if outcome.status not in ALERTS:
        return None
    kind, verb = ALERTS[outcome.status], SETBACKS[outcome.status]
    served = [f"Release {outcome.release} is in service."] if outcome.release else []
    text = "\n".join(
        [f"{project}: {outcome.flow} {verb}. {outcome.headline}", *outcome.notes, *served, outcome.command]
    )
    digest = fingerprint(project=project, flow=outcome.flow, ended=outcome.ended)
    return Alert(id=f"{kind}-{digest[:16]}", kind=kind, project=project, flow=outcome.flow, text=text)


def incident_alerts(project: str, flow: str, found: Sequence[Incident], told: Collection[str]) -> list[Alert]:
    """For the incidents that are not `told`. A fault on many machines is one alert, even if more of them join later."""

    def alert(name: str, lines: Sequence[str], about: Sequence[Incident]) -> Alert:
        ids = tuple(incident.incident_id for incident in about)
        name = name or f"incidents-{fingerprint(ids=sorted(ids))[:16]}"
        return Alert(id=name, kind="incident", project=project, flow=flow, text="\n".join(lines), incident_ids=ids)

    known = Counter(one.fault_id for one in found if one.fault_id and one.incident_id in told)
    new = [one for one in found if one.incident_id not in told and known[one.fault_id or ""] < 2]
    ranked = sorted(new, key=lambda incident: -(incident.peak_score or 0))
    if len(faults := _by_fault(new)) <= MOST_SINGLE_ALERTS:
        return [
            alert(
                "" if others else one.incident_id,
                [f"{project}: incident {_describe([one, *others])}", f"nightmill show incident {one.incident_id}"],
                [one, *others],
            )
            for one, *others in faults
        ]
    counts = ", ".join(f"{name} {n:,}" for name, n in Counter(one.detector for one in new).most_common())
    lines = [
        f"{project}: {len(new):,} new incidents ({counts}). The strangest:",
        *map(_describe, sorted(_by_fault(ranked), key=len, reverse=True)[:MOST_SINGLE_ALERTS]),
        'nightmill query "from incidents order by start desc"',
    ]
    return [alert("", lines, ranked)]


def _by_fault(incidents: Sequence[Incident]) -> list[list[Incident]]:
    faults = defaultdict(list)
    for incident in incidents:
        faults[incident.fault_id or incident.incident_id].append(incident)
    return list(faults.values())


def _describe(fault: Sequence[Incident]) -> str:
    first, *others = fault
    names = sorted({str(one.entity) for one in others} - {first.entity})
    more = f" and {len(names) - MOST_HOSTS:,} more" if len(names) > MOST_HOSTS else ""
    return f"{first}. At the same time on {', '.join(names[:MOST_HOSTS])}{more}" if names else str(first)
