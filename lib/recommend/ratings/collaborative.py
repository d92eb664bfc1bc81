"""Textbook collaborative filtering: user j's rating of item i is w_j·x_i + b_j + μ_i, or a sigmoid for labels."""

from typing import Literal

import numpy as np
import torch
from scipy.special import logit
from torch.nn import functional

from nightmill.lib.recommend.adam import Adam
from nightmill.lib.recommend.arrays import Floats
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.ratings.model import RatingModel, Scale, observed_means

FACTORS = 16
STEPS = 150
BATCH = 200_000
PENALTY = 12.0
"""λ for ratings with a standard deviation of 1. The cost grows with the square of the scale and the penalty with
the scale itself, so λ is in proportion to it."""
LABEL_PENALTY = 3.0
REGRESSION_TAGS = 40


def cost(
    w: torch.Tensor,
    b: torch.Tensor,
    x: torch.Tensor,
    observed: tuple[torch.Tensor, torch.Tensor, torch.Tensor],
    penalty: float,
    *,
    logistic: bool,
) -> torch.Tensor:
    """Half the squared error, or the log loss, over (users, items, targets), plus λ/2 times |w|² + |x|²."""
    users, items, targets = observed
    products = (functional.embedding(users, w) * functional.embedding(items, x)).sum(dim=1) + b.index_select(0, users)
    if logistic:
        error = functional.binary_cross_entropy_with_logits(products, targets, reduction="sum")
    else:
        error = (products - targets).square().sum() / 2
    return error + penalty / 2 * (w.square().sum() + x.square().sum())


def fit_collaborative(history: History, scale: Scale, normalise: Literal["item", "user"], seed: int) -> RatingModel:
    """Learn w, b and x together with Adam."""
    rows, generator = history.ratings, torch.Generator().manual_seed(seed)
    targets = scale.shares(rows.rating) if scale.binary else rows.rating - _means(history, normalise)[2]
    spread = 1.0 if scale.binary else max(float(rows.rating.std()), 1e-6)
    observed = torch.tensor(rows.user).long(), torch.tensor(rows.item).long(), torch.tensor(targets / spread).float()
    w = (0.1 * torch.randn(history.users, FACTORS, generator=generator)).requires_grad_()
    x = (0.1 * torch.randn(history.items, FACTORS, generator=generator)).requires_grad_()
    b = torch.zeros(history.users, requires_grad=True)
    optimiser = Adam([w, b, x])
    share = min(1, BATCH / len(rows))
    for step in range(STEPS):
        batch = slice(None) if share == 1 else torch.randint(len(rows), (BATCH,), generator=generator)
        sample = observed[0][batch], observed[1][batch], observed[2][batch]
        penalty = share * (LABEL_PENALTY if scale.binary else PENALTY)
        optimiser.step(cost(w, b, x, sample, penalty, logistic=scale.binary), 0.1 * (1 - step / STEPS))
    users, items, root = w.detach().numpy(), x.detach().numpy(), spread**0.5
    return _assemble(history, scale, normalise, (users * root, b.detach().numpy() * spread, items * root), scale.binary)


def fit_regressions(history: History, scale: Scale, normalise: Literal["item", "user"]) -> RatingModel:
    """With x fixed to the items' commonest tags, the cost is one ridge regression for each user."""
    rows, x = history.ratings, history.data.item_tags.shared(REGRESSION_TAGS).matrix.toarray()
    targets, design = rows.rating - _means(history, normalise)[2], np.column_stack([x, np.ones(len(x))])
    ridge = np.diag([*[PENALTY] * x.shape[1], 0])
    solved = np.zeros((history.users, design.shape[1]))
    starts = np.searchsorted(rows.user, np.arange(history.users + 1))
    for user in np.unique(rows.user):
        own = slice(starts[user], starts[user + 1])
        rated = design[rows.item[own]]
        solved[user] = np.linalg.solve(rated.T @ rated + ridge, rated.T @ targets[own])
    return _assemble(history, scale, normalise, (solved[:, :-1], solved[:, -1], x), logistic=False, learned_x=False)


def _means(history: History, normalise: Literal["item", "user"]) -> tuple[Floats, Floats, Floats]:
    """The users' means, the items' means, and the mean that is taken off each rating."""
    rows = history.ratings
    users = observed_means(rows.user, rows.rating, history.users)
    items = observed_means(rows.item, rows.rating, history.items)
    return users, items, items[rows.item] if normalise == "item" else users[rows.user]


def _assemble(
    history: History,
    scale: Scale,
    normalise: Literal["item", "user"],
    parameters: tuple[Floats, Floats, Floats],
    logistic: bool,
    learned_x: bool = True,
) -> RatingModel:
    """Vectors [w, b, share of μ] and [x, 1, μ]. A user without ratings gets the item means."""
    rows, (user_means, item_means, _) = history.ratings, _means(history, normalise)
    w, b, x = (np.concatenate([array, np.zeros_like(array, shape=(1, *array.shape[1:]))]) for array in parameters)
    unrated = np.bincount(rows.user, minlength=history.users + 1) == 0
    if logistic:
        item_means = logit(np.clip(observed_means(rows.item, scale.shares(rows.rating), history.items, 1), 0.01, 0.99))
    elif normalise == "user":
        b = b + user_means
    if learned_x:
        x[np.bincount(rows.item, minlength=history.items + 1) == 0] = 0
    users = np.column_stack([w, b, np.full(len(b), normalise == "item" and not logistic)])
    users[unrated] = 0
    users[unrated, -1] = 1
    return RatingModel.of(history, users, np.column_stack([x, np.ones(len(x)), item_means]), scale, logistic=logistic)
