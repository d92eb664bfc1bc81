import numpy as np
import pandas as pd
import pytest

from nightmill.lib.detect.features.matrix import build_features
from nightmill.lib.detect.model.reasons import COMBINATION, first_named, write_reasons
from nightmill.lib.detect.settings import DetectorSettings

NAMES = ["cpu", "cpu 2"]


@pytest.mark.parametrize(
    ("observed", "expected", "z_scores", "reason", "first"),
    [
        ([56.7, 90], [57, 40], [0.2, 9], "cpu 2 90 (expected 40)", "cpu 2"),
        ([2, 90], [57, 40], [20, 9], "cpu 2 (expected 57); cpu 2 90 (expected 40)", "cpu"),
        ([56.7, 40], [57, 40], [8, 0], "cpu 56.70 (expected 57.00)", "cpu"),
        ([np.inf, 40], [57, 40], [8, 0], "cpu inf (expected 57)", "cpu"),
        ([56.7, 40], [57, 40], [0.2, 0], f"cpu fits the other values least: {COMBINATION}", "cpu"),
        ([57, 40], [57, 40], [0, 0], COMBINATION, None),
        ([70, np.nan], [57, 40], [2.5, 0], "cpu 70 (expected 57)", "cpu"),
    ],
)
def test_a_reason_gives_figures_only_for_what_is_off(observed, expected, z_scores, reason, first):
    rows = build_features(pd.DataFrame([observed], columns=NAMES), NAMES, DetectorSettings(table="live"), "UTC")
    assert write_reasons(rows, np.array([expected], float), np.array([z_scores], float)) == [reason]
    assert first_named(reason, NAMES) == first
