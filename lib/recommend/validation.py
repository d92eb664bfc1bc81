"""Every way of ordering the candidates, tried on one window."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nightmill.lib.recommend.arrays import Columns, Floats
from nightmill.lib.recommend.candidates import Candidates, gather, source_scores
from nightmill.lib.recommend.features import build_features
from nightmill.lib.recommend.lists import assemble, most_popular
from nightmill.lib.recommend.metrics import K, Quality, judge
from nightmill.lib.recommend.sources import Sources
from nightmill.lib.recommend.windows import Window

ALL_TIME = "all_time_popular"


@dataclass(frozen=True)
class Trial:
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

    def quality(self, scores: Floats) -> Quality:
        lists = assemble(self.sources, self.candidates.pairs, scores, K)
        return judge(lists.items, self.window.wanted, self._popularity)

    def single_sources(self) -> dict[str, Quality]:
        """The lists that each source's own score makes, `trending` always among them."""
        names = dict.fromkeys(["trending", *self.sources.by_name])
        return {name: self.quality(source_scores(self.sources, name, self.candidates.pairs)) for name in names}

    def all_time_popular(self) -> Quality:
        lists = most_popular(np.argsort(-self._popularity, kind="stable"), self.sources, self.window.users, K)
        return judge(lists, self.window.wanted, self._popularity)
