"""Some tables of one release on their way to one destination, and what a kind of destination provides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nightmill.lib.core.plugins import Spec
from nightmill.lib.core.secrets import IN_ADDRESS
from nightmill.lib.store.atomic import stamp
from nightmill.lib.store.fingerprint import fingerprint
from nightmill.lib.store.outputs import Output


@dataclass(frozen=True)
class Payload:
    address: str = field(repr=False)
    project: str
    prefix: str
    base: Path
    """Where a relative path starts."""
    release: int
    files: Mapping[str, Path]
    """A Parquet file for each table."""
    outputs: Mapping[str, Output]

    def digest(self) -> str:
        """Changes when a file is rewritten in place, and does not depend on the address's password."""
        stamps = {table: stamp(file) for table, file in self.files.items()}
        place = IN_ADDRESS.sub("", self.address)
        return fingerprint(place=place, project=self.project, prefix=self.prefix, release=self.release, stamps=stamps)


@dataclass(frozen=True)
class DestinationSpec(Spec):
    schemes: tuple[str, ...]
    """How its addresses start, before `://`."""
    send: Callable[[Payload], None] | str
    """Replaces the tables at the destination, or raises. It may be given as `module:function`."""
    keyed: bool = False
    """Whether it stores rows by key. It then takes only tables that have one, and its prefix is `<name>:`."""
