"""The `recommend` section."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from nightmill.lib.core.settings import Section

ModelName = Literal["als", "ease", "two_tower", "cf", "regression", "bayesian"]
SourceName = Literal[
    "history", "ease", "next", "similar", "als", "two_tower", "cf", "new", "category", "country", "trending"
]
MODELS: tuple[ModelName, ...] = get_args(ModelName)
SOURCES: tuple[SourceName, ...] = get_args(SourceName)

LIST_RULES = {"n", "blocked", "max_per_category"}
"""The settings that take effect at the next `refresh`, without training."""
WHOLE_CATALOGUE = "whole_catalogue"


class RecommendSettings(Section):
    n: int = Field(20, ge=1, le=500)
    """The length of each list."""
    horizon_days: float = Field(14, gt=0, le=3650)
    """How far ahead the lists should be right."""
    repeats: Literal["auto"] | bool = "auto"
    """Whether an item that the user already took may be recommended. `auto` says yes if a tenth of events repeat."""
    like_at: Literal["auto"] | float = "auto"
    """The lowest rating that counts as a like. `auto` is 70% of the scale: 3.5 of 5, 7 of 10, 1 of 0/1."""
    weights: dict[str, Annotated[float, Field(ge=0)]] = Field({})
    """The weight of each event `type`, on top of the built-in ones. An event that weighs 0 is no like."""
    models: tuple[ModelName, ...] = MODELS
    """The models to train, where the data can feed them."""
    sources: tuple[SourceName, ...] = SOURCES
    """The candidate sources, where the data and `models` can feed them."""
    rank_by: Literal["auto", "ranker", SourceName] = "auto"
    """What orders the candidates: the learned ranker, one source's score, or whichever validates best."""
    normalise: Literal["item", "user"] = "item"
    """Whose mean rating `cf` and `regression` subtract."""
    blocked: tuple[str, ...] = ()
    """Ids of items that are never recommended."""
    max_per_category: int | None = Field(None, ge=1)
    """The most items of any one category in a list."""

    def tables(self, configured: Collection[str]) -> list[str]:
        """The lake tables that the flows read, given those that `sources` feed."""
        tables = [table for table in ("events", "ratings", "users", "items") if table in configured]
        return tables if {"events", "ratings"} & set(tables) else []

    def params(self, whole_catalogue: bool, exclude: set[str] | None = None) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=exclude) | ({WHOLE_CATALOGUE: True} if whole_catalogue else {})

    @field_validator("blocked", mode="before")
    @classmethod
    def _ids_are_text(cls, ids: Any) -> Any:
        ids = ids if isinstance(ids, list | tuple) else [] if ids is None else [ids]
        return [str(one).strip() if type(one) in (int, str) else one for one in ids]

    @field_validator("weights")
    @classmethod
    def _types_ignore_case(cls, weights: dict[str, float]) -> dict[str, float]:
        return {kind.strip().lower(): weight for kind, weight in weights.items()}

    @model_validator(mode="after")
    def _ranks_by_what_is_on(self) -> Self:
        if self.rank_by in SOURCES and self.rank_by not in self.sources:
            raise ValueError(f"rank_by is '{self.rank_by}', which `sources` leaves out")
        if self.rank_by in MODELS and self.rank_by not in self.models:
            raise ValueError(f"rank_by is '{self.rank_by}', which `models` leaves out")
        return self
