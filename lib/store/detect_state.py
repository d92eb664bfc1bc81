"""What a release of `detect` hands on to the next run. An idle run reads it, so its imports are quick."""

from datetime import datetime

from pydantic import BaseModel, Field
from pydantic_core import from_json, to_json

from nightmill.lib.detect.freshness import Days, Freshness
from nightmill.lib.store.releases import ReleaseFolder


class DetectState(BaseModel, frozen=True):
    """Each field is a JSON file of the release."""

    lineage: dict[int, datetime]
    """The release and those that it built on, with the times of their runs. A rolled-back release is not among them."""
    watches: dict[str, Freshness]
    """By detector, when its table's next rows are due."""
    days: dict[str, Days] = Field(default_factory=dict)

    @classmethod
    def read(cls, release: ReleaseFolder | None) -> "DetectState":
        if release is None:
            return cls(lineage={}, watches={})
        texts = {name: release.store.read(f"{name}.json") for name in cls.model_fields}
        return cls(**{name: from_json(text) for name, text in texts.items() if text})

    def write(self, draft: ReleaseFolder) -> None:
        for name, value in self:
            (draft.path / f"{name}.json").write_bytes(to_json(value))
