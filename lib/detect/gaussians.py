"""Gaussian mixtures over standard scores, in log space. A single Gaussian is a mixture of one."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from nightmill.lib.detect.scaling import Floats
from nightmill.lib.detect.settings import ModelName

AUTO_SIZES = (1, 4, 16)
MIXTURE_SIZE = 8
ROWS_PER_COMPONENT = 50
EM_STEPS = 10
MIXTURE_RIDGE = 0.01
"""Added to a component's variances, so that it cannot collapse onto tied values."""


@dataclass(frozen=True)
class Mixture:
    weights: Floats
    means: Floats
    """(components, features)"""
    precisions: Floats
    """(components, features, features)"""

    def component_log_densities(self, rows: Floats) -> Floats:
        """(rows, components), weighted. A missing value counts as one of ordinary size, given the row's others."""
        missing = np.isnan(rows).sum(axis=1)
        distances = np.empty((len(rows), len(self.weights)))
        for component, (mean, precision) in enumerate(zip(self.means, self.precisions, strict=True)):
            offsets = complete(rows - mean, precision) if missing.any() else rows - mean
            distances[:, component] = np.einsum("ij,ij->i", offsets @ precision, offsets) + missing
        log_volume = rows.shape[1] * np.log(2 * np.pi) - np.linalg.slogdet(self.precisions)[1]
        return np.asarray(np.log(self.weights) - (log_volume + distances) / 2)

    def log_density(self, rows: Floats) -> Floats:
        return np.asarray(logsumexp(self.component_log_densities(rows), axis=1))


def complete(offsets: Floats, precision: Floats) -> Floats:
    """Offsets from a Gaussian's mean, with each NaN replaced by its expectation given the rest of its row."""
    missing = np.isnan(offsets)
    filled = np.where(missing, 0, offsets)
    counts = missing.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for rows in np.array_split(alike, 1 + len(alike) * count**2 // 4_000_000):
            gaps = np.nonzero(missing[rows])[1].reshape(len(rows), count)
            pull = np.take_along_axis(filled[rows] @ precision, gaps, axis=1)
            blocks = precision[gaps[:, :, None], gaps[:, None, :]]
            filled[rows[:, None], gaps] = -np.linalg.solve(blocks, pull[..., None])[..., 0]
    return filled


def fit_mixtures(rows: Floats, model: ModelName, seed: int) -> tuple[Mixture, ...]:
    """The mixtures whose log densities are averaged, coarsest first. `rows` holds standard scores or NaN."""
    count, width = rows.shape
    if model == "diagonal":
        return (Mixture(np.ones(1), np.zeros((1, width)), np.eye(width)[None]),)
    # Few rows leave some directions unseen rather than impossible, so the ridge grows with features per row.
    ridge = float(np.clip((width / count) ** 2, 1e-6 if model == "full" else MIXTURE_RIDGE, 1))
    filled = np.nan_to_num(rows)
    for _ in range(5 if np.isnan(rows).any() else 0):
        filled = complete(rows, _single(filled, max(ridge, MIXTURE_RIDGE)).precisions[0])
    wanted = {"full": (1,), "mixture": (MIXTURE_SIZE,), "auto": AUTO_SIZES}[model]
    most = max(1, count // max(ROWS_PER_COMPONENT, 2 * width))
    sizes = sorted({min(size, most) for size in wanted})
    return tuple(_single(filled, ridge) if size == 1 else _several(filled, size, ridge, seed) for size in sizes)


def _single(rows: Floats, ridge: float) -> Mixture:
    mean = rows.mean(axis=0)
    covariance = (rows - mean).T @ (rows - mean) / len(rows) + ridge * np.eye(len(mean))
    return Mixture(np.ones(1), mean[None], np.asarray(np.linalg.inv(covariance)[None], dtype=np.float64))


def _several(rows: Floats, size: int, ridge: float, seed: int) -> Mixture:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # EM is stopped early on purpose
        fitted = GaussianMixture(size, reg_covar=ridge, max_iter=EM_STEPS, tol=0.01, random_state=seed).fit(rows)
    used = fitted.weights_ * len(rows) > 0.5  # tied rows can leave a component empty
    return Mixture(fitted.weights_[used], fitted.means_[used], fitted.precisions_[used])
