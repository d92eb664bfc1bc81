"""What a user asks of a run, what its tasks are given, and what they hand back. None of these holds rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from zoneinfo import ZoneInfo

import duckdb

from nightmill.lib.config.model import Config
from nightmill.lib.core.errors import UserError
from nightmill.lib.store.releases import Outcome, ReleaseFolder
from nightmill.lib.store.workspace import Workspace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from nightmill.lib.tracking.run import TrackedRun

S = TypeVar("S")


@dataclass(frozen=True)
class RunOptions:
    """The parameters that every flow takes. They mean what the options of `nightmill run` mean."""

    config: str | None = None
    overrides: list[str] | None = None
    as_of: datetime | None = None
    force: bool = False
    trial: bool = False

    def cutoff(self, config: Config) -> datetime | None:
        """`as_of` in UTC. Without an offset it is in the config's time zone."""
        if self.as_of is None:
            return None
        return self.as_of.replace(tzinfo=self.as_of.tzinfo or ZoneInfo(config.timezone)).astimezone(UTC)


@dataclass(frozen=True)
class RunInputs(Generic[S]):
    """All that a run's result depends on."""

    flow: str
    config: Config
    workspace: Workspace
    settings: S
    """The flow's section of the config."""
    params: dict[str, Any]
    """The settings as they go into MLflow and the manifest."""
    inputs: Mapping[str, int]
    """The lake tables that the flow reads, pinned at these versions."""
    extra: Any
    """What the spec's `extra_inputs` gave."""
    as_of: datetime | None
    """`--as-of`, where it was given."""
    previous: ReleaseFolder | None
    """The flow's release in service."""
    upstream: ReleaseFolder | None
    """The release in service of the spec's `upstream`."""
    scheduled: bool
    """Whether a schedule started the run, or the night that it is part of."""
    fingerprint: str
    """A digest of the inputs, the settings and the code."""


@dataclass(frozen=True)
class RunContext(RunInputs[S]):
    """One run of one flow. The flow's lock is held for as long as it lasts."""

    now: datetime | None
    """`as_of`, or else the time of the newest rows. None where no input has times."""
    draft: ReleaseFolder
    """Where the tasks write tables, model files and plots."""
    number: int
    """The number that the draft gets if it is released."""
    checkpoints: Path
    """A folder for work to resume from. It lasts until a run succeeds, or one has another fingerprint."""
    mlflow: "TrackedRun"
    force: bool
    trial: bool

    def connect(self) -> duckdb.DuckDBPyConnection:
        """DuckDB with a view for each of `inputs`, without the rows after `as_of`."""
        return self.workspace.lake.connect(self.inputs, self.as_of)

    def save_plot(self, name: str, figure: "Figure") -> None:
        """Keep a plot with the draft, from where it goes to MLflow."""
        if self.config.simulated:
            figure.supxlabel("Simulated data", x=0.99, ha="right", fontsize="small", color="grey")
        figure.savefig(self.draft.plots / f"{name}.png")


@dataclass(frozen=True)
class Result:
    headline: str
    """The outcome in one short line, for the summary and `status`."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Figures for the manifest and MLflow. Their names hold from night to night."""
    notes: tuple[str, ...] = ()
    """What the user should know, printed under the summary."""
    problems: tuple[str, ...] = ()
    """Failed checks. Any of them holds the release back, unless the run is forced."""
    warnings: tuple[str, ...] = ()
    """What needs attention although the result is released. The report and `status --check` raise an alarm."""
    no_better: str | None = None
    """Why the release in service should stay, although nothing is wrong with this one."""
    refused: tuple[str, ...] = ()
    """Input that was refused, by name and cause. The rest is released, and the run counts as failed."""
    transient: bool = False
    """Whether a retry may get some of the refused input."""

    @classmethod
    def joined(cls, *results: "Result | None") -> "Result":
        """The results of a flow's tasks as one."""
        parts = [result for result in results if result]
        return cls(
            headline="; ".join(part.headline for part in parts if part.headline),
            metrics={name: value for part in parts for name, value in part.metrics.items()},
            notes=tuple(note for part in parts for note in part.notes),
            problems=tuple(problem for part in parts for problem in part.problems),
            warnings=tuple(warning for part in parts for warning in part.warnings),
            no_better=next((part.no_better for part in parts if part.no_better), None),
            refused=tuple(refusal for part in parts for refusal in part.refused),
            transient=any(part.transient for part in parts),
        )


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

    __repr__ = __str__  # Prefect logs an error's repr.
