"""Bayesian matrix factorisation by Gibbs sampling (Salakhutdinov and Mnih 2008), with side features in the priors.

A rating is the overall mean plus both biases plus a dot product. Each user's and item's vector is drawn around a
linear function of their tags and of whom or what they were rated with, so one with few ratings resembles similar ones.
Every penalty is sampled along with the vectors, which leaves nothing to tune. Predictions are averaged over the draws.
"""

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.stats import wishart

from nightmill.lib.core.jit import compiled
from nightmill.lib.core.parallel import thread_pool
from nightmill.lib.recommend.arrays import Floats, Ints
from nightmill.lib.recommend.data.history import History
from nightmill.lib.recommend.data.svd import fit_svd
from nightmill.lib.recommend.data.tags import Tags
from nightmill.lib.recommend.kernels import top_k
from nightmill.lib.recommend.ratings.model import RatingModel, Scale, observed_means

FACTORS = 16
KEPT_RANK = 64
"""The average over the draws is compressed to this rank."""
TAGS, SVD_RANK = 150, 32
BLOCK, GATHERED = 2_000, 128
NOISE_PRIOR = 12.0
"""A user's own noise level counts for as much as everyone's once they have this many ratings."""


@dataclass
class _Side:
    """Users or items. Column 0 of `vectors` is the bias."""

    ratings: sparse.csr_array
    """Owners × the other side."""
    features: Floats
    gram: Floats
    """Of the features of the owners that have ratings."""
    vectors: Floats
    precision: Floats
    threads: Executor
    feature_penalty: float = 10.0

    def draw(self, other: Floats, own_weights: Floats, other_weights: Floats, random: np.random.Generator) -> Floats:
        """One Gibbs step for the prior and then the vectors. Returns the vectors' conditional means."""
        rated = np.diff(self.ratings.indptr) > 0
        vectors, size = self.vectors * rated[:, None], self.vectors.shape[1]
        spread = np.linalg.inv(self.gram + self.feature_penalty * np.eye(len(self.gram)))
        noise = random.standard_normal((len(self.gram), size))
        noise = np.linalg.cholesky(spread) @ noise @ np.linalg.cholesky(np.linalg.inv(self.precision)).T
        slopes = spread @ (self.features.T @ vectors) + noise
        self.feature_penalty = random.gamma(1 + slopes.size / 2, 1 / (1 + np.sum(slopes @ self.precision * slopes) / 2))
        expected = self.features @ slopes
        residuals = (vectors - expected)[rated]
        scatter = np.eye(size) + residuals.T @ residuals + self.feature_penalty * slopes.T @ slopes
        self.precision = wishart.rvs(size + len(residuals) + len(slopes), np.linalg.inv(scatter), random_state=random)
        self.vectors, means = random.standard_normal(self.vectors.shape), expected @ self.precision
        ratings, partners = top_k.csr(self.ratings), np.column_stack([other, np.sqrt(other_weights)]).astype(np.float32)

        def draw_block(first: int) -> None:
            own = slice(first, first + BLOCK)
            _draw(ratings, first, partners, own_weights[own], self.precision, means[own], self.vectors[own])

        list(self.threads.map(draw_block, range(0, len(means), BLOCK)))
        return np.asarray(means)


def fit_bayesian(history: History, scale: Scale, sweeps: int, seed: int) -> RatingModel:
    with thread_pool() as threads:
        return _assemble(history, scale, *_sample(history, sweeps, seed, threads))


def _sample(history: History, sweeps: int, seed: int, threads: Executor) -> tuple[Floats, Floats, float]:
    """The users' and the items' factors of the mean draw, and the overall mean."""
    rows, data, random = history.ratings, history.data, np.random.default_rng(seed)
    mean, spread = float(rows.rating.mean()), max(float(rows.rating.std()), 1e-6)
    targets, shape = (rows.rating - mean) / spread, (history.users + 1, history.items + 1)
    ratings = sparse.csr_array((targets, (rows.user, rows.item)), shape)
    user_svd, item_svd = fit_svd(history, SVD_RANK, seed)
    users = _start(ratings, _features(data.user_tags, user_svd, rows.user, rows.day, history.users), random, threads)
    items = _start(
        ratings.T.tocsr(), _features(data.item_tags, item_svd, rows.item, rows.day, history.items), random, threads
    )
    user_weights, even = np.full(shape[0], 2.0), np.ones(shape[1])
    counts, starts = np.diff(ratings.indptr), ratings.indptr.astype(np.int64)
    burn_in, left, right = sweeps // 5, list[Floats](), list[Floats]()
    for sweep in range(sweeps):
        users.draw(items.vectors, user_weights, even, random)
        item_means = items.draw(users.vectors, even, user_weights, random)
        as_user = _extended(users.vectors, bias_at=0)
        fitted = top_k.dot_products(as_user, _extended(items.vectors, bias_at=1), starts, ratings.indices)
        errors = sparse.csr_array(((ratings.data - fitted) ** 2, ratings.indices, ratings.indptr), shape).sum(axis=1)
        usual = (1 + errors.sum()) / (2 + len(rows))
        user_weights = random.gamma((NOISE_PRIOR + counts) / 2, 2 / (NOISE_PRIOR * usual + errors))
        if sweep >= burn_in:
            left.append(as_user)
            right.append(_extended(item_means, bias_at=1) / (sweeps - burn_in))
            if len(left) > 12 or sweep == sweeps - 1:
                left, right = ([part] for part in _low_rank(np.hstack(left), np.hstack(right)))
    return left[0] * spread, right[0], mean


def _assemble(history: History, scale: Scale, users: Floats, items: Floats, mean: float) -> RatingModel:
    """A user without ratings gets the item means, and an item that is not known at all the user's mean."""
    rows = history.ratings
    user_means = observed_means(rows.user, rows.rating, history.users)
    item_means = observed_means(rows.item, rows.rating, history.items, prior=2)
    rated, listed = np.bincount(rows.user, minlength=len(users)) > 0, np.arange(len(items)) < history.items
    users = np.column_stack([users * rated[:, None], mean * rated, user_means * rated, ~rated])
    items = np.column_stack([items * listed[:, None], listed, ~listed, item_means])
    return RatingModel.of(history, users, items, scale, logistic=False)


def _start(ratings: sparse.csr_array, features: Floats, random: np.random.Generator, threads: Executor) -> _Side:
    vectors = 0.1 * random.standard_normal((len(features), FACTORS + 1))
    rated = features[np.diff(ratings.indptr) > 0]
    return _Side(ratings, features, rated.T @ rated, vectors, 20 * np.eye(FACTORS + 1), threads)


def _features(tags: Tags, svd: Floats, owners: Ints, days: Floats, count: int) -> Floats:
    described = np.pad(np.column_stack([0.5 * tags.shared(TAGS).matrix.toarray(), 2 * svd]), ((0, 1), (0, 0)))
    numbers = np.column_stack([np.log1p(np.bincount(owners, minlength=count + 1)), observed_means(owners, days, count)])
    numbers = (numbers - numbers.mean(axis=0)) / np.maximum(numbers.std(axis=0), 1e-6)
    return np.column_stack([np.ones(count + 1), 0.5 * numbers, described])


def _extended(vectors: Floats, bias_at: int) -> Floats:
    """[bias, 1, …] for users and [1, bias, …] for items, whose dot product adds both biases."""
    return np.insert(vectors, 1 - bias_at, 1, axis=1).astype(np.float32)


def _low_rank(left: Floats, right: Floats) -> tuple[Floats, Floats]:
    """Factors of at most KEPT_RANK columns whose product is closest to `left @ right.T`."""
    sizes, directions = np.linalg.eigh((left.T @ left).astype(float))
    seen = right @ (directions * np.sqrt(sizes.clip(0)))
    basis = np.linalg.qr(seen @ np.linalg.eigh(seen.T @ seen)[1][:, -KEPT_RANK:])[0].astype(np.float32)
    return left @ (right.T @ basis), basis


@compiled(fastmath=True)
def _draw(
    ratings: top_k.Csr, first: int, partners: Floats, weights: Floats, precision: Floats, means: Floats, draws: Floats
) -> None:
    """For the owners from `first` on, `means` go from the priors' terms to the posterior means, and `draws` from
    noise to draws from the posterior. `partners` are the other side's vectors, each with the root of its weight."""
    (starts, columns, values), size = ratings, len(precision)
    matrix, gathered = np.empty((size, size)), np.empty((GATHERED, size + 1), np.float32)
    sums = np.empty((size + 1, size + 1), np.float32)
    for owner in range(len(means)):
        mean, draw, end = means[owner], draws[owner], starts[first + owner + 1]
        for i in range(size):
            for j in range(size):
                matrix[i, j] = precision[i, j]
        # Each rating gives a row [1, factors, target], and one product of those rows gives all their sums.
        for start in range(starts[first + owner], end, GATHERED):
            rows = gathered[: min(GATHERED, end - start)]
            for place in range(len(rows)):
                row, partner = rows[place], partners[columns[start + place]]
                root = partner[size]
                for i in range(size):
                    row[i] = root * partner[i]
                row[0], row[size] = root, root * (values[start + place] - partner[0])
            np.dot(rows.T, rows, sums)
            for i in range(size):
                mean[i] += weights[owner] * sums[i, size]
                for j in range(size):
                    matrix[i, j] += weights[owner] * sums[i, j]
        # Cholesky in place with the forward substitution, then the backward one for the mean and for the draw.
        for i in range(size):
            for j in range(i + 1):
                total = matrix[i, j]
                for k in range(j):
                    total -= matrix[i, k] * matrix[j, k]
                matrix[i, j] = np.sqrt(total) if i == j else total / matrix[j, j]
            for k in range(i):
                mean[i] -= matrix[i, k] * mean[k]
            mean[i] /= matrix[i, i]
            draw[i] += mean[i]
        for i in range(size - 1, -1, -1):
            for k in range(i + 1, size):
                mean[i] -= matrix[k, i] * mean[k]
                draw[i] -= matrix[k, i] * draw[k]
            mean[i] /= matrix[i, i]
            draw[i] /= matrix[i, i]
