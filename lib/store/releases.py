"""A flow's releases: immutable numbered folders, and one pointer that says which is in service."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from nightmill.lib.store.folder import DiskFolder, Folder

FORMAT_VERSION = 2
"""The format version of the whole workspace."""
MANIFEST = "manifest.json"
"""A release exists for as long as this file does."""

Status = Literal["released", "unchanged", "trial", "no better", "held", "refused", "undelivered", "failed", "not run"]


class Manifest(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    flow: str
    number: int
    replaces: int | None
    """The release that was in service until this one, to which `rollback` goes."""
    created: datetime
    as_of: datetime | None
    """The run's "now": `--as-of`, or what `find_now` made of the rows that it read."""
    fingerprint: str
    """A digest of everything that the result depends on."""
    code_version: str
    inputs: dict[str, int]
    """The lake tables that were read, with their versions."""
    upstream: int | None
    """The number of the upstream flow's release that it was built on."""
    settings: dict[str, Any]
    headline: str
    metrics: dict[str, float]
    run_id: str
    model_id: str | None
    """The release's model among MLflow's logged models, where the flow has one."""
    experiment_id: str | None = None
    flow_run_id: str | None = None
    warnings: tuple[str, ...] = ()
    forced: bool = False
    """Whether `--force` released it although a check failed."""


RUN = "nightmill run"
SETBACKS = {
    "failed": "failed",
    "refused": "refused some input",
    "held": "held a release back",
    "undelivered": "could not deliver its tables",
    "not run": "did not run",
}
"""The statuses that are no success, and what alerts and the report say after the flow's name."""


class Outcome(BaseModel, frozen=True):
    """How one run of a flow ended."""

    flow: str
    status: Status
    headline: str
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Those of the notes that need attention, although the run succeeded."""
    forced: bool = False
    wrong_config: bool = False
    """Whether it failed on a setting that only the flow itself could check."""
    transient: bool = False
    """Whether the error is one that a retry may get past, such as a server that does not answer."""
    release: int | None = None
    """The release in service afterwards."""
    run_id: str | None = None
    experiment_id: str | None = None
    flow_run_id: str | None = None
    fingerprint: str | None = None
    ended: datetime = Field(default_factory=lambda: datetime.now(UTC))
    seconds: float = 0

    @property
    def succeeded(self) -> bool:
        return self.status not in SETBACKS

    @property
    def command(self) -> str:
        """What to type once the cause is mended. It runs every flow, since the later ones need the result too."""
        return f"nightmill rollback {self.flow}" if self.forced and self.succeeded else RUN


class Pointer(BaseModel, frozen=True):
    release: int
    pinned: bool = False


@dataclass(frozen=True)
class ReleaseFolder:
    """The files of a release, or of the draft that may become one. Paths are local: what is on S3 is fetched."""

    store: Folder

    @property
    def path(self) -> Path:
        return self.store.fetch()

    @property
    def model(self) -> Path:
        return (self.store / "model").fetch()

    @property
    def plots(self) -> Path:
        return (self.store / "plots").fetch()

    def table(self, name: str) -> Path:
        return (self.store / "tables").fetch() / f"{name}.parquet"

    def tables(self) -> dict[str, Path]:
        return {file.stem: file for file in sorted((self.store / "tables").fetch().glob("*.parquet"))}

    def manifest(self) -> Manifest:
        if (text := self.store.read(MANIFEST)) is None:
            raise FileNotFoundError(f"The release {self.store.uri} has no {MANIFEST}.")
        return Manifest.model_validate_json(text)


@dataclass(frozen=True)
class Releases:
    """Whoever calls a method that writes holds the flow's lock."""

    root: Path
    """In the workspace, for work in progress."""
    store: Folder

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def cache(self) -> Path:
        """What a run leaves to speed up the next. It stays in the workspace, and `forget` deletes it."""
        return self.root / "cache"

    def numbers(self) -> list[int]:
        return sorted(int(name.partition("/")[0]) for name in self.store.find(f"[0-9]*/{MANIFEST}"))

    def manifests(self) -> list[Manifest]:
        """Oldest first. It needs no lock, and passes over a release that is removed meanwhile."""
        found = []
        for number in self.numbers():
            with suppress(FileNotFoundError):
                found.append(self.folder(number).manifest())
        return found

    def table_names(self) -> set[str]:
        """Of all the releases."""
        return {Path(name).stem for name in self.store.find("[0-9]*/tables/*.parquet")}

    def folder(self, number: int) -> ReleaseFolder:
        return ReleaseFolder(self.store / str(number))

    def pointer(self) -> Pointer | None:
        text = self.store.read("pointer.json")
        return None if text is None else Pointer.model_validate_json(text)

    def in_service(self) -> ReleaseFolder | None:
        pointer = self.pointer()
        return self.folder(pointer.release) if pointer else None

    def point(self, pointer: Pointer) -> None:
        self.store.write("pointer.json", pointer.model_dump_json())

    def last_outcome(self) -> Outcome | None:
        text = self.store.read("outcome.json")
        return None if text is None else Outcome.model_validate_json(text)

    def record(self, outcome: Outcome, **facts: Any) -> Outcome:
        """Save the outcome, with further facts and the release that is now in service."""
        pointer = self.pointer()
        outcome = outcome.model_copy(update={"release": pointer and pointer.release, **facts})
        self.store.write("outcome.json", outcome.model_dump_json(indent=2))
        return outcome

    def next_number(self) -> int:
        return max(self.numbers(), default=0) + 1

    def start_draft(self) -> ReleaseFolder:
        """An empty folder to build the next release in."""
        self.discard_draft()
        draft = ReleaseFolder(DiskFolder(self.root / "draft"))
        for folder in (draft.path / "tables", draft.model, draft.plots):
            folder.mkdir(parents=True)
        return draft

    def discard_draft(self) -> None:
        DiskFolder(self.root / "draft").clear()

    def publish(self, draft: ReleaseFolder, manifest: Manifest) -> None:
        """Give the draft its number and put it in service. Moving the pointer is the moment of release."""
        draft.store.write(MANIFEST, manifest.model_dump_json(indent=2))
        self.folder(manifest.number).store.adopt(draft.path, last=MANIFEST)
        self.point(Pointer(release=manifest.number))
