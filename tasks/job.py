"""What a flow's tasks are given, and what they hand back. Both hold names, versions and figures, never data."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

import duckdb

from nightmill.lib.config.model import Config
from nightmill.lib.store.releases import ReleaseFolder
from nightmill.lib.store.verdicts import Verdict
from nightmill.lib.store.workspace import Workspace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from nightmill.lib.tracking.run import TrackedRun


@dataclass(frozen=True)
class Job:
    """One run of one flow. The flow's lock is held for as long as it lasts."""

    flow: str
    config: Config
    workspace: Workspace
    inputs: Mapping[str, int]
    """The lake tables that the flow reads, pinned at these versions."""
    as_of: datetime | None
    """`--as-of`, where it was given."""
    now: datetime | None
    """`as_of`, or else what `find_now` makes of the inputs. None where no input has times."""
    draft: ReleaseFolder
    """Where the tasks write tables, model files and plots."""
    number: int
    """The number that the draft gets if it is released."""
    previous: ReleaseFolder | None
    """The flow's release in service."""
    upstream: ReleaseFolder | None
    """For `refresh`, the release of `train` in service."""
    run: "TrackedRun"
    force: bool
    trial: bool
    scheduled: bool
    """Whether a schedule started the run, or the night that it is part of."""
    verdicts: Mapping[str, Verdict]
    """For `detect`, the labels of incidents as they stood when the run began."""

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
    metrics: Mapping[str, float]
    """Figures for the manifest and MLflow. Their names hold from night to night."""
    notes: tuple[str, ...] = ()
    """What the user should know, printed under the summary."""
    problems: tuple[str, ...] = ()
    """Failed checks. Any of them holds the release back, unless the run is forced."""
    no_better: str | None = None
    """Why the release in service should stay, although nothing is wrong with this one."""
    refused: tuple[str, ...] = ()
    """Input that was turned away, by name and cause. The rest is released, and the run counts as failed."""
    passing: bool = False
    """Whether some of that may be there in a moment."""

    @classmethod
    def joined(cls, *results: "Result | None") -> "Result":
        """The results of a flow's tasks as one."""
        parts = [result for result in results if result]
        return cls(
            headline="; ".join(part.headline for part in parts if part.headline),
            metrics={name: value for part in parts for name, value in part.metrics.items()},
            notes=tuple(note for part in parts for note in part.notes),
            problems=tuple(problem for part in parts for problem in part.problems),
        )
