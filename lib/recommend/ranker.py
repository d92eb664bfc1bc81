"""The learned ranker: the mean of a few small networks, each with a linear shortcut, over a candidate's features."""

from dataclasses import dataclass, fields

import numpy as np

from nightmill.lib.recommend.arrays import Floats, Named, Texts
from nightmill.lib.recommend.features import Columns

CLIP = 6
"""In standard deviations. A bot's features go no further than this."""
BLOCK = 2_048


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

    def score(self, columns: Columns) -> Floats:
        """The log odds of a like, up to a constant per user. A feature that is gone counts as its mean."""
        count = len(next(iter(columns.values())))
        inputs, scores = np.zeros((len(self.names), count), np.float32), np.empty(count, np.float32)
        for place, name in enumerate(self.names):
            if name in columns:
                inputs[place] = standardised(columns[name], self.mean[place], self.spread[place])
        for start in range(0, count, BLOCK):
            block = inputs[:, start : start + BLOCK].T
            hidden = np.maximum(np.maximum(block @ self.first + self.first_bias, 0) @ self.second + self.second_bias, 0)
            scores[start : start + BLOCK] = (hidden @ self.last + block @ self.shortcut).mean(axis=0)[:, 0]
        return scores

    def to_arrays(self) -> Named:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def standardised(values: Floats, mean: Floats, spread: Floats) -> Floats:
    return np.clip((values - mean) / spread, -CLIP, CLIP)
