"""Fitting the baselines of many entities, as pieces of work that can run anywhere."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from nightmill.lib.core.parallel import Map
from nightmill.lib.core.progress import progress
from nightmill.lib.detect.baseline import Fitted
from nightmill.lib.detect.features import NO_ENTITY, Features

PIECE_ROWS, ROWS_PER_FIT = 100_000, 1_000
"""A piece is closed at this many rows, which take about a second. Each fit costs as much again as the second number."""

Groups = Mapping[str, NDArray[np.intp]]
Fit = Callable[[Features], Fitted]


def fit_entities(reference: Features, groups: Groups, fit: Fit, each: Map) -> dict[str, Fitted]:
    """`fit` on each group's rows of `reference`, in the order of `groups`."""
    fits: dict[str, Fitted] = {}
    # A table without entities is a single fit, which gains nothing from being sent away.
    each = map if groups.keys() <= {NO_ENTITY} else each
    with progress("Baselines", len(groups)) as advance:
        for fitted in each(partial(_fit_piece, fit), _pieces(reference, groups)):
            fits |= fitted
            advance(len(fitted))
    return fits


def _pieces(reference: Features, groups: Groups) -> Iterator[dict[str, Features]]:
    piece, size = dict[str, Features](), 0
    for name, mine in groups.items():
        piece[name], size = reference[mine], size + len(mine) + ROWS_PER_FIT
        if size >= PIECE_ROWS:
            yield piece
            piece, size = {}, 0
    if piece:
        yield piece


def _fit_piece(fit: Fit, piece: Mapping[str, Features]) -> dict[str, Fitted]:
    return {name: fit(rows) for name, rows in piece.items()}
