"""The `value` section."""

from pydantic import Field

from nightmill.lib.core.settings import Section


class ValueSettings(Section):
    horizon_days: int = Field(90, ge=1, le=1095)
    """How many days ahead each customer's orders and spend are forecast."""
