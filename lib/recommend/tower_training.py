"""Training the two towers: for retrieval with a sampled softmax, and for ratings with the textbook losses."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch.nn import functional

from nightmill.lib.core.parallel import one_torch_thread
from nightmill.lib.recommend.arrays import Floats, Ints, Texts
from nightmill.lib.recommend.history import FADED, History
from nightmill.lib.recommend.rating_model import RatingModel, Scale, observed_means
from nightmill.lib.recommend.tags import Tags, describe
from nightmill.lib.recommend.towers import Inputs, Network, TwoTower

BATCH, RANDOM_NEGATIVES = 512, 128
EPOCHS, FEWEST_STEPS = 4, 200
MOST_TAGS = 20_000
TEMPERATURE, LABEL_TEMPERATURE = 0.1, 0.25
HIDDEN_SHARE = 0.15
"""How often an item's own embedding, or a user's likes, are hidden. That teaches the towers to manage with tags."""

Curve = list[tuple[int, float]]


class _Session:
    """A new network for one history, on a GPU where there is one."""

    def __init__(self, history: History, known: Ints, user_tags: Tags, item_tags: Tags, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        names = history.data.item_ids[known], user_tags.shared(MOST_TAGS).names, item_tags.shared(MOST_TAGS).names
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.model = TwoTower(Network(*map(len, names)), *names)
        self.inputs: Inputs = self.model.inputs(history, user_tags, item_tags)

    def tensor(self, array: Ints | Floats) -> torch.Tensor:
        return torch.tensor(array, device=self.device, dtype=torch.float32 if array.dtype.kind == "f" else torch.long)

    def users(self, users: Ints, likes: Ints) -> torch.Tensor:
        shown = self.random.random((len(users), 1)) > HIDDEN_SHARE
        return self.model.network.users(self.tensor(likes * shown), self.tensor(self.inputs.user_tags[users]))

    def items(self, items: Ints) -> torch.Tensor:
        tags = self.inputs.item_tags[items]
        shown = (self.random.random(len(items)) > HIDDEN_SHARE) | ~tags.any(axis=1)
        return self.model.network.catalogue(self.tensor(self.inputs.items[items] * shown), self.tensor(tags))

    def train(self, loss: Callable[[], torch.Tensor], examples: int, most_steps: int) -> Curve:
        network, curve = self.model.network.to(self.device), []
        steps = min(most_steps, max(FEWEST_STEPS, EPOCHS * examples // BATCH))
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
        # The sparse gradients add up in this dense one, which the optimiser needs.
        network.items.weight.grad = torch.zeros_like(network.items.weight)
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = 0.008 * min((step + 1) / 10, 1 - step / steps)
            optimiser.zero_grad(set_to_none=False)
            value = loss()
            value.backward()
            optimiser.step()
            if step % 10 == 0:
                curve.append((step, value.item()))
        network.cpu().zero_grad()
        return curve


def fit_retrieval_towers(history: History, most_steps: int, seed: int) -> tuple[TwoTower, Curve]:
    """Learn to tell each like from other items, given the user's strictly earlier likes. Recent likes count more.

    The other items are the batch's own and some drawn evenly. Popular items turn up among them more often, which the
    logarithm of that chance corrects (Yi et al. 2019).
    """
    likes, data = history.likes[history.time_order], history.data
    liked = np.unique(likes.item)
    session = _Session(history, liked, data.user_tags, data.item_tags, seed)
    # Likes of the same moment are one basket, and give each other away.
    opens = (np.diff(likes.user, prepend=-1) != 0) | (np.diff(likes.day, prepend=-1) != 0)
    basket_start = np.maximum.accumulate(np.arange(len(likes)) * opens)
    chance = likes.weight * history.influence[likes.user] * (FADED + history.decay(likes.day, 4 * history.goal.horizon))
    chance /= chance.sum()
    cumulative, frequency = np.cumsum(chance), np.bincount(likes.item, chance, history.items)
    included = 1 - (1 - np.minimum(frequency, 1)) ** BATCH * (1 - 1 / len(liked)) ** RANDOM_NEGATIVES

    def loss() -> torch.Tensor:
        batch = np.searchsorted(cumulative, session.random.random(BATCH) * cumulative[-1])
        drawn = np.concatenate([likes.item[batch], session.random.choice(liked, RANDOM_NEGATIVES)])
        items, targets = np.unique(drawn, return_inverse=True)
        users = session.users(likes.user[batch], session.inputs.likes_before(likes.user[batch], basket_start[batch]))
        logits = users @ session.items(items).T / TEMPERATURE - session.tensor(np.log(included[items]))
        return functional.cross_entropy(logits, session.tensor(targets[:BATCH]))

    with one_torch_thread():
        return session.model, session.train(loss, len(likes), most_steps)


def fit_rating_towers(history: History, scale: Scale, most_steps: int, seed: int) -> RatingModel:
    """Squared error on ratings scaled to −1…1, or the log loss of a sigmoid with a temperature for labels."""
    rows, data = history.ratings, history.data
    shares = scale.shares(rows.rating)
    user_means = observed_means(rows.user, shares, history.users, prior=5)
    item_means = observed_means(rows.item, shares, history.items, prior=5)
    tags = _with_mean(data.user_tags, data.user_ids, user_means), _with_mean(data.item_tags, data.item_ids, item_means)
    session = _Session(history, np.unique(rows.item), *tags, seed)

    def loss() -> torch.Tensor:
        batch = session.random.integers(len(rows), size=BATCH)
        users, items = rows.user[batch], rows.item[batch]
        likes = session.inputs.likes_before(users, session.inputs.starts[users + 1])
        # The rated item must not stand among the likes, which would give its rating away.
        likes[likes == session.inputs.items[items, None]] = 0
        products, targets = (session.users(users, likes) * session.items(items)).sum(1), session.tensor(shares[batch])
        if scale.binary:
            return functional.binary_cross_entropy_with_logits(products / LABEL_TEMPERATURE, targets)
        return functional.mse_loss(products, 2 * targets - 1)

    session.train(loss, len(rows) // 2, most_steps)
    users, items = session.model.vectors(session.inputs)
    # Whoever is unknown gets the mean vector, and with it the other side's mean prediction.
    users, items = np.vstack([users, users[rows.user].mean(0)]), np.vstack([items, items[rows.item].mean(0)])
    items[~items.any(axis=1)] = items[-1]
    slope = 1 / LABEL_TEMPERATURE if scale.binary else (scale.high - scale.low) / 2
    middle = np.full(len(users), 0 if scale.binary else (scale.high + scale.low) / 2)
    vectors = np.column_stack([users * slope, middle]), np.column_stack([items, np.ones(len(items))])
    return RatingModel.of(history, *vectors, scale, logistic=scale.binary)


def _with_mean(tags: Tags, ids: Texts, means: Floats) -> Tags:
    """The owner's mean rating as one more tag."""
    extra = Tags.of(ids, describe(pd.DataFrame({"mean rating": means[:-1]}, ids)))
    return Tags(sparse.hstack([extra.matrix, tags.matrix], format="csr"), np.concatenate([extra.names, tags.names]))
