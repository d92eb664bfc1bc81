"""The segment flow's K-means beside scikit-learn's 50 restarts and faiss, on simulated users."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import faiss
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from benchmarks.measure import hardware, measure
from nightmill.lib.segment import kmeans
from nightmill.lib.segment.kmeans import Points
from nightmill.lib.segment.segmentation import segment_users
from nightmill.lib.segment.settings import SegmentSettings

FEATURES = 8
GROUPS = 20


def write_users(file: Path, users: int) -> None:
    """More groups than segments, uneven and overlapping, so that K-means has local minima to fall into."""
    rng = np.random.default_rng(0)
    group = rng.choice(GROUPS, users, p=rng.dirichlet(np.full(GROUPS, 2.0)))
    centres, spreads = rng.normal(0, 1.5, (GROUPS, FEATURES)), rng.uniform(0.6, 1.4, (GROUPS, FEATURES))
    points = rng.normal(centres[group], spreads[group])
    np.save(file, (points - points.mean(axis=0)) / points.std(axis=0))
    kmeans.descend(points[:100], points[:2])  # numba compiles once after an installation, which no case should pay.


def with_sklearn(points: Points, k: int) -> Points:
    return np.asarray(KMeans(k, n_init=50, random_state=0).fit(points).cluster_centers_)


def with_breathing(points: Points, k: int, seed: int) -> Points:
    return kmeans.breathing(points, k, np.random.default_rng(seed))


def with_faiss(points: Points, k: int, **options: int) -> Points:
    model = faiss.Kmeans(FEATURES, k, **options)
    model.train(points.astype(np.float32))
    return np.asarray(model.centroids, dtype=float)


def whole_fit(points: Points, k: int) -> Points:
    """Also the curves against K, the textbook fit beside ours, stability, names and profiles."""
    model = segment_users(pd.DataFrame(points).add_prefix("x"), SegmentSettings(k=k, scale="none"), seed=0).model
    return model.centroids + model.scaler.centre


def run(fit: Callable[[Points, int], Points], file: Path, k: int, threads: int) -> Points:
    with threadpool_limits(threads):
        return fit(np.load(file), k)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--k", type=int, default=8)
    parser.add_argument("--threads", type=int, default=1, help="the flow itself uses one")
    options = parser.parse_args()
    cases: dict[str, Callable[[Points, int], Points]] = {
        "`KMeans(n_init=50)`": with_sklearn,
        **{f"nightmill's K-means, seed {seed}": partial(with_breathing, seed=seed) for seed in range(3)},
        "faiss, defaults": with_faiss,
        "faiss, 50 restarts on 20,000 rows": partial(
            with_faiss, nredo=50, max_points_per_centroid=kmeans.SAMPLE // options.k
        ),
        "nightmill's whole fit": whole_fit,
    }
    print(hardware("scikit-learn", "faiss-cpu", "numpy"), flush=True)
    with TemporaryDirectory() as scratch:
        file = Path(scratch) / "users.npy"
        measure(partial(write_users, file, options.users))
        runs = {name: measure(partial(run, fit, file, options.k, options.threads)) for name, fit in cases.items()}
        points = np.load(file)
    base = next(iter(runs.values()))
    lowest = kmeans.distortion(points, base.result)
    print("\n| Case | Wall s | CPU s | Faster, wall | Faster, CPU | Distortion | Peak GB |\n| --- |" + " ---: |" * 6)
    for name, one in runs.items():
        print(
            f"| {name} | {one.wall:.2f} | {one.cpu:.2f} | {base.wall / one.wall:.1f}× | {base.cpu / one.cpu:.1f}× "
            f"| {kmeans.distortion(points, one.result) / lowest - 1:+.3%} | {one.peak_gb:.2f} |"
        )


if __name__ == "__main__":
    main()
