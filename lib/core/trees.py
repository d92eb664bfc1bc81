"""Boosted trees as plain arrays, so that a saved model needs no scikit-learn."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nightmill.lib.core.jit import compiled

Floats = NDArray[np.float64]
LEAF = -1


@dataclass(frozen=True)
class Trees:
    """Apart from `roots`, each array has an entry per node."""

    roots: NDArray[np.int64]
    inputs: NDArray[np.int64]
    """The column that a node tests, or `LEAF`."""
    values: Floats
    """A node's threshold, or a leaf's share of the prediction."""
    children: NDArray[np.int64]
    """(nodes, 3): where a row goes that is at most the threshold, above it, or missing."""

    @classmethod
    def of(cls, model: Any, columns: NDArray[np.int64], shift: float = 0) -> Self:
        """From scikit-learn's histogram boosting, fitted to these `columns` of the rows."""
        # scikit-learn has no public view of these trees. A test compares the predictions.
        trees, prior = [tree.nodes for [tree] in model._predictors], model._baseline_prediction.item() + shift
        sizes, nodes = [len(tree) for tree in trees], np.concatenate(trees)
        roots, leaves = np.cumsum([0, *sizes[:-1]], dtype=np.int64), nodes["is_leaf"].astype(bool)
        missing = np.where(nodes["missing_go_to_left"], nodes["left"], nodes["right"])
        children = np.column_stack([nodes["left"], nodes["right"], missing]) + np.repeat(roots, sizes)[:, None]
        values = np.where(leaves, nodes["value"] + prior / len(trees), nodes["num_threshold"])
        return cls(roots, np.where(leaves, LEAF, columns[nodes["feature_idx"]]).astype(np.int64), values, children)

    def predict(self, rows: Floats) -> Floats:
        """A classifier's log odds, or the logarithm of a Poisson regressor's mean."""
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
