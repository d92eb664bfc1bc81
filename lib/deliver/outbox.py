"""The alerts that wait for one webhook, and what it has been told already."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from nightmill.lib.deliver.alerts import INCIDENTS, Alert, incident_alerts, live_incidents
from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.fingerprint import fingerprint
from nightmill.lib.store.releases import Outcome, ReleaseFolder

REPEAT_AFTER = timedelta(hours=12)
"""A flow that keeps ending in the same trouble is not reported again within this time."""


class Outbox(BaseModel):
    waiting: list[Alert] = []
    troubles: dict[str, tuple[str, datetime]] = {}
    """For each flow that has not succeeded since, a digest of the last alert's text, and its time."""
    incidents: list[str] | None = None
    """The incidents that need no further alert. None until the first look."""
    release: int | None = None
    """The release of `detect` that was last looked through."""

    def add_outcome(self, outcome: Outcome, alert: Alert | None) -> None:
        if outcome.succeeded:
            self.troubles.pop(outcome.flow, None)
        if alert is None:
            return
        digest, last = fingerprint(text=alert.text), self.troubles.get(outcome.flow)
        if last is None or last[0] != digest or outcome.ended - last[1] >= REPEAT_AFTER:
            self.troubles[outcome.flow] = digest, outcome.ended
            self.waiting.append(alert)

    def add_incidents(self, project: str, release: ReleaseFolder | None) -> None:
        """A webhook that is new to an old workspace hears only of what the release in service opened."""
        if release and (number := release.manifest().number) != self.release:
            found = live_incidents(release.table(INCIDENTS))
            if self.incidents is None:
                self.incidents = [incident.incident_id for incident in found if incident.release < number]
            told = set(self.incidents)
            self.waiting += incident_alerts(project, release.manifest().flow, found, told)
            self.incidents += [incident.incident_id for incident in found if incident.incident_id not in told]
            self.release = number
        self.incidents = self.incidents or []

    def withdraw_incidents(self) -> None:
        """Have the alerts about incidents that still wait written anew, from the release as it is now."""
        if unsent := {name for alert in self.waiting for name in alert.incident_ids}:
            self.waiting = [alert for alert in self.waiting if not alert.incident_ids]
            self.incidents, self.release = [name for name in self.incidents or () if name not in unsent], None


@contextmanager
def editing(file: Path) -> Iterator[Outbox]:
    """The outbox under its lock. Changes are saved together or not at all."""
    with FileLock(file.with_suffix(".lock")):
        outbox = Outbox.model_validate_json(file.read_bytes()) if file.exists() else Outbox()
        before = outbox.model_dump_json()
        yield outbox
        if (after := outbox.model_dump_json()) != before:
            write_text(file, after)
