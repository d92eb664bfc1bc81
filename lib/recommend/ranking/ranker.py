"""The learned ranker: the mean of a few small networks, each with a linear shortcut, over a candidate's features."""

from dataclasses import dataclass, field, fields

import numpy as np

from nightmill.lib.core.jit import compiled
from nightmill.lib.recommend.arrays import Arrays, Columns, Floats, Ints, Texts

CLIP = 6
"""In standard deviations. A bot's features go no further than this."""
LANES = 16
"""A user's candidates are padded to a multiple of this, which fills the processor's vectors."""
UNTOUCHED = "item_untouched"
"""The column that flags an item without any row. The networks have seen none, and do not get it."""


@dataclass(frozen=True)
class Ranker:
    names: Texts
    mean: Floats
    spread: Floats
    shortcut: Floats
    """The weights all start with an axis for the networks: networks × features × 1."""
    first: Floats
    first_bias: Floats
    second: Floats
    second_bias: Floats
    last: Floats
    untouched: Floats = field(default_factory=lambda: np.empty(0))
    """The weights of `untouched_inputs`, where they were learned. They score untouched items, not the networks."""

    def score(self, columns: Columns, starts: Ints) -> Floats:
        """The log odds of a like, up to a constant per user. A feature that is gone counts as its mean.

        How BLAS rounds a score depends on its place in the product. So each user's candidates, which begin at `starts`,
        pass the layers by themselves, and their scores do not depend on who else is scored.
        """
        networks, features, _ = self.first.shape
        # A last input of ones carries the bias, so that all networks' first layers and shortcuts are one product.
        inputs = np.zeros((features + 1, starts[-1]), np.float32)
        inputs[-1] = 1
        for place, name in enumerate(self.names):
            if name in columns:
                _fill(inputs[place], columns[name], self.mean[place], self.spread[place])
        layers = np.concatenate([self.first, self.first_bias], axis=1).transpose(0, 2, 1).reshape(-1, features + 1)
        first = np.vstack([layers, np.append(self.shortcut.sum(axis=0), np.float32(0))])
        second = np.ascontiguousarray(self.second.transpose(0, 2, 1))
        totals = _forward(inputs, starts, first, second, self.second_bias[:, 0].copy(), self.last[:, :, 0].copy())
        scores = np.asarray(totals / networks)
        if len(self.untouched) and "content_fit" in columns and (own := columns[UNTOUCHED] > 0).any():
            odds = untouched_inputs(columns["content_fit"][own], columns["user_likes"][own]) * self.untouched
            rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
            scores[own] = odds.sum(axis=1) + log_totals(scores[~own], rows[~own], len(starts) - 1)[rows[own]]
        return scores

    def to_arrays(self) -> Arrays:
        return {part.name: getattr(self, part.name) for part in fields(self)}


def untouched_inputs(content_fit: Floats, user_likes: Floats) -> Floats:
    """Candidates × 4, from which an untouched item's log odds against all of a user's other candidates follow."""
    return np.column_stack([np.ones_like(content_fit), content_fit, np.sqrt(content_fit), user_likes])


def log_totals(scores: Floats, rows: Ints, users: int) -> Floats:
    """Per user, the score of their candidates taken together, or 0 without any."""
    totals = np.full(users, -np.inf)
    np.logaddexp.at(totals, rows, scores.astype(float))
    return np.where(totals == -np.inf, 0, totals)


def standardised(values: Floats, mean: Floats, spread: Floats) -> Floats:
    return np.clip((values - mean) / spread, -CLIP, CLIP)


@compiled(error_model="numpy")
def _fill(row: Floats, values: Floats, mean: float, spread: float) -> None:
    """`standardised`, in one pass."""
    for place in range(len(row)):
        value = (values[place] - mean) / spread
        row[place] = np.float32(CLIP) if value > CLIP else np.float32(-CLIP) if value < -CLIP else value


@compiled()
def _forward(inputs: Floats, starts: Ints, first: Floats, second: Floats, second_bias: Floats, last: Floats) -> Floats:
    """`ranker_training.forward` compiled, for features × candidates. A NaN reaches the score by the shortcut."""
    networks, width, units = second.shape
    totals, zero = np.empty(inputs.shape[1], np.float32), np.float32(0)
    for user in range(len(starts) - 1):
        start, count = starts[user], starts[user + 1] - starts[user]
        if not count:
            continue
        block = np.zeros((len(inputs), -(-count // LANES) * LANES), np.float32)
        for feature in range(len(inputs)):
            given, row = inputs[feature, start : start + count], block[feature]
            for place in range(count):
                row[place] = given[place]
        hidden, deeper = np.dot(first, block), np.empty((width, block.shape[1]), np.float32)
        total = hidden[-1]
        for network in range(networks):
            own = hidden[network * units : (network + 1) * units]
            flat = own.reshape(-1)
            for place in range(len(flat)):
                flat[place] = zero if flat[place] < zero else flat[place]
            np.dot(second[network], own, deeper)
            for unit in range(width):
                row, bias, weight = deeper[unit], second_bias[network, unit], last[network, unit]
                for place in range(len(total)):
                    value = row[place] + bias
                    total[place] += weight * (zero if value < zero else value)
        totals[start : start + count] = total[:count]
    return totals
