"""The trained recommender, and the lists that it makes from the data of any later moment."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np

from nightmill.lib.core.parallel import Map
from nightmill.lib.recommend.arrays import Named, nested, positions, under
from nightmill.lib.recommend.dataset import Dataset
from nightmill.lib.recommend.features import build_features
from nightmill.lib.recommend.history import Goal, History, updated_goal
from nightmill.lib.recommend.models import Models
from nightmill.lib.recommend.ranker import Ranker
from nightmill.lib.recommend.recipe import Recipe
from nightmill.lib.recommend.settings import RecommendSettings
from nightmill.lib.recommend.shards import Ranked, Shard, rank_shard, split
from nightmill.lib.recommend.sources import Sources, build_sources


@dataclass(frozen=True)
class Recommender:
    goal: Goal
    recipe: Recipe
    models: Models
    depth: int
    ranker: Ranker | None = None
    """Where the recipe ranks by one. It is saved by itself."""

    def sources(self, data: Dataset, settings: RecommendSettings) -> Sources:
        """Fold in today's users, items and rows."""
        allowed, blocked = data.available.copy(), positions(data.item_ids, list(settings.blocked))
        allowed[blocked[blocked >= 0]] = False
        history = History(data, updated_goal(self.goal, data, settings))
        return build_sources(history, self.models, self.recipe, settings.sources, allowed, similar=settings.n)

    def recommend(self, sources: Sources, settings: RecommendSettings, each: Map = map) -> Iterator[Ranked]:
        """Every user's list, a shard at a time."""
        features = build_features(sources) if self.ranker else None

        def shard(users: range) -> Shard:
            rank_by = (self.ranker, features.of_users(users)) if self.ranker and features else self.recipe.rank_by
            depth = max(self.depth, settings.n)
            return Shard(users, sources.of_users(users), rank_by, depth, settings.n, settings.max_per_category)

        return each(rank_shard, map(shard, split(sources.history.users)))

    def fallback(self, sources: Sources) -> Iterator[str]:
        """A note where the source that should order the lists is not there."""
        name = self.recipe.rank_by
        if not self.ranker and name != "trending" and name not in sources.by_name:
            yield f"The lists fall back to popularity: `{name}` should order them, but is off or has nothing to go by."

    def to_arrays(self) -> Named:
        goal = {name: np.array(value) for name, value in asdict(self.goal).items()}
        own = {"recipe": np.array(self.recipe.model_dump_json()), "depth": np.array(self.depth)}
        return own | nested("goal", goal) | nested("models", self.models.to_arrays())

    @classmethod
    def from_arrays(cls, arrays: Named) -> "Recommender":
        return cls(
            goal=Goal(**{name: value.item() for name, value in under("goal", arrays).items()}),
            recipe=Recipe.model_validate_json(arrays["recipe"].item()),
            models=Models.from_arrays(under("models", arrays)),
            depth=int(arrays["depth"]),
        )
