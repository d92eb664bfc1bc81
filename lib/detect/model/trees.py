"""Boosted trees as plain arrays, so that a saved model needs no scikit-learn."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nightmill.lib.core.jit import compiled
from nightmill.lib.detect.features import Floats

LEAF = -1


@dataclass(frozen=True)
class Trees:
    """Apart from `roots`, each array has an entry per node."""

    roots: NDArray[np.int64]
    inputs: NDArray[np.int64]
    """The column that a node tests, or `LEAF`."""
    values: Floats
    """A node's threshold, or a leaf's share of the log odds."""
    children: NDArray[np.int64]
    """(nodes, 3): where a row goes that is at most the threshold, above it, or missing."""

    def log_odds(self, rows: Floats) -> Floats:
        return _sum_of_leaves(np.array(rows, float, order="C"), self.roots, self.inputs, self.values, self.children)


@compiled()
def _sum_of_leaves(
    rows: Floats, roots: NDArray[np.int64], inputs: NDArray[np.int64], values: Floats, children: NDArray[np.int64]
) -> Floats:
    sums = np.zeros(len(rows))
    for row in range(len(rows)):
        for node in roots:
            while inputs[node] != LEAF:
                value = rows[row, inputs[node]]
                node = children[node, 2 if np.isnan(value) else int(value > values[node])]
            sums[row] += values[node]
    return sums
