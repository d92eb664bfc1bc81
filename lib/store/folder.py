"""A folder of the lake or the releases, on the workspace's disk or on S3."""

import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from nightmill.lib.store import atomic


class Folder(Protocol):
    """Names are relative, with `/` between their parts. Whoever writes holds the lock that guards the files."""

    @property
    def local(self) -> Path:
        """Where `fetch` leaves the files."""

    @property
    def uri(self) -> str: ...

    def __truediv__(self, name: str) -> "Folder": ...

    def find(self, pattern: str) -> list[str]:
        """The names of the files that match a glob without `**`, sorted."""

    def folders(self) -> list[str]:
        """The names of those directly in it."""

    def read(self, name: str) -> bytes | None:
        """None says that there is no such file, and never that it could not be read."""

    def write(self, name: str, text: str) -> None:
        """Atomic, like `replacing`."""

    def replacing(self, name: str) -> AbstractContextManager[Path]:
        """A path to write to, which then takes the file's place in one step."""

    def editing(self) -> AbstractContextManager[Path]:
        """All the files, to be replaced or deleted one by one."""

    def adopt(self, draft: Path, last: str) -> None:
        """Move a local folder here. Once its file `last` can be found, so can all the others."""

    def remove(self, names: Iterable[str]) -> None:
        """In the order given."""

    def clear(self) -> None:
        """Remove the folder with all that it holds."""

    def fetch(self, names: Collection[str] | None = None) -> Path:
        """`local`, where all files, or those named among its own, are then up to date."""

    def prune(self) -> None:
        """Drop local copies of files that have since been removed or replaced."""

    def through_delta(self) -> AbstractContextManager[dict[str, str] | None]:
        """For a block in which delta-rs works on `uri`. Gives its storage options."""


@dataclass(frozen=True)
class DiskFolder:
    local: Path

    @property
    def uri(self) -> str:
        return str(self.local)

    def __truediv__(self, name: str) -> "DiskFolder":
        return DiskFolder(self.local / name)

    def find(self, pattern: str) -> list[str]:
        return sorted(file.relative_to(self.local).as_posix() for file in self.local.glob(pattern) if file.is_file())

    def folders(self) -> list[str]:
        return [folder.name for folder in self.local.glob("*") if folder.is_dir()]

    def read(self, name: str) -> bytes | None:
        try:
            return (self.local / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, text: str) -> None:
        atomic.write_text(self.local / name, text)

    def replacing(self, name: str) -> AbstractContextManager[Path]:
        return atomic.replacing(self.local / name)

    @contextmanager
    def editing(self) -> Iterator[Path]:
        yield self.local

    def adopt(self, draft: Path, last: str) -> None:
        for path in draft.rglob("*"):
            atomic.flush(path)
        draft.rename(self.local)

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            (self.local / name).unlink()

    def clear(self) -> None:
        if self.local.exists():
            shutil.rmtree(self.local)

    def fetch(self, names: Collection[str] | None = None) -> Path:
        return self.local

    def prune(self) -> None:
        """The files are their own local copies."""

    def through_delta(self) -> AbstractContextManager[None]:
        return nullcontext()
