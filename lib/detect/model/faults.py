"""Telling the faults in a trailing window from its normal rows, so that they do not become normal."""

import numpy as np
from numpy.typing import NDArray

from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.model.density import fit_density, sample

CORE = 0.85
"""The share of a trailing window that is taken to be free of faults."""
FENCE = 4.0
STRETCHES = 20
MOST_ROWS = 10_000


def find_normal(rows: Floats, has_routines: bool, seed: int) -> NDArray[np.bool_]:
    """Leave out rows far from a single Gaussian of the core, as a mixture would learn a fault as one more mode.

    The core is found by concentration steps (Rousseeuw and Van Driessen 1999).
    """
    core, routine = np.ones(len(rows), bool), np.zeros(len(rows), bool)
    for _ in range(3):
        chosen = rows[core][sample(int(core.sum()), MOST_ROWS, seed)]
        log_density = fit_density(chosen, "full", reshape=False, fine=False, seed=seed).log_density(rows)
        distance = np.sqrt(log_density.max() - log_density)
        middle, edge = np.quantile(distance, [0.5, CORE], method="higher")
        core = distance <= edge
        if has_routines:
            routine = _routine(rows, core)
            core |= routine
    return np.asarray(routine | (distance <= edge + FENCE * (edge - middle)))


def _routine(rows: Floats, core: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Rows beyond the core's range, but only as far as nine in ten stretches of time go: an hourly job is no fault."""
    stretches = np.array_split(rows, STRETCHES)
    low = np.sort([np.fmin.reduce(stretch) for stretch in stretches], axis=0)[-1 - STRETCHES // 10]
    high = np.sort([np.fmax.reduce(stretch) for stretch in stretches], axis=0)[STRETCHES // 10]
    bottom, top = np.fmin.reduce(rows[core]), np.fmax.reduce(rows[core])
    beyond_core = ((rows < bottom) | (rows > top)).any(axis=1)
    beyond_both = ((rows < np.fmin(low, bottom)) | (rows > np.fmax(high, top))).any(axis=1)
    return np.asarray(beyond_core & ~beyond_both)
