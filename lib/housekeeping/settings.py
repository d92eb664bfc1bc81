"""The `retention` section."""

from pydantic import Field

from nightmill.lib.core.settings import Section


class Retention(Section):
    releases: int = Field(7, ge=2)
    """How many of each flow's latest releases are kept, beside the one in service and what they need."""
    runs: int = Field(30, ge=1)
    """How many of each flow's latest runs stay in the workspace's own MLflow and Prefect, beside those of releases."""
