"""One half of a sweep of implicit-feedback ALS: each row's vector, given the vectors of the other side.

In a basis where the other side's Gram matrix is the identity, a step of conjugate gradients costs only the row's own
entries, and few steps are needed.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from nightmill.lib.core.jit import compiled
from nightmill.lib.recommend.kernels.top_k import Array, Csr, dot

TOLERANCE = 1e-7
"""Of the squared residual, against the squared right-hand side."""


class Whitened(NamedTuple):
    vectors: Array
    back: Array
    """Takes a vector of that basis back to the usual one."""
    forth: Array


def whiten(vectors: Array, regularisation: float) -> Whitened:
    gram = (vectors.T @ vectors).astype(float)
    root = linalg.cholesky(gram + max(regularisation, 1e-6 * gram.trace()) * np.eye(len(gram)))
    back = np.ascontiguousarray(linalg.solve_triangular(root, np.eye(len(root))), np.float32)
    return Whitened(vectors @ back, back, np.ascontiguousarray(root, np.float32))


@compiled(fastmath={"contract"})
def solve_rows(confidence: Csr, others: Array, back: Array, rows: Array, first: int, steps: int) -> None:
    """`rows` are those of `confidence` from `first` on. They come as first guesses, whitened like `others`, and leave
    in the usual basis. A row's result does not depend on the other rows."""
    starts, columns, values = confidence
    width = others.shape[1]
    vector, residual, direction, product = (
        np.empty(width, np.float32),
        np.empty(width, np.float32),
        np.empty(width, np.float32),
        np.empty(width, np.float32),
    )
    for row in range(len(rows)):
        start, end, one = starts[first + row], starts[first + row + 1], np.float32(1)
        for place in range(width):
            vector[place] = rows[row, place] if end > start else 0
            residual[place] = -vector[place]
        for entry in range(start, end):
            other = others[columns[entry]]
            _add(residual, values[entry] - (values[entry] - one) * dot(other, vector), other)
        size = dot(residual, residual)
        enough = TOLERANCE * size
        for place in range(width):
            direction[place] = residual[place]
        for _ in range(steps):
            if size <= enough or size < 1e-30:
                break
            for place in range(width):
                product[place] = direction[place]
            for entry in range(start, end):
                other = others[columns[entry]]
                _add(product, (values[entry] - one) * dot(other, direction), other)
            length = size / dot(direction, product)
            _add(vector, length, direction)
            _add(residual, -length, product)
            before, size = size, dot(residual, residual)
            for place in range(width):
                direction[place] = residual[place] + size / before * direction[place]
        for place in range(width):
            rows[row, place] = dot(back[place], vector)


@compiled(fastmath={"contract"}, inline="always")
def _add(total: Array, factor: float, vector: Array) -> None:
    for place in range(len(total)):
        total[place] += factor * vector[place]


def solved(confidence: Csr, others: Array, back: Array) -> Array:
    """Every row's vector, to convergence."""
    rows = np.zeros((len(confidence[0]) - 1, others.shape[1]), np.float32)
    solve_rows(confidence, others, back, rows, 0, others.shape[1])
    return rows
