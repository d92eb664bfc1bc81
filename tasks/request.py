"""What a user asks of a flow, and how a flow reports that it did not end well."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from nightmill.lib.config.load import load_config
from nightmill.lib.config.model import Config
from nightmill.lib.errors import UserError
from nightmill.lib.store.releases import Outcome


@dataclass(frozen=True)
class Request:
    """The parameters that every flow takes. They mean what the options of `nightmill run` mean."""

    config: str | None
    overrides: list[str] | None
    as_of: datetime | None
    force: bool
    trial: bool

    def load(self) -> Config:
        return load_config(self.config, self.overrides or ())

    def cutoff(self, config: Config) -> datetime | None:
        """`as_of` in UTC. Without an offset it is in the config's time zone."""
        if self.as_of is None:
            return None
        return self.as_of.replace(tzinfo=self.as_of.tzinfo or ZoneInfo(config.timezone)).astimezone(UTC)


class Unsuccessful(UserError):
    """Fails the Prefect run of a flow that failed, refused a file or was held back, and carries the outcomes."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        super().__init__(outcomes)
        self.outcomes = list(outcomes)

    def __str__(self) -> str:
        return "\n".join(
            " ".join([f"{outcome.flow} ({outcome.status}): {outcome.headline}", *outcome.notes])
            for outcome in self.outcomes
            if not outcome.succeeded
        )
