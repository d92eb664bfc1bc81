"""Where things are in a workspace. No file in it needs the workspace's own path, so it can be moved."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import BaseModel

from nightmill import __version__
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.core.progress import console
from nightmill.lib.core.servers import Servers
from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.folder import DiskFolder, Folder
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.location import FORMAT, RECORD, open_store
from nightmill.lib.store.releases import FORMAT_VERSION, Releases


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

    def __post_init__(self) -> None:
        _check_format(DiskFolder(self.root))

    @cached_property
    def store(self) -> Folder:
        """What must last: the lake, the releases, the labels and the format version."""
        store = open_store(self._private_root if self.storage else self.root, self.storage)
        if self.storage:
            _check_format(store)
        return store

    @cached_property
    def _private_root(self) -> Path:
        """`root`, closed to other accounts before anything is written. Access that was given to a group alone stays."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = self.root.stat()
        if found.st_mode & stat.S_IRWXO:
            if found.st_mode & stat.S_ISVTX or os.geteuid() not in (0, found.st_uid):
                raise ConfigError(
                    f"Every account can enter the workspace {self.root}, and it is not yours to close. "
                    "Run `chmod o-rwx` on it as its owner, or set `workspace` to a folder of your own."
                )
            self.root.chmod(stat.S_IMODE(found.st_mode) & ~(stat.S_IRWXG | stat.S_IRWXO))
            console.print(f"The workspace {self.root} is now closed to other accounts", style="dim")
        return self.root

    def record_format(self) -> None:
        """Before anything is written, so that an earlier release no longer opens the workspace."""
        if (text := self.store.read(FORMAT)) is None or _Format.model_validate_json(text).version < FORMAT_VERSION:
            with self.lock("format"):
                self.store.write(FORMAT, _Format().model_dump_json())
                if self.storage and not (self.root / RECORD).exists():
                    console.print(f"Starting a new lake at {self.storage}")
                    write_text(self.root / RECORD, f"{self.storage}\n")

    def prune(self) -> None:
        """Drop local copies of what is no longer on S3."""
        for name in ("lake", "releases"):
            (self.store / name).prune()

    @property
    def locks(self) -> Path:
        return self._private_root / "locks"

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
        return self._private_root / "logs"

    def releases(self, flow: str) -> Releases:
        return Releases(self.root / "releases" / flow, self.store / "releases" / flow)

    def flows(self) -> list[str]:
        """Those that have run here, whether or not the config still has them."""
        return sorted({*(self.store / "releases").folders(), *DiskFolder(self.root / "releases").folders()})

    @contextmanager
    def sole_writer(self, flow: str) -> Iterator[None]:
        if self.is_locked(f"flow-{flow}"):
            console.print(f"Waiting for another run of {flow} to finish")
        with self.lock(f"flow-{flow}"):
            yield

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
