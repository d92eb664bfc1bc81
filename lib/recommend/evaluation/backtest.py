"""Every way of ordering the candidates, tried on one window."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nightmill.lib.recommend.arrays import Columns, Floats
from nightmill.lib.recommend.data.windows import Window
from nightmill.lib.recommend.ranking.candidates import Candidates, gather, source_scores
from nightmill.lib.recommend.ranking.features import build_features
from nightmill.lib.recommend.ranking.lists import assemble, most_popular
from nightmill.lib.recommend.ranking.metrics import K, ListMetrics, evaluate
from nightmill.lib.recommend.ranking.ranker_training import Examples
from nightmill.lib.recommend.ranking.retrieval import Sources
from nightmill.lib.recommend.sources import FALLBACK

ALL_TIME = "all_time_popular"


@dataclass(frozen=True)
class Backtest:
    """Sources that were fitted before a window, and their candidates for its users."""

    window: Window
    sources: Sources
    depth: int

    @cached_property
    def candidates(self) -> Candidates:
        return gather(self.sources, self.window.users, self.depth)

    @cached_property
    def columns(self) -> Columns:
        return build_features(self.sources).of(self.sources, self.candidates)

    @cached_property
    def _popularity(self) -> Floats:
        return self.window.history.popularity(np.inf)

    def examples(self) -> Examples:
        return Examples.of(self.candidates.pairs, self.columns, self.window.relevant)

    def quality(self, scores: Floats) -> ListMetrics:
        lists = assemble(self.sources, self.candidates.pairs, scores, K)
        return evaluate(lists.items, self.window.relevant, self._popularity)

    def single_sources(self) -> dict[str, ListMetrics]:
        """The lists that each source's own score makes, the fallback always among them."""
        names = dict.fromkeys([FALLBACK, *self.sources.by_name])
        return {name: self.quality(source_scores(self.sources, name, self.candidates.pairs)) for name in names}

    def all_time_popular(self) -> ListMetrics:
        lists = most_popular(np.argsort(-self._popularity, kind="stable"), self.sources, self.window.users, K)
        return evaluate(lists, self.window.relevant, self._popularity)
