"""Retrieval by the two-tower network, trained with a sampled softmax."""

import math
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from nightmill.lib.core.parallel import one_torch_thread
from nightmill.lib.recommend.arrays import positions
from nightmill.lib.recommend.data.dataset import Dataset
from nightmill.lib.recommend.data.history import FADED
from nightmill.lib.recommend.sources.spec import CandidateSourceSpec, Factors, FitContext, SourceContext
from nightmill.lib.recommend.sources.user_sides import Given
from nightmill.lib.recommend.towers import BATCH, TowerTrainer, TwoTower, padded_tags
from nightmill.lib.recommend.user_tower import user_tower

RANDOM_NEGATIVES, TEMPERATURE = 128, 0.1


def fit(context: FitContext) -> dict[str, Any] | None:
    """Learn to tell each like from other items, given the user's strictly earlier likes. Recent likes count more.

    The other items are the batch's own and some drawn evenly. Popular items turn up among them more often, which the
    logarithm of that chance corrects (Yi et al. 2019).
    """
    history = context.history
    if not history.learnable:
        return None
    data, order, users = history.data, history.time_order, history.likes.user
    taken, days = history.likes.item[order], history.likes.day[order]
    liked = np.flatnonzero(np.bincount(taken))
    trainer = TowerTrainer(history, liked, data.user_tags, data.item_tags, context.seed)
    steps = math.ceil(context.steps * (context.share if context.start else 1))
    if context.start:
        trainer.start_from(TwoTower.from_arrays(context.start))
    # Likes of the same moment are one basket, and give each other away.
    opens = (np.diff(users, prepend=-1) != 0) | (np.diff(days, prepend=-1) != 0)
    basket_start = np.maximum.accumulate(np.arange(len(users), dtype=np.int32) * opens)
    chance = FADED + history.decay(days, 4 * history.target.horizon)
    chance *= history.likes.weight[order] * history.influence[users]
    chance /= chance.sum()
    cumulative, frequency = np.cumsum(chance), np.bincount(taken, chance, history.items)
    del days, chance
    included = 1 - (1 - np.minimum(frequency, 1)) ** BATCH * (1 - 1 / len(liked)) ** RANDOM_NEGATIVES

    def loss() -> torch.Tensor:
        batch = np.searchsorted(cumulative, trainer.random.random(BATCH) * cumulative[-1])
        drawn = np.concatenate([taken[batch], trainer.random.choice(liked, RANDOM_NEGATIVES)])
        items, targets = np.unique(drawn, return_inverse=True)
        vectors = trainer.users(users[batch], trainer.inputs.likes_before(users[batch], basket_start[batch]))
        logits = vectors @ trainer.items(items).T / TEMPERATURE - trainer.tensor(np.log(included[items]))
        return functional.cross_entropy(logits, trainer.tensor(targets[:BATCH]))

    with one_torch_thread():
        context.log_curve("two_tower_loss", trainer.train(loss, len(users), steps))
    return trainer.model.to_arrays()


def build(context: SourceContext) -> Factors:
    model, data = TwoTower.from_arrays(context.model), context.own.data
    items = model.item_vectors(
        positions(model.item_ids, data.item_ids) + 1, padded_tags(data.item_tags, model.item_tags)
    )
    return user_tower(context.own, request_arrays(data, context.model, {})), items.T


def request_arrays(data: Dataset, model: dict[str, Any], given: Given) -> dict[str, Any]:
    tags = np.pad(padded_tags(data.user_tags, model["user_tags"]), ((0, 1), (0, 0)))
    items = positions(model["item_ids"], data.item_ids) + 1
    weights = {name: value for name, value in model["weights"].items() if not name.startswith("item_")}
    return {"weights": weights, "items": items, "user_tags": tags}


# With few items left, a model also retrieves those that it scores below 0.
REASONS = {
    "fits your taste": lambda listed: (listed.scores > 0) & (listed.history.activity[listed.users] > 0),
    "chosen by people like you": lambda listed: (listed.scores > 0) & listed.history.has_likes_or_tags[listed.users],
}
SPEC = CandidateSourceSpec(
    "two_tower",
    build,
    REASONS,
    title="Neural network",
    fit=fit,
    request_arrays=request_arrays,
    reason_penalty=10,
    item_embedding=np.asarray,
    cpus="one",
    stored_as="towers",
)
