"""An entry of the `detect` section."""

from typing import Literal

from pydantic import Field, field_validator

from nightmill.lib.config.section import Section

ModelName = Literal["auto", "diagonal", "full", "mixture"]
ALL_COLUMNS = "*"


class DetectorSettings(Section):
    table: str
    """The lake table to score. Lines of `events` are judged against the customer's and the item's past."""
    entity: str | None = None
    """The column that tells machines apart. Each gets a baseline of its own."""
    fit_on: str | None = None
    """A table of normal rows to fit on. Without it, the detector fits on the table's own recent past."""
    features: tuple[str, ...] = Field(default=(ALL_COLUMNS,), min_length=1)
    """Columns and formulas such as `cpu / traffic`. `*` stands for all numeric columns."""
    model: ModelName = "auto"
    """`diagonal` is the textbook product, `full` adds correlations, `mixture` adds modes, `auto` averages mixtures."""
    transform: Literal["auto", "none"] = "auto"
    """Whether to draw in the long tail of a skewed feature."""
    quantile: float = Field(default=0.001, gt=0, lt=0.5)
    """The share of normal rows that fall below ε, where no row is labelled anomalous."""
    window_days: float = Field(default=28, gt=0, le=36_500)
    """How much of the past a baseline is fitted on, without `fit_on`."""
    gap_minutes: float = Field(default=30, ge=0, le=525_600)
    """The longest pause within an incident. For a machine it is at least two of its reporting steps."""

    @field_validator("features", mode="before")
    @classmethod
    def _allow_one_feature(cls, given: object) -> object:
        return (given,) if isinstance(given, str) else given

    @property
    def scores_transactions(self) -> bool:
        return self.table == "events" and ALL_COLUMNS in self.features

    def tables(self) -> list[str]:
        """The lake tables that the detector reads."""
        return [self.table] if self.fit_on in (None, self.table) else [self.table, str(self.fit_on)]
