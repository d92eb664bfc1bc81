import numpy as np
import pytest
from scipy import sparse

from nightmill.lib.recommend.kernels.least_squares import solved, whiten
from nightmill.lib.recommend.kernels.top_k import csr


@pytest.mark.parametrize("regularisation", [0.1, 30])
def test_each_row_solves_the_normal_equations_of_implicit_feedback(regularisation):
    random = np.random.default_rng(0)
    items = random.normal(size=(200, 16)).astype(np.float32)
    confidence = random.uniform(0.1, 40, (30, 200)) * (random.random((30, 200)) < np.linspace(0, 1, 30)[:, None] ** 2)
    found = solved(csr(sparse.csr_array(confidence)), *whiten(items, regularisation)[:2])
    for row, vector in zip(confidence, found, strict=True):
        normal = (items.T * np.where(row > 0, row, 1)) @ items + regularisation * np.eye(16)
        assert vector == pytest.approx(np.linalg.solve(normal, row @ items), abs=1e-3)
