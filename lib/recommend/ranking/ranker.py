"""The learned ranker: a few small networks, each with a linear shortcut, whose mean orders a user's best candidates."""

from dataclasses import dataclass, field, fields

import numpy as np

from nightmill.lib.core.jit import compiled
from nightmill.lib.recommend.arrays import Arrays, Columns, Flags, Floats, Ints, Texts

CLIP = 6
"""In standard deviations. A bot's features go no further than this."""
LANES = 16
"""A user's candidates are padded to a multiple of this, which fills the processor's vectors."""
BLOCK_USERS = 200
FINALISTS = 32
"""The first network scores all of a user's candidates, and the others only so many of its best."""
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
        # A last input of ones carries the bias, so that a network's first layer and shortcut are one product.
        layers = np.concatenate([self.first, self.first_bias], axis=1).transpose(0, 2, 1)
        first = np.concatenate([layers, np.pad(self.shortcut, ((0, 0), (0, 1), (0, 0))).transpose(0, 2, 1)], axis=1)
        parts = first, self.second.transpose(0, 2, 1), self.second_bias[:, 0], self.last[:, :, 0]
        weights, scores = tuple(np.array(part, order="C") for part in parts), np.empty(starts[-1], np.float32)
        learned = len(self.untouched) and "content_fit" in columns
        own = columns[UNTOUCHED] > 0 if learned else np.zeros(starts[-1], bool)
        for user in range(0, len(starts) - 1, BLOCK_USERS):
            some = starts[user : user + BLOCK_USERS + 1]
            pairs = slice(some[0], some[-1])
            scores[pairs] = _scores(self._inputs(columns, pairs), some - some[0], weights, own[pairs])
        if own.any():
            odds = untouched_inputs(columns["content_fit"][own], columns["user_likes"][own]) * self.untouched
            rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
            scores[own] = odds.sum(axis=1) + log_totals(scores[~own], rows[~own], len(starts) - 1)[rows[own]]
        return scores

    def _inputs(self, columns: Columns, pairs: slice) -> Floats:
        inputs = np.empty((len(self.names) + 1, pairs.stop - pairs.start), np.float32)
        inputs[-1] = 1
        for place, name in enumerate(self.names):
            if name in columns:
                _fill(inputs[place], columns[name][pairs], self.mean[place], self.spread[place])
            else:
                inputs[place] = 0
        return inputs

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
def _scores(inputs: Floats, starts: Ints, weights: tuple[Floats, ...], left_out: Flags) -> Floats:
    """For features × candidates. Those that are no finalists move by as much as the finalists do on average.

    The scores of those that are `left_out` are not used, so they take no finalist's place.
    """
    scores, networks = np.empty(inputs.shape[1], np.float32), len(weights[0])
    for user in range(len(starts) - 1):
        start, count = starts[user], starts[user + 1] - starts[user]
        if not count:
            continue
        block = np.zeros((len(inputs), -(-count // LANES) * LANES), np.float32)
        for feature in range(len(inputs)):
            given, row = inputs[feature, start : start + count], block[feature]
            for place in range(count):
                row[place] = given[place]
        own = _forward(block, weights, 0)[:count]
        own[left_out[start : start + count]] = -np.inf
        bar = np.partition(own, count - FINALISTS)[count - FINALISTS] if count > FINALISTS else -np.inf
        finalists = np.flatnonzero((own >= bar) & (own > -np.inf))
        few = np.zeros((len(inputs), max(-(-len(finalists) // LANES), 1) * LANES), np.float32)
        for feature in range(len(inputs)):
            given, row = block[feature], few[feature]
            for place in range(len(finalists)):
                row[place] = given[np.uint32(finalists[place])]
        totals = own[finalists]
        for network in range(1, networks):
            totals += _forward(few, weights, network)[: len(finalists)]
        means = totals / np.float32(networks)
        own += (means - own[finalists]).sum() / max(len(finalists), 1)
        own[finalists] = means
        scores[start : start + count] = own
    return scores


@compiled()
def _forward(block: Floats, weights: tuple[Floats, ...], network: int) -> Floats:
    """One network of `ranker_training.forward`. A NaN reaches the score by the shortcut."""
    first, second, second_bias, last = weights
    hidden, zero = np.dot(first[network], block), np.float32(0)
    total, flat = hidden[-1], hidden[:-1].reshape(-1)
    for place in range(len(flat)):
        flat[place] = zero if flat[place] < zero else flat[place]
    deeper = np.dot(second[network], hidden[:-1])
    for unit in range(len(deeper)):
        row, bias, weight = deeper[unit], second_bias[network, unit], last[network, unit]
        for place in range(len(total)):
            value = row[place] + bias
            total[place] += weight * (zero if value < zero else value)
    return total  # type: ignore[no-any-return]
