"""Where things are in a workspace. No file in it needs the workspace's own path, so it can be moved."""

from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock

from nightmill.lib.store.lake import Lake
from nightmill.lib.store.releases import Releases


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
