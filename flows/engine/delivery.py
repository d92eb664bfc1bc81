"""Bringing the destinations in line with what is in service."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nightmill.flows.engine.project import Project
from nightmill.lib.config.model import Config
from nightmill.lib.core.errors import UserError
from nightmill.lib.core.plugins import resolved
from nightmill.lib.core.secrets import bare_url, scrubbed
from nightmill.lib.deliver.alerts import INCIDENTS, outcome_alert
from nightmill.lib.deliver.outbox import editing
from nightmill.lib.deliver.payload import Payload
from nightmill.lib.deliver.receipts import Receipts
from nightmill.lib.deliver.settings import Destination
from nightmill.lib.deliver.webhook import drain, post
from nightmill.lib.store.fingerprint import fingerprint
from nightmill.lib.store.releases import Outcome, ReleaseFolder

AMBIENT_SECRETS = "${AWS_SECRET_ACCESS_KEY} ${AWS_SESSION_TOKEN} ${PGPASSWORD}"


def deliver_tables(project: Project, flow: str, *, force: bool = False) -> list[str]:
    """Send the flow's tables in service to each destination that lacks them, and return what went wrong.

    The caller holds the flow's lock. `force` says that the release was rewritten, so that all is sent again.
    """
    config, spec = project.config, project.specs[flow]
    release = project.workspace.releases(flow).in_service()
    if release is None:
        return []
    if force and INCIDENTS in spec.outputs:
        for file in _records(config).glob("outbox-*.json"):
            with editing(file) as outbox:
                outbox.withdraw_incidents()
    problems: list[str] = []
    payloads: dict[int, Payload] = {}
    for index, destination in enumerate(config.deliver):
        if tables := [table for table in destination.tables if table in spec.outputs]:
            with _reporting_errors(problems, config, index):
                payloads[index] = payload = _pack(project, destination, release, tables)
                if missing := [table for table in tables if table not in payload.files]:
                    raise UserError(f"release {payload.release} of {flow} has no table '{missing[0]}'")
    receipts = Receipts(_records(config) / f"{flow}.json")
    try:
        receipts.keep_only([] if force else [payload.digest() for payload in payloads.values()])
    except OSError as error:
        return [*problems, f"Could not deliver {flow}'s tables, since the workspace takes no receipt: {error}."]
    for index, payload in payloads.items():
        if payload.files and payload.digest() not in receipts:
            with _reporting_errors(problems, config, index):
                send(config.deliver[index], payload)
                receipts.add(payload.digest())
    return problems


def send(destination: Destination, payload: Payload) -> None:
    spec = destination.spec(payload.address)
    assert spec
    resolved(spec.send)(payload)


def send_alerts(project: Project, outcome: Outcome | None = None) -> list[str]:
    """Queue what `outcome` and the incidents in service call for, send all that waits, and return what went wrong."""
    problems: list[str] = []
    for index, destination in enumerate(project.config.deliver):
        if destination.notify:
            with _reporting_errors(problems, project.config, index):
                _alert(project, destination, outcome)
    return problems


def _pack(project: Project, destination: Destination, release: ReleaseFolder, tables: list[str]) -> Payload:
    config, address = project.config, destination.address()
    destination.check_tables(project.outputs, address)
    usual = f"{config.name}:" if (spec := destination.spec(address)) and spec.keyed else ""
    prefix = usual if destination.prefix is None else destination.prefix
    files = {table: file for table, file in release.tables().items() if table in tables}
    return Payload(address, config.name, prefix, config.folder, release.manifest().number, files, project.outputs)


def _alert(project: Project, destination: Destination, outcome: Outcome | None) -> None:
    config = project.config
    # Named after `to` as written, so that alerts wait through an unset variable or a replaced URL.
    file = _records(config) / f"outbox-{fingerprint(to=destination.to)[:12]}.json"
    alert = outcome_alert(config.name, outcome) if outcome else None
    alert = alert if alert and alert.kind in destination.notify else None
    try:
        if outcome:
            with editing(file) as outbox:
                outbox.add_outcome(outcome, alert)
    except OSError:
        # A full disk takes no alert, and is what the owner most needs to hear of.
        if alert:
            post(destination.address(), destination.format, alert)
        raise
    try:
        if "incident" in destination.notify:
            [flow] = (name for name, spec in project.specs.items() if INCIDENTS in spec.outputs)
            with editing(file) as outbox:
                outbox.add_incidents(config.name, project.workspace.releases(flow).in_service())
    finally:
        drain(file, destination.address(), destination.format)


def _records(config: Config) -> Path:
    return config.workspace_root / "deliveries"


@contextmanager
def _reporting_errors(problems: list[str], config: Config, index: int) -> Iterator[None]:
    """Drivers raise all sorts of errors, and no destination's fault may stop the flow or another destination."""
    try:
        yield
    except Exception as error:
        destination = config.deliver[index]
        cause = scrubbed(str(error), [destination.to, AMBIENT_SECRETS])
        to = bare_url(destination.to)
        subject = "Alerts wait for the webhook" if destination.notify else f"Could not deliver to {to}"
        problems.append(f"{subject} (deliver.{index}): {cause.rstrip('.') or type(error).__name__}.")
