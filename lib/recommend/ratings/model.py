"""The form that every rating model takes once it is fitted: a vector for each user and each item."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from nightmill.lib.recommend.arrays import Arrays, Floats, Ints, Texts, positions
from nightmill.lib.recommend.data.history import History


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    binary: bool
    """Two labels, such as 0 and 1. A prediction is then the chance of the higher, spread over the scale."""

    @classmethod
    def of(cls, ratings: Floats) -> "Scale":
        values = np.unique(ratings)
        return cls(float(values[0]), float(values[-1]), bool(len(values) == 2 and values[1] <= 2))

    def shares(self, ratings: Floats) -> Floats:
        """From 0 at the bottom of the scale to 1 at the top."""
        return (ratings - self.low) / ((self.high - self.low) or 1)


@dataclass(frozen=True)
class RatingModel:
    """Means and biases are columns of the vectors. Each matrix ends with an extra row for an unknown id."""

    user_ids: Texts
    item_ids: Texts
    user_vectors: Floats
    item_vectors: Floats
    low: float
    high: float
    logistic: bool

    @classmethod
    def of(cls, history: History, users: Floats, items: Floats, scale: Scale, *, logistic: bool) -> "RatingModel":
        data = history.data
        vectors = users.astype(np.float32), items.astype(np.float32)
        return cls(data.user_ids, data.item_ids, *vectors, scale.low, scale.high, logistic)

    def predict(self, user_ids: Any, item_ids: Any) -> Floats:
        return self.predict_at(positions(self.user_ids, user_ids), positions(self.item_ids, item_ids))

    def predict_at(self, users: Ints, items: Ints) -> Floats:
        """By position in the model's own vocabularies, where -1 is the unknown's row."""
        products = np.empty(len(users))
        for start in range(0, len(users), 100_000):
            block = slice(start, start + 100_000)
            products[block] = np.einsum("ij,ij->i", self.user_vectors[users[block]], self.item_vectors[items[block]])
        ratings = self.low + (self.high - self.low) * expit(products) if self.logistic else products
        return np.clip(ratings, self.low, self.high)

    def to_arrays(self) -> Arrays:
        return {
            "user_ids": self.user_ids.astype(str),
            "item_ids": self.item_ids.astype(str),
            "user_vectors": self.user_vectors,
            "item_vectors": self.item_vectors,
            "scale": np.array([self.low, self.high, self.logistic]),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "RatingModel":
        low, high, logistic = arrays["scale"].tolist()
        ids = arrays["user_ids"], arrays["item_ids"]
        return cls(*ids, arrays["user_vectors"], arrays["item_vectors"], low, high, bool(logistic))


def observed_means(owners: Ints, values: Floats, count: int, prior: float = 0) -> Floats:
    """Each owner's mean value and then the overall mean, which also stands in for owners without values.

    `prior` is how many values at the overall mean each owner is given in addition.
    """
    overall, numbers = float(values.mean()), np.bincount(owners, minlength=count + 1)
    totals = np.bincount(owners, values - overall, count + 1)
    return np.asarray(overall + totals / np.maximum(numbers + prior, 1))
