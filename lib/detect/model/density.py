"""The density of normal rows in the features' own units, which rows are normal, and what it expected of the others."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.model.gaussians import KERNELS, Mixture, complete, fit_mixtures
from nightmill.lib.detect.model.scaling import Scaling, blur_of, fit_scaling
from nightmill.lib.detect.settings import ModelName

SIZES = {"diagonal": (), "full": (1,), "mixture": (8,), "auto": (1, 4, 16)}
"""By model, the number of components of each mixture. No mixture at all stands for the diagonal model."""
FINE_SIZES, KERNEL_SIZES = (1, 4, 16, 64), (4, 64, KERNELS)
MOST_MIXTURE_ROWS = 30_000
BATCH = 16_384
SUSPECT = 4.0
"""A feature this many standard deviations off is not trusted to say what the others should be."""
OFF = 3.0
"""Within this many standard deviations of its expected value, a feature counts as normal."""
CORE = 0.85
"""The share of a trailing window that is taken to be free of faults."""
FENCE = 4.0
STRETCHES = 20
MOST_CORE_ROWS = 10_000


@dataclass(frozen=True)
class Density:
    known: NDArray[np.bool_]
    """The features that the normal rows had values for. Others are ignored."""
    scaling: Scaling
    sizes: tuple[int, ...]
    mixtures: tuple[Mixture, ...] = ()
    blur: Floats | float = 0.0
    """In standard scores, the least deviation of each feature in a component at the centre. Only fitting needs it."""

    @property
    def centre(self) -> Floats:
        """Each feature's median among the normal rows."""
        return self._for_all(self.scaling.centre, 0)

    @property
    def width(self) -> Floats:
        return self._for_all(self.scaling.width, np.inf)

    def refitted(self, rows: Floats, seed: int) -> "Density":
        """With the same scaling."""
        rows = rows[sample(len(rows), MOST_MIXTURE_ROWS, seed)] if max(self.sizes, default=1) > 1 else rows
        scores, _ = self.scaling.apply(rows[:, self.known])
        mixtures = fit_mixtures(scores, self.sizes, lambda means: self.blur * self.scaling.slope(means), seed)
        return replace(self, mixtures=mixtures)

    def log_density(self, rows: Floats) -> Floats:
        result = np.empty(len(rows))
        for start in range(0, len(rows), BATCH):
            # In columns, since NumPy is slow over a short last axis.
            scores, log_jacobian = self.scaling.apply(np.asfortranarray(rows[start : start + BATCH, self.known]))
            mean = np.mean([mixture.log_density(scores) for mixture in self.mixtures], axis=0)
            result[start : start + BATCH] = mean + log_jacobian
        return result

    def explain(self, rows: Floats) -> tuple[Floats, Floats]:
        """Per row and feature, the expected value, and a suspect feature's standard deviations from it (else 0).

        The expectation is that of the nearest mode, given the row's unsuspicious features.
        """
        scores, _ = self.scaling.apply(rows[:, self.known])
        mixture = self.mixtures[-1]
        suspects = np.zeros(scores.shape, bool)
        for mine, mean, precision, deviations in _by_nearest_mode(mixture, scores):
            offsets = scores[mine] - mean
            far = np.abs(offsets) > SUSPECT * deviations
            # Where every value is ordinary on its own, suspect the one that fits the others least.
            misfit = np.abs(complete(offsets, precision) @ precision) / np.sqrt(np.diag(precision))
            subtle = np.flatnonzero(~far.any(axis=1))
            far[subtle, misfit[subtle].argmax(axis=1)] = True
            suspects[mine] = far
        trusted = np.where(suspects, np.nan, scores)
        usual, distance = np.empty_like(scores), np.empty_like(scores)
        for mine, mean, precision, deviations in _by_nearest_mode(mixture, trusted):
            usual[mine] = mean + complete(trusted[mine] - mean, precision)
            distance[mine] = np.where(suspects[mine], np.nan_to_num(np.abs(scores[mine] - usual[mine]) / deviations), 0)
        expected, z_scores = np.full(rows.shape, np.nan), np.zeros(rows.shape)
        expected[:, self.known], z_scores[:, self.known] = self.scaling.invert(usual), distance
        return expected, z_scores

    def band(self, rows: Floats, feature: int) -> Floats:
        """(rows, 3): a known feature's expected, lowest and highest normal value, given the unsuspicious others.

        Each mode counts by its probability. The nearest alone would be too narrow, and jump from row to row.
        """
        scores, _ = self.scaling.apply(rows[:, self.known])
        mixture, column = self.mixtures[-1], int(self.known[:feature].sum())
        for mine, mean, _, deviations in _by_nearest_mode(mixture, scores):
            scores[mine] = np.where(np.abs(scores[mine] - mean) > SUSPECT * deviations, np.nan, scores[mine])
        scores[:, column] = np.nan
        weights = softmax(mixture.component_log_densities(scores), axis=1)
        means, variances = mixture.conditionals(scores, column)
        expected = (weights * means).sum(axis=1)
        deviation = np.sqrt((weights * (variances + np.square(means - expected[:, None]))).sum(axis=1))
        edges = expected[:, None] + deviation[:, None] * [0, -OFF, OFF]
        return self.scaling.invert(edges[..., None])[..., column]

    def _for_all(self, values: Floats, otherwise: float) -> Floats:
        spread = np.full(len(self.known), otherwise, float)
        spread[self.known] = values
        return spread


def _by_nearest_mode(mixture: Mixture, scores: Floats) -> Iterator[tuple[NDArray[np.bool_], Floats, Floats, Floats]]:
    """Per component, the rows that are nearest to it, and its mean, precision and standard deviations."""
    nearest = mixture.component_log_densities(scores).argmax(axis=1)
    for component in np.unique(nearest):
        precision = mixture.precisions[component]
        yield nearest == component, mixture.means[component], precision, np.sqrt(np.diag(np.linalg.inv(precision)))


def fit_density(
    rows: Floats, model: ModelName, reshape: bool, fine: bool, seed: int, blurred: bool = False, kernels: bool = False
) -> Density:
    """`rows` is (m, features), and holds at least one finite value. `fine` gives `auto` more modes.

    `blurred` keeps a count, an on/off value or a constant from making its smallest step outweigh all other features.
    `kernels` gives `auto` a kernel density. It ranks better, but would lift noise over a series' lowest threshold.
    """
    known = np.asarray(np.isfinite(rows).any(axis=0))
    sizes = (KERNEL_SIZES if kernels else FINE_SIZES) if fine and model == "auto" else SIZES[model]
    scaling, blur = fit_scaling(rows[:, known], reshape, blurred)
    return Density(known, scaling, sizes, blur=blur).refitted(rows, seed)


def sample(count: int, most: int, seed: int) -> NDArray[np.intp]:
    """At most `most` positions out of `count`, in order."""
    if count > 100 * most:  # A permutation would take time and memory for every position.
        return np.sort(np.random.default_rng(seed).choice(count, most, replace=False))
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(seed).permutation(count)[:most])


def find_normal(rows: Floats, has_routines: bool, seed: int, blurred: bool = False) -> NDArray[np.bool_]:
    """Leave out rows far from a single Gaussian of the core, as a mixture would learn a fault as one more mode.

    The core is found by concentration steps (Rousseeuw and Van Driessen 1999).
    """
    core, routine = np.ones(len(rows), bool), np.zeros(len(rows), bool)
    blur = _recurring_blur(rows) if blurred else 0
    for _ in range(3):
        chosen = np.random.default_rng(seed).normal(rows[core][sample(int(core.sum()), MOST_CORE_ROWS, seed)], blur)
        log_density = fit_density(chosen, "full", reshape=False, fine=False, seed=seed).log_density(rows)
        distance = np.sqrt(log_density.max() - log_density)
        middle, edge = np.quantile(distance, [0.5, CORE], method="higher")
        core = distance <= edge
        if has_routines:
            routine = _routine(rows, core)
            core |= routine
    return np.asarray(routine | (distance <= edge + FENCE * (edge - middle)))


def _recurring_blur(rows: Floats) -> Floats:
    """The blur that a quarter of the stretches reach. The core of a sparse count is all zeros, yet a 1 is no fault."""
    each = np.sort([blur_of(stretch) for stretch in np.array_split(rows, STRETCHES)], axis=0)
    return np.asarray(np.minimum(each[-STRETCHES // 4], blur_of(rows)))


def _routine(rows: Floats, core: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Rows beyond the core's range, but only as far as nine in ten stretches of time go: an hourly job is no fault."""
    stretches = np.array_split(rows, STRETCHES)
    low = np.sort([np.fmin.reduce(stretch) for stretch in stretches], axis=0)[-1 - STRETCHES // 10]
    high = np.sort([np.fmax.reduce(stretch) for stretch in stretches], axis=0)[STRETCHES // 10]
    bottom, top = np.fmin.reduce(rows[core]), np.fmax.reduce(rows[core])
    beyond_core = ((rows < bottom) | (rows > top)).any(axis=1)
    beyond_both = ((rows < np.fmin(low, bottom)) | (rows > np.fmax(high, top))).any(axis=1)
    return np.asarray(beyond_core & ~beyond_both)
