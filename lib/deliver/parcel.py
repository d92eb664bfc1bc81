"""Some tables of one release, on their way to one destination."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nightmill.lib.config.secrets import IN_ADDRESS
from nightmill.lib.deliver.settings import kind_of
from nightmill.lib.store.atomic import stamp
from nightmill.lib.store.fingerprint import fingerprint


@dataclass(frozen=True)
class Parcel:
    address: str = field(repr=False)
    project: str
    prefix: str
    base: Path
    """Where a relative path starts."""
    release: int
    files: Mapping[str, Path]

    def digest(self) -> str:
        """Tells a file that was rewritten in place from its original, and owes nothing to a password."""
        stamps = {table: stamp(file) for table, file in self.files.items()}
        place = IN_ADDRESS.sub("", self.address)
        return fingerprint(place=place, project=self.project, prefix=self.prefix, release=self.release, stamps=stamps)

    def send(self) -> None:
        """Each kind's client is slow to import, and so is loaded only when there is something to send."""
        match kind_of(self.address):
            case "sql":
                from nightmill.lib.deliver.database import send
            case "redis":
                from nightmill.lib.deliver.redis_keys import send
            case "s3":
                from nightmill.lib.deliver.s3 import send
            case _:
                from nightmill.lib.deliver.folder import send
        send(self)
