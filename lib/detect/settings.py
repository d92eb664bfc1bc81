"""The `detect` section: detectors by name."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo

from nightmill.lib.core.settings import Section

ModelName = Literal["auto", "diagonal", "full", "mixture"]
ALL_COLUMNS = "*"
ALERTS_PER_WEEK = 12
HISTORY = "anomaly_history"
ONE_OR_MANY = BeforeValidator(lambda given: (given,) if isinstance(given, str) else given)


class DetectorSettings(Section):
    table: str
    """The lake table to score. Lines of `events` are compared with the customer's and the item's history."""
    entity: str | None = None
    """The column that tells machines apart. Each gets a baseline of its own."""
    fit_on: str | None = None
    """A table of normal rows to fit on. Without it, the detector fits on the table's own recent past."""
    features: Annotated[tuple[str, ...], ONE_OR_MANY] = Field(default=(ALL_COLUMNS,), min_length=1)
    """Columns and formulas such as `cpu / traffic`. `*` stands for all numeric columns."""
    model: ModelName = "auto"
    """`diagonal` is the textbook product, `full` adds correlations, `mixture` adds modes, `auto` averages mixtures."""
    transform: Literal["auto", "none"] = "auto"
    """`auto` draws in long tails, and follows a machine's seasonality and level. `none` scores each row as it is."""
    alerts_per_week: float = Field(default=ALERTS_PER_WEEK, gt=0)
    """The most incidents a week to expect from ordinary noise: for each machine, or for all of `events`.
    Above 12, even a quiet machine gets about that many."""
    quantile: float = Field(default=0.001, gt=0, lt=0.5)
    """The share of normal rows that may fall below ε, for `events` and for rows that form no series in time."""
    window_days: float = Field(default=28, gt=0, le=36_500)
    """How much of the past a baseline is fitted on, without `fit_on`."""
    gap_minutes: float | None = Field(default=None, ge=0, le=525_600)
    """The longest pause within an incident: by default 30 for `events`, and otherwise 120, within 2 to 300 steps."""
    silent_minutes: float = Field(default=30, gt=0)
    """The shortest outage. It must also be far longer than the same machine's usual pauses."""

    @property
    def scores_transactions(self) -> bool:
        return self.table == "events" and ALL_COLUMNS in self.features

    @property
    def follows_time(self) -> bool:
        return self.transform == "auto" and self.table != "events"

    @property
    def machine(self) -> str | None:
        """The column that tells apart things with clocks of their own."""
        return None if self.table == "events" else self.entity

    def tables(self) -> list[str]:
        """The lake tables that the detector reads."""
        return [self.table] if self.fit_on in (None, self.table) else [self.table, str(self.fit_on)]


def _default_detectors(detectors: Any, info: ValidationInfo) -> Any:
    """An empty section gives `events` and each table of measurements a detector."""
    tables = {source.table for source in info.data.get("sources", ())} - {"ratings", "users", "items"}
    return {table: {"table": table} for table in sorted(tables)} if detectors == {} else detectors


DetectSettings = Annotated[dict[str, DetectorSettings], BeforeValidator(_default_detectors)]
