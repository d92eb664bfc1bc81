"""Gaussian mixtures over standard scores, in log space. A single Gaussian is a mixture of one."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

from nightmill.lib.detect.features import Floats

ROWS_PER_COMPONENT = 10
LLOYD_STEPS = 3
POOLED_ROWS = 3
"""Each component's covariance gets this many rows' worth of the covariance that all have on average."""
CELLS = 131_072
"""Numbers in one product, so that it stays in the processor's cache."""
ROWS_PER_PATTERN = 8
"""Fewer rows with the same gaps are completed one by one."""
MIXTURE_RIDGE = 0.01
"""Added to a component's variances, so that it cannot collapse onto tied values."""
KERNELS = 256
"""A mixture of this size is a kernel density. Like nearest neighbours, it follows curved shapes and needs few rows."""

Blur = Callable[[Floats], Floats]
"""From the components' means to the standard deviations that are added to them."""


@dataclass(frozen=True)
class Mixture:
    weights: Floats
    means: Floats
    """(components, features)"""
    precisions: Floats
    """(components, features, features). The components of a kernel density share a single, diagonal one."""

    def component_log_densities(self, rows: Floats) -> Floats:
        """(rows, components), weighted. A missing value counts as one of ordinary size, given the row's others."""
        roots, gaps = np.asarray(np.linalg.cholesky(self.precisions), float), np.isnan(rows)
        distances = self._distances(rows, roots)
        if gaps.any():
            gappy = np.flatnonzero(gaps.any(axis=1))
            distances[:, gappy] = self._completed_distances(rows[gappy], roots) + gaps[gappy].sum(axis=1)
        log_volume = rows.shape[1] * np.log(2 * np.pi) - 2 * np.log(np.einsum("kii->ki", roots)).sum(axis=1)
        distances *= -0.5
        distances += (np.log(self.weights) - log_volume / 2)[:, None]
        return distances.T

    def _distances(self, rows: Floats, roots: Floats) -> Floats:
        """(components, rows): the squared length of each offset times its component's root."""
        count, width = self.means.shape
        centres = np.einsum("ki,kij->kj", self.means, roots)
        joined = np.column_stack([roots.transpose(0, 2, 1).reshape(-1, width), -centres.ravel()])
        padded = np.column_stack([rows, np.ones(len(rows))])
        # Rows run along the last axis, since NumPy is slow over a short one.
        distances, step = np.empty((count, len(rows))), max(CELLS // centres.size, 16)
        for start in range(0, len(rows), step):
            whitened = (joined @ padded[start : start + step].T).reshape(count, width, -1)
            distances[:, start : start + step] = np.einsum("kjn,kjn->kn", whitened, whitened)
        return distances

    def _completed_distances(self, rows: Floats, roots: Floats) -> Floats:
        """Completing is linear, so for many rows with the same gaps, as guests' lines have, it goes into the roots."""
        gaps, distances = np.isnan(rows), np.empty((len(roots), len(rows)))
        packed = np.packbits(np.ascontiguousarray(gaps), axis=1)
        _, patterns, sizes = np.unique(
            packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True, return_counts=True
        )
        for pattern in np.flatnonzero(sizes >= ROWS_PER_PATTERN):
            mine = np.flatnonzero(patterns == pattern)
            missing = gaps[mine[0]]
            slopes = np.linalg.solve(self.precisions[:, missing][:, :, missing], self.precisions[:, missing])
            completing = (roots - slopes.transpose(0, 2, 1) @ roots[:, missing]) * ~missing[:, None]
            distances[:, mine] = self._distances(np.where(missing, 0, rows[mine]), completing)
        rare = np.flatnonzero(sizes[patterns] < ROWS_PER_PATTERN)
        for mine in np.array_split(rare, 1 + len(rare) * self.means.size // CELLS):
            offsets = complete(rows[mine] - self.means[:, None], self.precisions)
            distances[:, mine] = np.square(offsets @ roots).sum(axis=2)
        return distances

    def log_density(self, rows: Floats) -> Floats:
        if len(self.precisions) < len(self.weights):
            return self._kernel_log_density(rows)
        return _log_sum(self.component_log_densities(rows).T)

    def _kernel_log_density(self, rows: Floats) -> Floats:
        """With one precision for all, the squared distances expand into a single product."""
        precision, missing = np.diag(self.precisions[0]), np.isnan(rows)
        rows, squares = np.where(missing, 0, rows), self.means**2 * precision / 2
        joined = np.column_stack([self.means * precision, np.log(self.weights) - squares.sum(axis=1)])
        padded = np.column_stack([rows, np.ones(len(rows))])
        if missing.any():
            joined, padded = np.hstack([joined, squares]), np.hstack([padded, missing])
        sums = [_log_sum(joined @ part.T) for part in np.array_split(padded, 1 + len(rows) * len(joined) // CELLS)]
        return np.asarray(
            np.concatenate(sums) - (rows**2 @ precision + missing.sum(axis=1) + np.log(2 * np.pi / precision).sum()) / 2
        )

    def conditionals(self, rows: Floats, column: int) -> tuple[Floats, Floats]:
        """(rows, components): the mean and the variance of a `column` that is missing, given each row's values."""
        means, variances = np.empty((2, len(rows), len(self.weights)))
        patterns, pattern_of = np.unique(np.isnan(rows), axis=0, return_inverse=True)
        for number, missing in enumerate(patterns):
            mine, place, precisions = pattern_of == number, missing[:column].sum(), self.precisions[:, missing]
            covariances = np.linalg.inv(precisions[:, :, missing])[:, place]
            slopes = -np.einsum("km,kmj->kj", covariances, precisions)
            offsets = np.nan_to_num(rows[mine, None] - self.means)
            means[mine] = self.means[:, column] + np.einsum("nkj,kj->nk", offsets, slopes)
            variances[mine] = covariances[:, place]
        return means, variances


def _log_sum(logs: Floats) -> Floats:
    """Over the first axis, overwriting `logs`. Several times as fast as SciPy's."""
    if len(logs) == 1:
        return np.asarray(logs[0])
    highest = logs.max(axis=0)
    logs -= highest
    return np.asarray(highest + np.log(np.exp(np.maximum(logs, -50, out=logs), out=logs).sum(axis=0)))


def complete(offsets: Floats, precision: Floats) -> Floats:
    """Offsets from a Gaussian's mean, with each NaN replaced by its expectation given the rest of its row.

    Both may have a leading axis for several Gaussians, which are given the same rows.
    """
    missing = np.isnan(offsets[0] if offsets.ndim == 3 else offsets)
    filled = np.where(missing, 0, offsets)
    counts, pulls = missing.sum(axis=1), filled @ precision
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for rows in np.array_split(alike, 1 + len(alike) * count**2 // 4_000_000):
            gaps = np.nonzero(missing[rows])[1].reshape(len(rows), count)
            blocks, pull = precision[..., gaps[:, :, None], gaps[:, None, :]], pulls[..., rows[:, None], gaps]
            filled[..., rows[:, None], gaps] = -np.linalg.solve(blocks, pull[..., None])[..., 0]
    return filled


def fit_mixtures(rows: Floats, sizes: tuple[int, ...], blur: Blur, seed: int) -> tuple[Mixture, ...]:
    """The mixtures to average: any kernel density, then coarsest first. `rows` holds standard scores or NaN."""
    count, width = rows.shape
    if not sizes:
        return (Mixture(np.ones(1), np.zeros((1, width)), np.eye(width)[None]),)
    # Few rows leave some directions unseen rather than impossible, so the ridge grows with features per row.
    ridge = float(np.clip((width / count) ** 2, 1e-6 if sizes == (1,) else MIXTURE_RIDGE, 1))
    filled, together = np.nan_to_num(rows), np.zeros(count, np.intp)
    for _ in range(5 if np.isnan(rows).any() else 0):
        filled = complete(rows, _mixture(filled, together, max(ridge, MIXTURE_RIDGE), blur).precisions[0])
    most = max(1, count // max(ROWS_PER_COMPONENT, width // 2))
    fitting = sorted({min(size, most) for size in sizes if size != KERNELS})
    mixtures = tuple(_mixture(filled, _clusters(filled, size, seed), ridge, blur) for size in fitting)
    return (_kernels(filled, blur, seed), *mixtures) if KERNELS in sizes else mixtures


def _clusters(rows: Floats, size: int, seed: int) -> NDArray[np.intp]:
    """A few steps of K-means. On labelled tables, EM from there found anomalies no better, at many times the cost.

    SciPy's spares the registered model scikit-learn, which segments need for their restarts.
    """
    if size == 1:
        return np.zeros(len(rows), np.intp)
    start = rows[np.random.default_rng(seed).choice(len(rows), size, replace=False)]
    distinct = np.array(list(dict.fromkeys(map(tuple, start.tolist()))))
    with warnings.catch_warnings(action="ignore"):  # A cluster may end up empty, and is then left out.
        return np.asarray(kmeans2(rows, distinct, LLOYD_STEPS, minit="matrix", check_finite=False)[1], np.intp)


def _kernels(rows: Floats, blur: Blur, seed: int) -> Mixture:
    """Round Gaussians on the means of small clusters, or on few rows themselves, as wide as these lie apart."""
    _, clusters, counts = np.unique(
        _clusters(rows, min(KERNELS, len(rows)), seed), return_inverse=True, return_counts=True
    )
    means = np.column_stack([np.bincount(clusters, column) for column in rows.T]) / counts[:, None]
    distances = np.sort(cdist(rows[:: 1 + len(rows) // (2 * KERNELS)], means, "sqeuclidean"), axis=1)
    variance = max(distances[:, :2].max(axis=1).mean() / rows.shape[1] / 2, MIXTURE_RIDGE)
    return Mixture(counts / len(rows), means, np.diag(1 / (variance + blur(np.median(means, axis=0)) ** 2))[None])


def _mixture(rows: Floats, clusters: NDArray[np.intp], ridge: float, blur: Blur) -> Mixture:
    counts = np.bincount(clusters)
    groups, counts = [rows[clusters == cluster] for cluster in np.flatnonzero(counts)], counts[counts > 0]
    means = np.array([group.sum(axis=0) for group in groups]) / counts[:, None]
    scatter = np.array([(offsets := group - mean).T @ offsets for group, mean in zip(groups, means, strict=True)])
    covariances = (scatter + POOLED_ROWS * scatter.sum(axis=0) / len(rows)) / (counts + POOLED_ROWS)[:, None, None]
    precisions = np.linalg.inv(covariances + (ridge + blur(means) ** 2)[:, None] * np.eye(rows.shape[1]))
    return Mixture(counts / len(rows), means, np.asarray(precisions, dtype=np.float64))
