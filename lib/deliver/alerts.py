"""What the owner is told of a run's outcome and of new incidents."""

from collections import Counter
from collections.abc import Mapping, Sequence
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
"""More new incidents than this make one summary, which describes this many."""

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


def incident_alerts(project: str, flow: str, new: Sequence[Incident]) -> list[Alert]:
    def alert(name: str, text: str, about: Sequence[Incident]) -> Alert:
        ids = tuple(incident.incident_id for incident in about)
        return Alert(id=name, kind="incident", project=project, flow=flow, text=text, incident_ids=ids)

    if len(new) <= MOST_SINGLE_ALERTS:
        return [
            alert(one.incident_id, f"{project}: incident {one}\nnightmill show incident {one.incident_id}", [one])
            for one in new
        ]
    ranked = sorted(new, key=lambda incident: -(incident.peak_score or 0))
    counts = ", ".join(f"{name} {n:,}" for name, n in Counter(one.detector for one in new).most_common())
    lines = [
        f"{project}: {len(new):,} new incidents ({counts}). The strangest:",
        *map(str, ranked[:MOST_SINGLE_ALERTS]),
        'nightmill query "from incidents order by start desc"',
    ]
    digest = fingerprint(ids=sorted(one.incident_id for one in new))
    return [alert(f"incidents-{digest[:16]}", "\n".join(lines), ranked)]
