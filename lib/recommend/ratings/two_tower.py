"""The two-tower network as a rating model."""

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch.nn import functional

from nightmill.lib.recommend.arrays import Floats, Texts
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.data.tags import Tags, describe
from nightmill.lib.recommend.ratings.model import RatingModel, Scale, observed_means
from nightmill.lib.recommend.towers import BATCH, TowerTrainer

LABEL_TEMPERATURE = 0.25


def fit_rating_towers(history: History, scale: Scale, most_steps: int, seed: int) -> RatingModel:
    """Squared error on ratings scaled to −1…1, or the log loss of a sigmoid with a temperature for labels."""
    rows, data = history.ratings, history.data
    shares = scale.shares(rows.rating)
    user_means = observed_means(rows.user, shares, history.users, prior=5)
    item_means = observed_means(rows.item, shares, history.items, prior=5)
    tags = _with_mean(data.user_tags, data.user_ids, user_means), _with_mean(data.item_tags, data.item_ids, item_means)
    trainer = TowerTrainer(history, np.unique(rows.item), *tags, seed)

    def loss() -> torch.Tensor:
        batch = trainer.random.integers(len(rows), size=BATCH)
        users, items = rows.user[batch], rows.item[batch]
        likes = trainer.inputs.likes_before(users, trainer.inputs.starts[users + 1])
        # The rated item must not stand among the likes, which would give its rating away.
        likes[likes == trainer.inputs.items[items, None]] = 0
        products, targets = (trainer.users(users, likes) * trainer.items(items)).sum(1), trainer.tensor(shares[batch])
        if scale.binary:
            return functional.binary_cross_entropy_with_logits(products / LABEL_TEMPERATURE, targets)
        return functional.mse_loss(products, 2 * targets - 1)

    trainer.train(loss, len(rows) // 2, most_steps)
    users, items = trainer.model.vectors(trainer.inputs)
    # An unknown user or item gets the mean vector, and with it the other side's mean prediction.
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
