"""The two-tower network, and the inputs that it takes from a history."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from nightmill.lib.recommend.arrays import Floats, Ints, Named, Texts, nested, positions, rank_within, under
from nightmill.lib.recommend.history import History
from nightmill.lib.recommend.tags import Tags

EMBEDDING = 48
HISTORY, LATEST = 48, 4
"""The user tower sees the mean of this many recent likes, and of the last few apart."""
TAGS_EACH = 32
BLOCK = 8_192


def tower(inputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 32))


class Network(nn.Module):
    """Inputs are batches of row numbers in the embeddings, where 0 stands for nothing or for something unknown."""

    def __init__(self, items: int, user_tags: int, item_tags: int) -> None:
        super().__init__()
        self.items, self.user_tags, self.item_tags = (
            nn.EmbeddingBag(count + 1, EMBEDDING, mode="sum") for count in (items, user_tags, item_tags)
        )
        # A batch touches few items, and a dense gradient for each use would take longer than the layers do.
        self.items.sparse = True
        for embedding in (self.items, self.user_tags, self.item_tags):
            nn.init.normal_(embedding.weight, std=0.1)
        self.user_tower, self.item_tower = tower(3 * EMBEDDING), tower(2 * EMBEDDING)

    def users(self, likes: torch.Tensor, tags: torch.Tensor) -> torch.Tensor:
        """`likes` is batch × HISTORY, the latest first."""
        parts = [_mean(self.items, likes), _mean(self.items, likes[:, :LATEST]), _mean(self.user_tags, tags)]
        return functional.normalize(self.user_tower(_joined(parts)))

    def catalogue(self, items: torch.Tensor, tags: torch.Tensor) -> torch.Tensor:
        parts = [_mean(self.items, items[:, None]), _mean(self.item_tags, tags)]
        return functional.normalize(self.item_tower(_joined(parts)))


def _mean(embedding: nn.EmbeddingBag, rows: torch.Tensor) -> torch.Tensor:
    """Without the zeros. torch's own padding and mean take a much slower way."""
    present = rows > 0
    counts = present.sum(dim=1)
    sums: torch.Tensor = embedding(rows[present], counts.cumsum(0) - counts)
    return sums / counts.clamp(min=1)[:, None]


def _joined(parts: list[torch.Tensor]) -> torch.Tensor:
    """Each part at one length, since the mean of many embeddings is much shorter than that of a few."""
    return torch.cat([functional.normalize(part, eps=1e-3) for part in parts], dim=1) * 4


@dataclass(frozen=True)
class Inputs:
    """A history in the numbering of one network."""

    items: Ints
    user_tags: Ints
    item_tags: Ints
    sequence: Ints
    """The liked items by user and in time order, and a final 0."""
    starts: Ints
    """Where each user's likes begin in `sequence`."""

    def likes_before(self, users: Ints, ends: Ints) -> Ints:
        """Users × HISTORY: the likes that precede position `ends` in `sequence`, the latest first."""
        places = ends[:, None] - 1 - np.arange(HISTORY)
        return self.sequence[np.where(places >= self.starts[users, None], places, -1)]


@dataclass(frozen=True)
class TwoTower:
    """No user has an embedding of their own, so new users and new likes need no training."""

    network: Network
    item_ids: Texts
    user_tags: Texts
    item_tags: Texts

    def inputs(self, history: History, user_tags: Tags, item_tags: Tags) -> Inputs:
        items = positions(self.item_ids, history.data.item_ids) + 1
        return Inputs(
            items=items,
            user_tags=_padded(user_tags, self.user_tags),
            item_tags=_padded(item_tags, self.item_tags),
            sequence=np.append(items[history.likes.item[history.time_order]], 0),
            starts=np.searchsorted(history.likes.user, np.arange(history.users + 1)),
        )

    @torch.no_grad()
    def vectors(self, inputs: Inputs) -> tuple[Floats, Floats]:
        """Users × 32 and items × 32, of length 1. An item of which nothing is known gets zeros."""
        users = []
        for block in np.array_split(np.arange(len(inputs.user_tags)), len(inputs.user_tags) // BLOCK + 1):
            likes = torch.tensor(inputs.likes_before(block, inputs.starts[block + 1]))
            users.append(self.network.users(likes, torch.tensor(inputs.user_tags[block])).numpy())
        items = self.network.catalogue(torch.tensor(inputs.items), torch.tensor(inputs.item_tags)).numpy()
        return np.concatenate(users), items * ((inputs.items > 0) | inputs.item_tags.any(axis=1))[:, None]

    def to_arrays(self) -> Named:
        names = {name: getattr(self, name).astype(str) for name in ("item_ids", "user_tags", "item_tags")}
        return names | nested("weights", {name: value.numpy() for name, value in self.network.state_dict().items()})

    @classmethod
    def from_arrays(cls, arrays: Named) -> "TwoTower":
        names = arrays["item_ids"], arrays["user_tags"], arrays["item_tags"]
        network = Network(*map(len, names))
        network.load_state_dict({name: torch.tensor(value) for name, value in under("weights", arrays).items()})
        return cls(network, *names)


def _padded(tags: Tags, vocabulary: Texts) -> Ints:
    """Owners × at most TAGS_EACH: their tags' rows in an embedding of this vocabulary, padded with 0."""
    entries = tags.matrix.tocoo()
    numbers = (positions(vocabulary, tags.names) + 1)[entries.col]
    owners, numbers = entries.row[numbers > 0], numbers[numbers > 0]
    places = rank_within(owners)
    padded = np.zeros((tags.matrix.shape[0], min(places.max(initial=0) + 1, TAGS_EACH)), np.int64)
    fits = places < TAGS_EACH
    padded[owners[fits], places[fits]] = numbers[fits]
    return padded
