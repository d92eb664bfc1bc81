"""What is normal for one entity: its rhythm, a density, and the scale on which its log densities become scores."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from nightmill.lib.detect import series
from nightmill.lib.detect.budget import WEEK, Peaks, level_for
from nightmill.lib.detect.density import Density, fit_density, sample
from nightmill.lib.detect.faults import find_normal
from nightmill.lib.detect.features import Features
from nightmill.lib.detect.rhythm import TERMS, fit_rhythm, terms
from nightmill.lib.detect.scaling import Floats
from nightmill.lib.detect.settings import DetectorSettings
from nightmill.lib.detect.transactions import RESOLUTION

FEWEST_ROWS = 20
MOST_JUDGED_ROWS = 50_000
BLOCKS = 10
RARE, SLACK = 1e-7, 1.5
"""However large the budget, a row alerts only if Gaussian noise gets two thirds as far less often than this."""


@dataclass(frozen=True)
class Baseline:
    density: Density
    """Of the features less their rhythm."""
    typical: float
    """The median log density of normal rows."""
    spread: float
    """How far the lowest 1% of them lie below it."""
    rhythm: Floats
    step: float = np.inf
    """The usual seconds between rows. Infinite where each row stands by itself."""
    persistent: bool = False
    """Whether scores are smoothed over time."""
    limit: float = -np.inf
    """The score that keeps the normal rows within the alert budget."""

    @property
    def floor(self) -> float:
        """The lowest score that may alert, which keeps a quiet machine quiet."""
        features = int(self.density.known.sum())
        return float(np.arcsinh(SLACK * (chdtri(features, RARE) - chdtri(features, 0.5)) / 2 / self.spread))

    def score(self, log_density: Floats) -> Floats:
        """0 for a typical row, 0.88 at the lowest 1%, then logarithmic. It has no unit, so entities compare."""
        return np.arcsinh((self.typical - log_density) / self.spread)

    def log_density_at(self, score: Floats) -> Floats:
        return self.typical - self.spread * np.sinh(score)

    def swing(self, rows: Features) -> Floats:
        """What the rhythm adds to each value. A row without a time gets nothing."""
        return np.nan_to_num(terms(rows.clock) @ self.rhythm) if self.rhythm.any() else np.zeros_like(rows.values)


@dataclass(frozen=True)
class Fitted:
    baseline: Baseline
    scores: Floats
    """Of the latest reference rows, each from a density that was fitted without it."""
    normal: NDArray[np.bool_]
    """Which of these were not set aside as faults."""


def fit_baseline(reference: Features, settings: DetectorSettings, is_series: bool, seed: int) -> Fitted:
    """Each row holds a finite value, and those of a series are in time order. Without `fit_on`, some may be faults."""
    rows, rhythm, persistent = reference.values, np.zeros((TERMS, len(reference.names))), False
    if is_series:
        persistent, rhythm = series.is_persistent(rows), fit_rhythm(rows, reference.clock)
        rows = rows - terms(reference.clock) @ rhythm if rhythm.any() else rows
    normal = np.ones(len(rows), bool)
    if not settings.fit_on and len(rows) >= FEWEST_ROWS:
        normal = find_normal(rows, reference.timed and not settings.scores_transactions, seed)
    learned = rows
    if settings.scores_transactions:
        # These are logs already. Most prices equal their past exactly, so unblurred a discount would outrank any fraud.
        learned = np.random.default_rng(seed).normal(rows, np.pad(RESOLUTION, (0, rows.shape[1] - len(RESOLUTION))))
    # In a machine's metrics the size of a spike is the signal, and its modes are few.
    is_table = not (persistent or settings.scores_transactions)
    density = fit_density(learned[normal], settings.model, is_table and settings.transform == "auto", is_table, seed)

    judged = np.arange(len(rows))[-MOST_JUDGED_ROWS:] if is_series else sample(len(rows), MOST_JUDGED_ROWS, seed)
    normal, seconds = normal[judged], reference.seconds[judged]
    unseen = _unseen(density, rows[judged], learned[judged], normal, seed)
    lowest, typical = np.quantile(unseen[normal], [0.01, 0.5])
    spread = max(float(typical - lowest), 1.0)
    scores, step, limit = np.arcsinh((typical - unseen) / spread), np.inf, -np.inf
    if is_series:
        step, allowed = series.usual_step(seconds), settings.alerts_per_week * max(np.ptp(seconds) / WEEK, 1)
        limit = level_for(Peaks.of(seconds[normal], scores[normal]).scores, allowed)
    return Fitted(Baseline(density, float(typical), spread, rhythm, step, persistent, limit), scores, normal)


def _unseen(density: Density, rows: Floats, learned: Floats, normal: NDArray[np.bool_], seed: int) -> Floats:
    """A density flatters its own rows and their neighbours in time, so alternate stretches judge each other."""
    if len(rows) < FEWEST_ROWS:
        return density.log_density(rows)
    odd, unseen = np.arange(len(rows)) * BLOCKS // len(rows) % 2 == 1, np.empty(len(rows))
    for half in (odd, ~odd):
        unseen[half] = density.refitted(learned[normal & ~half], seed).log_density(rows[half])
    return unseen
