"""Why a row was flagged, in the features' own units."""

import re
from collections.abc import Sequence
from math import floor, isfinite, log10

import numpy as np

from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.matrix import Features
from nightmill.lib.detect.features.transactions import in_own_units
from nightmill.lib.detect.model.density import OFF

MOST_NAMED = 3
DIGITS = 3
COMBINATION = "no value is far off on its own, but their combination is unusual"
FITS_LEAST = "fits the other values least"


def write_reasons(rows: Features, expected: Floats, z_scores: Floats) -> list[str]:
    """Per row, the features that are furthest off: `cpu 97.2 (expected 41.3); errors 12 (expected 0)`."""
    observed, expected = rows.values.copy(), expected.copy()
    # A row's only value has no combination to blame.
    off = z_scores > np.where((~np.isnan(observed)).sum(axis=1, keepdims=True) > 1, OFF, 0)
    names = np.tile(np.array(rows.names, object), (len(observed), 1))
    if rows.observed is not None:
        z_scores = in_own_units(rows.observed, names, observed, expected) * z_scores
        off &= z_scores > 0
    off &= observed != expected
    return [
        "; ".join(
            f"{names[row, feature]} {_pair(observed[row, feature], expected[row, feature])}".rstrip()
            for feature in order[off[row, order]][:MOST_NAMED]
        )
        or (f"{names[row, order[0]]} {FITS_LEAST}: {COMBINATION}" if z_scores[row].any() else COMBINATION)
        for row, order in enumerate(np.argsort(-z_scores, axis=1, kind="stable"))
    ]


def first_named(reason: str, names: Sequence[str]) -> str | None:
    """The feature that a reason begins with."""
    after, reason = rf"( \S+ \(expected| {FITS_LEAST}| since |, )", reason.removeprefix("missing: no ")
    return next((name for name in names if re.match(re.escape(name) + after, reason)), None)


def _pair(observed: float, expected: float) -> str:
    """Two close numbers get the same decimals, enough to show two digits of their difference."""
    if np.isnan(expected):
        return ""
    difference, size = abs(observed - expected), max(abs(observed), abs(expected))
    if isfinite(difference) and floor(log10(size)) - (place := floor(log10(difference)) - 1) >= DIGITS:
        return f"{observed:.{max(-place, 0)}f} (expected {expected:.{max(-place, 0)}f})"
    return f"{_number(observed)} (expected {_number(expected)})"


def _number(value: float) -> str:
    return f"{value:.0f}" if 10 ** (DIGITS - 1) <= abs(value) < 1e15 else f"{value:.{DIGITS}g}"
