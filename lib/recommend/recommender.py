"""The trained recommender, and the lists that it makes from the data of any later moment."""

import json
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np

from nightmill.lib.core.partitions import Map
from nightmill.lib.recommend.arrays import Arrays, flattened, nested, positions
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.data.history import History, Target
from nightmill.lib.recommend.hyperparameters import SourceHyperparameters
from nightmill.lib.recommend.ranking.features import features_of
from nightmill.lib.recommend.ranking.ranker import Ranker
from nightmill.lib.recommend.ranking.reserved import Reserved
from nightmill.lib.recommend.ranking.retrieval import Models, Sources, build_sources
from nightmill.lib.recommend.ranking.shards import Shard, ShardLists, rank_shard, split
from nightmill.lib.recommend.settings import NEW_ITEMS, PROMOTED, RecommendSettings
from nightmill.lib.recommend.sources import FALLBACK

MOST_FITTED_ROWS = 12_000_000


@dataclass(frozen=True)
class Recommender:
    target: Target
    params: SourceHyperparameters
    models: Models
    depth: int
    ranker: Ranker | None = None
    """Where it orders the candidates. It is saved in a file of its own."""
    idle: tuple[str, ...] = ()
    """The sources that were left out, as they added next to nothing."""

    def sources(self, data: Dataset, settings: RecommendSettings, fitted: History | None = None) -> Sources:
        """The items' side, with today's items and rows folded in. `fitted` is the history of tonight's fit."""
        allowed, blocked = data.available.copy(), positions(data.item_ids, list(settings.blocked))
        allowed[blocked[blocked >= 0]] = False
        target = self.target.updated(data, settings.repeats, settings.like_at)
        history = fitted if fitted and fitted.target == target else History(fitting_sample(data, settings), target)
        return build_sources(history, self.models, self.params, settings.without(self.idle), allowed, data)

    def recommend(
        self, sources: Sources, settings: RecommendSettings, each: Map = map, first: int | None = None
    ) -> Iterator[ShardLists]:
        """The lists of all users or of the `first` so many, a shard at a time."""
        reserved, depth, under_way = (
            reserved_places(sources.history, settings),
            max(self.depth, settings.n),
            deque[Sources](),
        )

        def shard(users: range) -> Shard:
            under_way.append(own := sources.of_users(users))
            rank_by = self.ranker and (self.ranker, features_of(own.history, own, sources.shared_features))
            rules = depth, settings.n, settings.max_per_category, reserved
            return Shard(users, own.retrievers(), rank_by or self.params.rank_by, *rules)

        users = sources.data.shape[0]
        for ranked in each(
            rank_shard, map(shard, split(min(users, first or users), len(sources.data.rows) / max(users, 1)))
        ):
            yield ShardLists(**vars(ranked), sources=under_way.popleft())

    def fallback(self, sources: Sources) -> Iterator[str]:
        """A note where the source that should order the lists is not there."""
        name = self.params.rank_by
        if not self.ranker and name != FALLBACK and name not in sources.by_name:
            yield f"The lists fall back to popularity: `{name}` should order them, but is off or has nothing to go by."

    def to_arrays(self) -> Arrays:
        params = json.dumps({**self.params.by_source, "rank_by": self.params.rank_by})
        own = {"recipe": params, "depth": self.depth, "idle": np.array(self.idle, str), "goal": asdict(self.target)}
        return flattened(own | {"models": self.models})

    @classmethod
    def from_arrays(cls, arrays: Arrays, ranker: Ranker | None = None) -> "Recommender":
        stored, by_source = nested(arrays), json.loads(arrays["recipe"].item())
        target = Target(**{name: value.item() for name, value in stored["goal"].items()})
        params = SourceHyperparameters(by_source, by_source.pop("rank_by"))
        return cls(
            target, params, stored["models"], int(stored["depth"]), ranker, tuple(map(str, stored.get("idle", ())))
        )


def reserved_places(history: History, settings: RecommendSettings) -> tuple[Reserved, ...]:
    promoted = np.isin(np.arange(history.items), positions(history.data.item_ids, list(settings.promoted)))
    both = (
        Reserved(PROMOTED, promoted, settings.promoted_ranks),
        Reserved(NEW_ITEMS, history.is_new, settings.new_ranks),
    )
    return tuple(one for one in both if one.ranks and one.items.any())


def fitting_sample(data: Dataset, settings: RecommendSettings) -> Dataset:
    """The users that the models and the items' figures come from. Whoever has rated needs a vector of their own."""
    if settings.has_plugin_sources or len(data.rows) <= MOST_FITTED_ROWS:
        return data
    return data.sample(MOST_FITTED_ROWS, needed=data.rows.user[~np.isnan(data.rows.rating)])
