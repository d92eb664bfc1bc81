"""What a release of `detect` hands on to the next run. An idle run reads it, so its imports are quick."""

from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from nightmill.lib.detect.freshness import Days, Freshness
from nightmill.lib.store.releases import ReleaseFolder

K = TypeVar("K")
V = TypeVar("V")


@dataclass(frozen=True)
class StateFile(Generic[K, V]):
    name: str
    schema: TypeAdapter[dict[K, V]]
    optional: bool = False

    def read(self, release: ReleaseFolder | None) -> dict[K, V]:
        if release is None or (self.optional and not (release.path / self.name).exists()):
            return {}
        return self.schema.validate_json((release.path / self.name).read_bytes())

    def write(self, draft: ReleaseFolder, state: dict[K, V]) -> None:
        (draft.path / self.name).write_bytes(self.schema.dump_json(state))


FRESHNESS = StateFile("watches.json", TypeAdapter(dict[str, Freshness]))
DAYS = StateFile("days.json", TypeAdapter(dict[str, Days]), optional=True)
LINEAGE = StateFile("lineage.json", TypeAdapter(dict[int, datetime]))
"""The release and those that it built on, with the times of their runs. A rolled-back release is not among them."""
