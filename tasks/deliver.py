"""Bringing the destinations in line with what is in service."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nightmill.lib.config.model import Config
from nightmill.lib.config.secrets import bare_url, scrubbed
from nightmill.lib.deliver.alerts import outcome_alert
from nightmill.lib.deliver.outbox import editing
from nightmill.lib.deliver.parcel import Parcel
from nightmill.lib.deliver.receipts import Receipts
from nightmill.lib.deliver.settings import Destination, kind_of
from nightmill.lib.deliver.tables import OUTPUTS
from nightmill.lib.deliver.webhook import drain, post
from nightmill.lib.errors import UserError
from nightmill.lib.store.fingerprint import fingerprint
from nightmill.lib.store.releases import Outcome, ReleaseFolder
from nightmill.lib.store.workspace import Workspace

AMBIENT_SECRETS = "${AWS_SECRET_ACCESS_KEY} ${AWS_SESSION_TOKEN} ${PGPASSWORD}"


def deliver_tables(config: Config, flow: str, *, force: bool = False) -> list[str]:
    """Send the flow's tables in service to each destination that lacks them, and return what went wrong.

    The caller holds the flow's lock. `force` says that the release was rewritten, so that all is sent again.
    """
    release = Workspace.of(config).releases(flow).in_service()
    if release is None:
        return []
    if force and flow == "detect":
        for file in _records(config).glob("outbox-*.json"):
            with editing(file) as outbox:
                outbox.withdraw_incidents()
    problems: list[str] = []
    parcels: dict[int, Parcel] = {}
    for place, destination in enumerate(config.deliver):
        if tables := [table for table in destination.tables if OUTPUTS[table].flow == flow]:
            with _noting(problems, config, place):
                parcels[place] = parcel = _pack(config, destination, release, tables)
                if missing := [table for table in tables if table not in parcel.files]:
                    raise UserError(f"release {parcel.release} of {flow} has no table '{missing[0]}'")
    receipts = Receipts(_records(config) / f"{flow}.json")
    try:
        receipts.keep_only([] if force else [parcel.digest() for parcel in parcels.values()])
    except OSError as error:
        return [*problems, f"Could not deliver {flow}'s tables, since the workspace takes no receipt: {error}."]
    for place, parcel in parcels.items():
        if parcel.files and parcel.digest() not in receipts:
            with _noting(problems, config, place):
                parcel.send()
                receipts.add(parcel.digest())
    return problems


def send_alerts(config: Config, outcome: Outcome | None = None) -> list[str]:
    """Queue what `outcome` and the incidents in service call for, send all that waits, and return what went wrong."""
    problems: list[str] = []
    for place, destination in enumerate(config.deliver):
        if destination.notify:
            with _noting(problems, config, place):
                _alert(config, destination, outcome)
    return problems


def _pack(config: Config, destination: Destination, release: ReleaseFolder, tables: list[str]) -> Parcel:
    address = destination.address()
    usual = f"{config.name}:" if kind_of(address) == "redis" else ""
    prefix = usual if destination.prefix is None else destination.prefix
    files = {table: file for table, file in release.tables().items() if table in tables}
    return Parcel(address, config.name, prefix, config.folder, release.manifest().number, files)


def _alert(config: Config, destination: Destination, outcome: Outcome | None) -> None:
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
            with editing(file) as outbox:
                outbox.add_incidents(config.name, Workspace.of(config).releases("detect").in_service())
    finally:
        drain(file, destination.address(), destination.format)


def _records(config: Config) -> Path:
    return config.workspace_root / "deliveries"


@contextmanager
def _noting(problems: list[str], config: Config, place: int) -> Iterator[None]:
    """Drivers raise all sorts of errors, and no destination's fault may stop the flow or another destination."""
    try:
        yield
    except Exception as error:
        destination = config.deliver[place]
        cause = scrubbed(str(error), [destination.to, AMBIENT_SECRETS])
        to = bare_url(destination.to)
        subject = "Alerts wait for the webhook" if destination.notify else f"Could not deliver to {to}"
        problems.append(f"{subject} (deliver.{place}): {cause.rstrip('.') or type(error).__name__}.")
