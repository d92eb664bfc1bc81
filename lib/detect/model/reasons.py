"""Why a row was flagged, in the features' own units."""

import numpy as np

from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.matrix import Features
from nightmill.lib.detect.features.transactions import usual_values

MOST_NAMED = 3


def write_reasons(rows: Features, expected: Floats, z_scores: Floats) -> list[str]:
    """Per row, the features that deviate most: `cpu 97.2 (expected 41.3); errors 12 (expected 0)`."""
    observed, expected = rows.values.copy(), expected.copy()
    if rows.observed is not None:
        leading = rows.observed.shape[1]
        observed[:, :leading] = rows.observed
        expected[:, :leading] = usual_values(rows.observed, rows.values[:, :leading])
    return [
        "; ".join(
            f"{rows.names[feature]} {_pair(observed[row, feature], expected[row, feature])}"
            for feature in features
            if z_scores[row, feature] > 0
        )
        or "no single feature stands out"
        for row, features in enumerate(np.argsort(-z_scores, axis=1, kind="stable")[:, :MOST_NAMED])
    ]


def _pair(observed: float, expected: float) -> str:
    """With three digits, or as many as it takes to tell the two apart."""
    digits = next((count for count in range(3, 16) if _number(observed, count) != _number(expected, count)), 3)
    return f"{_number(observed, digits)} (expected {_number(expected, digits)})"


def _number(value: float, digits: int) -> str:
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"
