"""A record of each night, and of each flow that runs by itself, from its start. It shows a run that never ended."""

from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, Field

from nightmill.lib.store.atomic import write_text
from nightmill.lib.store.fingerprint import fingerprint


class Attempt(BaseModel, frozen=True):
    """It is settled once each of its flows has recorded an outcome since `time`."""

    name: str
    flows: tuple[str, ...] | None = None
    """None where the config could not tell."""
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    flow_run_id: str | None = None
    error: str | None = None
    """Why it failed, if its flows could not record that."""

    def save(self, root: Path) -> None:
        """`root` is the workspace. This is never on S3, which may be what failed."""
        # A night of fewer flows must not take the place of one that was killed.
        write_text(root / "attempts" / f"{self.name}-{fingerprint(flows=self.flows)[:8]}.json", self.model_dump_json())


def read_attempts(root: Path) -> list[Attempt]:
    return [Attempt.model_validate_json(file.read_bytes()) for file in sorted(root.glob("attempts/[!.]*.json"))]
