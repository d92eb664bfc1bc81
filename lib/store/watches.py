"""The watches that a release of `detect` leaves. An idle run reads them, so this imports no model library."""

from datetime import UTC, datetime

from pydantic import TypeAdapter

from nightmill.lib.detect.watch import Watch
from nightmill.lib.store.releases import ReleaseFolder

FILE = "watches.json"
_WATCHES = TypeAdapter(dict[str, Watch])


def read_watches(release: ReleaseFolder | None) -> dict[str, Watch]:
    return _WATCHES.validate_json((release.path / FILE).read_bytes()) if release else {}


def write_watches(draft: ReleaseFolder, watches: dict[str, Watch]) -> None:
    (draft.path / FILE).write_bytes(_WATCHES.dump_json(watches))


def silence_to_report(release: ReleaseFolder | None, scheduled: bool, as_of: datetime | None) -> bool:
    """Whether a run has work although no row is new."""
    return any(is_overdue(watch, scheduled, as_of) and not watch.reported for watch in read_watches(release).values())


def is_overdue(watch: Watch, scheduled: bool, as_of: datetime | None) -> bool:
    return scheduled and as_of is None and datetime.now(UTC) > watch.due
