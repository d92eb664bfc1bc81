"""The sources' tuned values, and what orders their candidates."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from nightmill.lib.recommend.sources import FALLBACK, built_in
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec

Values = dict[str, float]


@dataclass(frozen=True)
class SourceHyperparameters:
    by_source: Mapping[str, Values] = field(default_factory=dict)
    rank_by: str = FALLBACK
    """`ranker`, or the name of a source."""

    def of(self, spec: CandidateSourceSpec) -> Values:
        """With defaults for what the source has gained since these were tuned."""
        tuned = self.by_source.get(spec.name, {})
        return {name: tuned.get(name, tunable.default) for name, tunable in spec.hyperparameters.items()}

    @property
    def popularity_half_life(self) -> float:
        """In horizons."""
        return self.of(built_in(FALLBACK))["half_life"]

    def for_sources(self, specs: Mapping[str, CandidateSourceSpec]) -> Self:
        return replace(self, by_source={name: self.of(spec) for name, spec in specs.items() if spec.hyperparameters})

    def with_values(self, by_source: Mapping[str, Values]) -> Self:
        return replace(self, by_source={**self.by_source, **by_source})

    def ranked_by(self, name: str) -> Self:
        return replace(self, rank_by=name)
