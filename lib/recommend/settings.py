"""The `recommend` section."""

import re
from collections.abc import Collection
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from nightmill.lib.core.plugins import ExtensibleSection
from nightmill.lib.core.settings import suggestion
from nightmill.lib.recommend.sources import BUILT_IN, SourceName, built_in
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec

ModelName = Literal["als", "ease", "two_tower", "cf", "regression", "bayesian"]
MODELS: tuple[ModelName, ...] = get_args(ModelName)
RANKER = "ranker"
PROMOTED, NEW_ITEMS = "promoted", "new_items"
"""What `candidates` calls the sources of the items for reserved places."""
RESERVED = (*MODELS, RANKER, "auto", "all", "popular", "all_time_popular", "rank_by", "item_ids", "patterns", "towers")
"""Names that stand beside the sources' in the settings, the tables or the saved model."""
LIST_RULES = {"n", "blocked", "max_per_category", "promoted", "promoted_ranks", "new_ranks", "holdout"}
"""The settings that take effect at the next `refresh`, without training."""
WHOLE_CATALOGUE = "whole_catalogue"


class RecommendSettings(ExtensibleSection):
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
    sources: tuple[SourceName | str, ...] | None = None
    """The candidate sources, where the data and `models` can feed them. By default all, those of plug-ins too."""
    rank_by: Literal["auto", "ranker", SourceName] | str = "auto"
    """What orders the candidates: the learned ranker, one source's score, or whichever validates best."""
    normalise: Literal["item", "user"] = "item"
    """Whose mean rating `cf` and `regression` subtract."""
    blocked: tuple[str, ...] = ()
    """Ids of items that are never recommended."""
    max_per_category: int | None = Field(None, ge=1)
    """The most items of any one category in a list."""
    promoted: tuple[str, ...] = ()
    """Ids of items that get the places at `promoted_ranks`."""
    promoted_ranks: tuple[Annotated[int, Field(ge=1)], ...] = (1,)
    """The ranks in each list that are reserved for the user's best `promoted` items."""
    new_ranks: tuple[Annotated[int, Field(ge=1)], ...] = ()
    """The ranks in each list that are reserved for the user's best new items, such as `[3, 8]`."""
    holdout: float = Field(0, ge=0, lt=1)
    """The share of users who get the popular list, to measure the lift of personal lists. `seed` picks them."""

    def tables(self, configured: Collection[str]) -> list[str]:
        """The lake tables that the flows read, given those that `sources` feed."""
        tables = [table for table in ("events", "ratings", "users", "items") if table in configured]
        return tables if {"events", "ratings"} & set(tables) else []

    def params(self, whole_catalogue: bool, exclude: set[str] | None = None) -> dict[str, Any]:
        values = self.model_dump(mode="json", exclude=exclude)
        if self.sources is None:
            values["sources"] = [*BUILT_IN, *(spec.name for spec in self.plugin_specs(CandidateSourceSpec))]
        return values | ({WHOLE_CATALOGUE: True} if whole_catalogue else {})

    def source_specs(self) -> dict[str, CandidateSourceSpec]:
        """Every candidate source, on or off. This loads the model libraries."""
        return {spec.name: spec for spec in (*map(built_in, BUILT_IN), *self.plugin_specs(CandidateSourceSpec))}

    @property
    def has_plugin_sources(self) -> bool:
        return any(self.retrieves(spec.name) for spec in self.plugin_specs(CandidateSourceSpec))

    def without(self, idle: Collection[str]) -> Self:
        """Sources that the config names stay. So does `als` as a model, which finds the similar items."""
        if not idle or self.sources is not None:
            return self
        models = [name for name in self.models if name not in idle or name == "als" or "als" not in self.models]
        return self.model_copy(
            update={"sources": [name for name in self.source_specs() if name not in idle], "models": models}
        )

    def retrieves(self, source: str) -> bool:
        return self.sources is None or source in self.sources

    def trains(self, source: str) -> bool:
        """One of `models` is trained even if it gives no candidates, since it may find the similar items."""
        return source in self.models if source in MODELS else self.retrieves(source)

    @field_validator("blocked", "promoted", mode="before")
    @classmethod
    def _ids_are_text(cls, ids: Any) -> Any:
        ids = ids if isinstance(ids, list | tuple) else [] if ids is None else [ids]
        return [str(one).strip() if type(one) in (int, str) else one for one in ids]

    @field_validator("weights")
    @classmethod
    def _types_ignore_case(cls, weights: dict[str, float]) -> dict[str, float]:
        return {kind.strip().lower(): weight for kind, weight in weights.items()}

    @model_validator(mode="after")
    def _reserved_ranks_fit(self) -> Self:
        ranks = [*(self.promoted_ranks if self.promoted else ()), *self.new_ranks]
        for rank in ranks:
            if rank > self.n or ranks.count(rank) > 1:
                fault = f", but lists have only n = {self.n} places" if rank > self.n else " twice"
                raise ValueError(f"`promoted_ranks` and `new_ranks` reserve rank {rank}{fault}")
        return self

    @model_validator(mode="after")
    def _names_known_sources(self) -> Self:
        known = [*BUILT_IN]
        for spec in self.plugin_specs(CandidateSourceSpec):
            if not re.fullmatch(r"[a-z][a-z0-9_]*", spec.name) or spec.name in (*known, *RESERVED, PROMOTED, NEW_ITEMS):
                raise ValueError(f"a plug-in's source '{spec.name}' needs a name that is not taken, in a-z, 0-9 and _")
            known.append(spec.name)
        for name in self.sources or ():
            if name not in known:
                raise ValueError(f"`sources` has the unknown '{name}'; {suggestion(name, known)}")
        if self.rank_by not in (choices := ["auto", RANKER, *known]):
            raise ValueError(f"rank_by is the unknown '{self.rank_by}'; {suggestion(self.rank_by, choices)}")
        if self.rank_by in known and not self.retrieves(self.rank_by):
            raise ValueError(f"rank_by is '{self.rank_by}', which `sources` leaves out")
        if self.rank_by in MODELS and self.rank_by not in self.models:
            raise ValueError(f"rank_by is '{self.rank_by}', which `models` leaves out")
        return self
