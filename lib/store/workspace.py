"""Where things are in a workspace. No file in it needs the workspace's own path, so it can be moved."""

from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import BaseModel

from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.releases import Releases


class Addresses(BaseModel, frozen=True):
    prefect: str
    mlflow: str


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def lake(self) -> Lake:
        return Lake(self.root / "lake")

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
        return Releases(self.root / "releases" / flow)

    def lock(self, name: str) -> BaseFileLock:
        """A lock between processes, which the operating system lifts when its holder dies."""
        return FileLock(self.root / "locks" / f"{name}.lock")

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
