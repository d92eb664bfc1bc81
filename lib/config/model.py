"""The whole of `nightmill.yaml`. Each flow's spec adds its section."""

from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, PrivateAttr, field_validator

from nightmill.lib.config.cluster import Scheduler
from nightmill.lib.config.cron import CronLine
from nightmill.lib.core.plugins import ExtensibleSection
from nightmill.lib.core.servers import Servers
from nightmill.lib.deliver.settings import Destination
from nightmill.lib.housekeeping.settings import Retention
from nightmill.lib.ingest.settings import Source
from nightmill.lib.store.settings import Storage


def workspace_root(file: Path, workspace: Path) -> Path:
    """Where the `workspace` setting of this config file points."""
    return (file.parent / workspace.expanduser()).resolve()


class Config(ExtensibleSection):
    name: str = Field("nightmill", coerce_numbers_to_str=True)
    """Names the MLflow experiment, the registered models and the Prefect deployments."""
    workspace: Path = Path("workspace")
    """The folder that holds the lake, the releases, and Prefect's and MLflow's state."""
    storage: Storage | None = None
    """An `s3://bucket/prefix` for the lake and the releases, in place of the workspace. `${NAME}` is an
    environment variable. See [Storage on S3](storage.md)."""
    dask: Scheduler | None = None
    """A Dask scheduler whose workers share the work: `tcp://host:8786`, or `${NAME}`. Empty means this machine."""
    timezone: str = "UTC"
    """The zone of times without an offset, and of schedules."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds everything that is random."""
    simulated: bool = False
    """Marks summaries, plots and runs as being about simulated data."""
    sources: tuple[Source, ...] = ()
    """The exports to ingest."""
    plugins: tuple[str, ...] = ()
    """Modules beside the config, or installed ones, that add flows, sources or destinations.
    See [Plug-ins](plugins.md)."""
    schedules: dict[str, CronLine] = Field({"nightly": "0 2 * * *"})
    """A cron line for each flow that `up` should start by itself."""
    timeout_hours: float = Field(12, gt=0, le=1000)
    """A night, or a flow that runs by itself, is stopped after this time and counts as failed."""
    servers: Servers = Servers()
    """The servers that `up` starts, or existing ones to use."""
    deliver: tuple[Destination, ...] = ()
    """Where tables and alerts are sent."""
    retention: Retention = Retention()
    """How much of the past is kept."""

    _file: Path = PrivateAttr(Path("nightmill.yaml"))

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if context:
            self._file = context["file"]

    @property
    def file(self) -> Path:
        return self._file

    @property
    def folder(self) -> Path:
        """Where relative paths start."""
        return self._file.parent

    @property
    def workspace_root(self) -> Path:
        return workspace_root(self._file, self.workspace)

    @property
    def tables(self) -> list[str]:
        """The lake tables that `sources` feed."""
        return sorted({source.table for source in self.sources})

    @property
    def has_whole_catalogue(self) -> bool:
        """Whether `items` comes as a snapshot, so that an item which it lacks is not on sale."""
        return any(source.table == "items" and source.mode == "snapshot" for source in self.sources)

    def section(self, key: str) -> Any:
        """A flow's settings, or None if it is off."""
        return getattr(self, key)

    @field_validator("servers", mode="before")
    @classmethod
    def _bare_key_is_an_empty_section(cls, section: Any) -> Any:
        return {} if section is None else section

    @field_validator("name")
    @classmethod
    def _usable_name(cls, name: str) -> str:
        if not (0 < len(name) <= 100 and name[0].isalnum() and all(c.isalnum() or c in " _.-" for c in name)):
            raise ValueError(f"'{name}' cannot name models; use letters, digits, spaces, '_', '.' and '-'")
        return name

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        try:
            ZoneInfo(zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"'{zone}' is not a time zone; write one such as Europe/London or UTC") from None
        return zone
