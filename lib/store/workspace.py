"""Where things are in a workspace. No file in it needs the workspace's own path, so it can be moved."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import BaseModel

from nightmill import __version__
from nightmill.lib.config.servers import Servers
from nightmill.lib.errors import ConfigError
from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.folder import DiskFolder, Folder
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.releases import FORMAT_VERSION, Releases
from nightmill.lib.store.settings import storage_address
from nightmill.lib.store.whereabouts import open_store

if TYPE_CHECKING:
    from nightmill.lib.config.model import Config

FORMAT = "format.json"


class Addresses(BaseModel, frozen=True):
    prefect: str
    mlflow: str
    runs: str = ""
    """The page of the project's runs in MLflow."""
    guarded: bool = False
    """Whether they ask for a login."""


class _Format(BaseModel):
    version: int = FORMAT_VERSION
    written_by: str = __version__


def _check_format(store: Folder) -> None:
    if (text := store.read(FORMAT)) and (written := _Format.model_validate_json(text)).version > FORMAT_VERSION:
        raise ConfigError(
            f"The workspace {store.uri} has format version {written.version}, from nightmill {written.written_by}. "
            f"This is nightmill {__version__}, which reads up to version {FORMAT_VERSION}: upgrade it."
        )


@dataclass(frozen=True)
class Workspace:
    root: Path
    storage: str | None = None
    """Where the lake and the releases are, if not under `root`."""
    existing: Servers = field(default_factory=Servers)
    """Its URLs name the servers that are used in place of the workspace's own."""

    @classmethod
    def of(cls, config: "Config") -> "Workspace":
        return cls(config.workspace_root, config.storage and storage_address(config.storage), config.servers)

    def __post_init__(self) -> None:
        _check_format(DiskFolder(self.root))

    @cached_property
    def store(self) -> Folder:
        """What must last: the lake, the releases, the labels and the format version."""
        store = open_store(self.root, self.storage, self.locks / "cache.lock")
        if self.storage:
            _check_format(store)
        return store

    def record_format(self) -> None:
        """Before anything is written, so that an earlier release no longer opens the workspace."""
        if (text := self.store.read(FORMAT)) is None or _Format.model_validate_json(text).version < FORMAT_VERSION:
            with self.lock("format"):
                self.store.write(FORMAT, _Format().model_dump_json())

    def prune(self) -> None:
        """Drop local copies of what is no longer on S3."""
        for name in ("lake", "releases"):
            (self.store / name).prune()

    @property
    def locks(self) -> Path:
        return self.root / "locks"

    @property
    def lake(self) -> Lake:
        return Lake(self.store / "lake")

    @property
    def out(self) -> Path:
        return self.root / "out"

    @property
    def mlflow(self) -> Path:
        return self.root / "mlflow"

    @property
    def prefect(self) -> Path:
        return self.root / "prefect"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    def releases(self, flow: str) -> Releases:
        return Releases(self.root / "releases" / flow, self.store / "releases" / flow)

    def lock(self, name: str) -> BaseFileLock:
        """A lock between processes, which the operating system lifts when its holder dies."""
        return FileLock(self.locks / f"{name}.lock")

    def is_locked(self, name: str) -> bool:
        lock = self.lock(name)
        if not Path(lock.lock_file).exists():
            return False
        try:
            with lock.acquire(timeout=0):
                return False
        except Timeout:
            return True

    def announce(self, servers: Addresses) -> None:
        write_text(self.root / "servers.json", servers.model_dump_json())

    def withdraw(self) -> None:
        (self.root / "servers.json").unlink(missing_ok=True)

    def servers(self) -> Addresses | None:
        """The servers of a running `up`. Its lock tells them from those of a killed one or of a copied workspace."""
        file = self.root / "servers.json"
        return Addresses.model_validate_json(file.read_bytes()) if file.exists() and self.is_locked("up") else None
