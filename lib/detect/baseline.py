"""What is normal for one entity: a density, and the scale on which its log densities become scores."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nightmill.lib.detect.density import Density, fit_density, sample
from nightmill.lib.detect.scaling import Floats
from nightmill.lib.detect.settings import DetectorSettings
from nightmill.lib.detect.transactions import RESOLUTION

FEWEST_ROWS = 20
MOST_JUDGED_ROWS = 10_000
BLOCKS = 10
CORE = 0.85
"""The share of a trailing window that is taken to be free of faults."""
FENCE = 4.0
STRETCHES = 20


@dataclass(frozen=True)
class Baseline:
    density: Density
    typical: float
    """The median log density of normal rows."""
    spread: float
    """How far the lowest 1% of them lie below it."""

    def score(self, log_density: Floats) -> Floats:
        """0 for a typical row, 0.88 at the lowest 1%, then logarithmic. It has no unit, so entities compare."""
        return np.arcsinh((self.typical - log_density) / self.spread)

    def log_density_at(self, score: float) -> float:
        return float(self.typical - self.spread * np.sinh(score))


@dataclass(frozen=True)
class Fitted:
    baseline: Baseline
    scores: Floats
    """Of a sample of the reference rows, each from a density that was fitted without it."""
    normal: NDArray[np.bool_]
    """Which of these were not set aside as faults."""


def fit_baseline(rows: Floats, settings: DetectorSettings, timed: bool, seed: int) -> Fitted:
    """Each row holds a finite value, and `timed` rows are in time order. Without `fit_on`, some may be faults."""

    def fit(chosen: Floats) -> Density:
        if not settings.scores_transactions:
            return fit_density(chosen, settings.model, settings.transform == "auto", seed)
        # These are logs already. Most prices equal their past exactly, so unblurred a discount would outrank any fraud.
        blur = np.pad(RESOLUTION, (0, chosen.shape[1] - len(RESOLUTION)))
        return fit_density(np.random.default_rng(seed).normal(chosen, blur), settings.model, False, seed)

    normal = np.ones(len(rows), bool)
    if not settings.fit_on and len(rows) >= FEWEST_ROWS:
        normal = _find_normal(rows, timed and not settings.scores_transactions, seed)
    density = fit(rows[normal])
    judged = sample(len(rows), MOST_JUDGED_ROWS, seed)
    rows, normal = rows[judged], normal[judged]
    if len(rows) < FEWEST_ROWS:
        unseen = density.log_density(rows)
    else:
        # A density flatters its own rows and their neighbours in time, so alternate stretches judge each other.
        odd = np.arange(len(rows)) * BLOCKS // len(rows) % 2 == 1
        unseen = np.empty(len(rows))
        for half in (odd, ~odd):
            other = fit(rows[normal & ~half])
            unseen[half] = (other if (other.known == density.known).all() else density).log_density(rows[half])
    lowest, typical = np.quantile(unseen[normal], [0.01, 0.5])
    baseline = Baseline(density, float(typical), max(float(typical - lowest), 1.0))
    return Fitted(baseline, baseline.score(unseen), normal)


def _find_normal(rows: Floats, has_routines: bool, seed: int) -> NDArray[np.bool_]:
    """Leave out rows far from a single Gaussian of the core, as a mixture would learn a fault as one more mode.

    The core is found by concentration steps (Rousseeuw and Van Driessen 1999).
    """
    core, routine = np.ones(len(rows), bool), np.zeros(len(rows), bool)
    for _ in range(3):
        chosen = rows[core][sample(int(core.sum()), MOST_JUDGED_ROWS, seed)]
        log_density = fit_density(chosen, "full", reshape=False, seed=seed).log_density(rows)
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
