"""The sources' tuned values, and what orders their candidates."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from nightmill.lib.recommend.sources import FALLBACK
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec

Values = dict[str, float]


@dataclass(frozen=True)
class RecommenderHyperparameters:
    by_source: Mapping[str, Values] = field(default_factory=dict)
    rank_by: str = FALLBACK
    """`ranker`, or the name of a source."""

    def of(self, spec: CandidateSourceSpec) -> Values:
        """With defaults for what the source has gained since these were tuned."""
        tuned = self.by_source.get(spec.name, {})
        return {name: tuned.get(name, tunable.default) for name, tunable in spec.hyperparameters.items()}

    def for_sources(self, specs: Mapping[str, CandidateSourceSpec]) -> Self:
        return replace(self, by_source={name: self.of(spec) for name, spec in specs.items() if spec.hyperparameters})

    def with_values(self, by_source: Mapping[str, Values]) -> Self:
        return replace(self, by_source={**self.by_source, **by_source})

    def ranked_by(self, name: str) -> Self:
        return replace(self, rank_by=name)

    def to_dict(self) -> dict[str, Any]:
        return {**self.by_source, "rank_by": self.rank_by}
