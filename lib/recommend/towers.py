"""The two-tower network, its inputs and its training loop. A candidate source and a rating model each bring a loss."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from nightmill.lib.recommend.adam import Adam
from nightmill.lib.recommend.arrays import Floats, Ints, Texts, positions, rank_within
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.data.tags import Tags
from nightmill.lib.recommend.user_tower import HISTORY, LATEST

EMBEDDING = 48
TAGS_EACH = 32
BLOCK = 8_192
BATCH, EPOCHS, FEWEST_STEPS = 512, 4, 200
RATE = 0.008
MOST_TAGS = 20_000
HIDDEN_SHARE = 0.15
"""How often an item's own embedding, or a user's likes, are hidden. That teaches the towers to manage with tags."""

_initialising = Lock()
"""A new network draws its weights from the generator that all threads share."""


def tower(inputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 32))


class Network(nn.Module):
    """Inputs are batches of row numbers in the embeddings, where 0 stands for nothing or for something unknown."""

    def __init__(self, items: int, user_tags: int, item_tags: int) -> None:
        super().__init__()
        self.items, self.user_tags, self.item_tags = (
            nn.Embedding(count + 1, EMBEDDING) for count in (items, user_tags, item_tags)
        )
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


class _BagMeans(torch.autograd.Function):
    """Its gradient goes straight into the rows that were used. torch's own, dense or sparse, takes longer than the
    layers do."""

    @staticmethod
    def forward(context: Any, table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        bags, places = rows.nonzero(as_tuple=True)
        used, counts = rows[bags, places], bags.bincount(minlength=len(rows))
        shares = 1 / counts.clamp(min=1)[:, None]
        context.saved = table, used, bags, shares
        return functional.embedding_bag(used, table.detach(), counts.cumsum(0) - counts, mode="sum") * shares

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, None]:
        table, used, bags, shares = context.saved
        table.grad.index_add_(0, used, (gradient * shares).index_select(0, bags))
        return None, None


def _mean(embedding: nn.Embedding, rows: torch.Tensor) -> torch.Tensor:
    """Without the zeros."""
    means: torch.Tensor = _BagMeans.apply(embedding.weight, rows)  # type: ignore[no-untyped-call]
    return means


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
            user_tags=padded_tags(user_tags, self.user_tags),
            item_tags=padded_tags(item_tags, self.item_tags),
            sequence=np.append(items.astype(np.int32)[history.likes.item[history.time_order]], np.int32(0)),
            starts=np.searchsorted(history.likes.user, np.arange(history.users + 1)),
        )

    @torch.no_grad()
    def vectors(self, inputs: Inputs) -> tuple[Floats, Floats]:
        """Users × 32 and items × 32, of length 1."""
        users = []
        for block in np.array_split(np.arange(len(inputs.user_tags)), len(inputs.user_tags) // BLOCK + 1):
            likes = torch.tensor(inputs.likes_before(block, inputs.starts[block + 1]))
            users.append(self.network.users(likes, torch.tensor(inputs.user_tags[block])).numpy())
        return np.concatenate(users), self.item_vectors(inputs.items, inputs.item_tags)

    @torch.no_grad()
    def item_vectors(self, items: Ints, tags: Ints) -> Floats:
        """An item of which nothing is known gets zeros."""
        vectors = self.network.catalogue(torch.tensor(items), torch.tensor(tags)).numpy()
        return np.asarray(vectors * ((items > 0) | tags.any(axis=1))[:, None])

    def to_arrays(self) -> dict[str, Any]:
        weights = {name: value.numpy() for name, value in self.network.state_dict().items()}
        return {"item_ids": self.item_ids, "user_tags": self.user_tags, "item_tags": self.item_tags, "weights": weights}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> "TwoTower":
        names = arrays["item_ids"], arrays["user_tags"], arrays["item_tags"]
        with _initialising:
            network = Network(*map(len, names))
        network.load_state_dict({name: torch.tensor(value) for name, value in arrays["weights"].items()})
        return cls(network, *names)


class TowerTrainer:
    """A new network for one history, on a GPU where there is one."""

    def __init__(self, history: History, known: Ints, user_tags: Tags, item_tags: Tags, seed: int) -> None:
        self.random, self.rate = np.random.default_rng(seed), RATE
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        names = history.data.item_ids[known], user_tags.shared(MOST_TAGS).names, item_tags.shared(MOST_TAGS).names
        with _initialising, torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.model = TwoTower(Network(*map(len, names)), *names)
        self.inputs: Inputs = self.model.inputs(history, user_tags, item_tags)

    @torch.no_grad()
    def start_from(self, earlier: TwoTower) -> None:
        """Take over its layers, and the embeddings of the items and tags that it knew."""
        own, self.rate = self.model, RATE / 2
        for name in ("user_tower", "item_tower"):
            getattr(own.network, name).load_state_dict(getattr(earlier.network, name).state_dict())
        for name, vocabulary in {"items": "item_ids", "user_tags": "user_tags", "item_tags": "item_tags"}.items():
            places = positions(getattr(earlier, vocabulary), getattr(own, vocabulary))
            known, before = np.flatnonzero(places >= 0), getattr(earlier.network, name).weight
            getattr(own.network, name).weight[known + 1] = before[places[known] + 1]

    def tensor(self, array: Ints | Floats) -> torch.Tensor:
        return torch.tensor(array, device=self.device, dtype=torch.float32 if array.dtype.kind == "f" else torch.long)

    def users(self, users: Ints, likes: Ints) -> torch.Tensor:
        shown = self.random.random((len(users), 1)) > HIDDEN_SHARE
        return self.model.network.users(self.tensor(likes * shown), self.tensor(self.inputs.user_tags[users]))

    def items(self, items: Ints) -> torch.Tensor:
        tags = self.inputs.item_tags[items]
        shown = (self.random.random(len(items)) > HIDDEN_SHARE) | ~tags.any(axis=1)
        return self.model.network.catalogue(self.tensor(self.inputs.items[items] * shown), self.tensor(tags))

    def train(self, loss: Callable[[], torch.Tensor], examples: int, most_steps: int) -> list[tuple[int, float]]:
        """Returns the loss at every tenth step."""
        network, curve = self.model.network.to(self.device), []
        steps = min(most_steps, max(FEWEST_STEPS, EPOCHS * examples // BATCH))
        optimiser = Adam(network.parameters(), weight_decay=0.05)
        for step in range(steps):
            optimiser.step(value := loss(), self.rate * min((step + 1) / 10, 1 - step / steps))
            if step % 10 == 0:
                curve.append((step, value.item()))
        network.cpu().zero_grad()
        return curve


def padded_tags(tags: Tags, vocabulary: Texts) -> Ints:
    """Owners × at most TAGS_EACH: their tags' rows in an embedding of this vocabulary, padded with 0."""
    entries = tags.matrix.tocoo()
    numbers = (positions(vocabulary, tags.names) + 1)[entries.col]
    owners, numbers = entries.row[numbers > 0], numbers[numbers > 0]
    places = rank_within(owners)
    padded = np.zeros((tags.matrix.shape[0], min(places.max(initial=0) + 1, TAGS_EACH)), np.int32)
    fits = places < TAGS_EACH
    padded[owners[fits], places[fits]] = numbers[fits]
    return padded
