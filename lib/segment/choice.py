"""Choosing the number of segments, K."""

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances, silhouette_score

from nightmill.lib.core.progress import track
from nightmill.lib.segment.kmeans import distortion, quick, sample, stability
from nightmill.lib.segment.model import assign
from nightmill.lib.segment.scaling import Points

FEWEST, MOST = 4, 10
"""The numbers of segments that a team can work with."""
USERS_PER_SEGMENT, USERS_PER_CLEAR_SEGMENT = 15, 5
"""Each segment needs so many users on average. With fewer, chance alone gives a good silhouette."""
FEWEST_MEMBERS = 3
SAMPLE = 5000
SILHOUETTE_SAMPLE = 1500
WEIGHTS = pd.Series({"silhouette": 1.0, "stability": 0.25, "foresight": 0.5})
CLEARLY_BETTER = 0.05
CLEAR_SILHOUETTE = 0.6
WEAK_SILHOUETTE = 0.35


def candidates(users: int, distinct: int, k: int | None) -> list[int]:
    """The values of K to look at: the usual ones and, where K is given, some on both sides of it."""
    usual = range(2, min(MOST, max(2, users // USERS_PER_CLEAR_SEGMENT)) + 1)
    around = [k // 2, k, k + 1 + k // 4] if k else []
    return sorted({one for one in (*usual, *around) if 2 <= one <= min(distinct, users - 1)})


def curves_by_k(
    points: Points, ks: list[int], backtest: tuple[Points, Points] | None, rng: np.random.Generator
) -> pd.DataFrame:
    """By K, on a sample: distortion, silhouette, stability and foresight. What cannot be measured is NaN.

    `backtest` holds users' points at an earlier time, and a number for what each of them did afterwards.
    """
    some = sample(points, SAMPLE, rng)
    few = sample(some, SILHOUETTE_SAMPLE, rng)
    distances = pairwise_distances(few)
    history = None if backtest is None else sample(np.column_stack(backtest), SAMPLE, rng)
    rows = {}
    for k in track(ks, "Trying numbers of segments"):
        centroids = quick(some, k, 5, rng)
        labels = assign(few, centroids)[0]
        rows[k] = {
            "distortion": distortion(some, centroids),
            "silhouette": silhouette_score(distances, labels, metric="precomputed") if np.ptp(labels) else np.nan,
            "stability": stability(some, centroids, 4, rng).mean(),
            "foresight": np.nan if history is None else foresight(history[:, :-1], history[:, -1], k, rng),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("k")


def foresight(points: Points, later: Points, k: int, rng: np.random.Generator) -> float:
    """The share of the variance in `later` that k segments of the earlier points explain, adjusted for chance."""
    if len(points) <= k or not np.ptp(later):
        return np.nan
    labels = assign(points, quick(points, k, 3, rng))[0]
    means = np.bincount(labels, later) / np.maximum(np.bincount(labels), 1)
    return float(1 - (later - means[labels]).var(ddof=k) / later.var(ddof=1))


def choose_k(curves: pd.DataFrame, users: int, previous: int | None) -> int:
    """The best K by a weighted sum of the curves. The previous K stays unless another is clearly better."""
    score = (curves[WEIGHTS.index] * WEIGHTS).sum(axis="columns")
    most = min(max(2, users // USERS_PER_SEGMENT), score.index.max())
    usable = score.loc[min(FEWEST, most) : most]
    clear = (curves["silhouette"] >= CLEAR_SILHOUETTE) & (score > usable.max() + CLEARLY_BETTER)
    best = int((score[clear] if clear.any() else usable).idxmax())
    established = previous in usable.index or curves["silhouette"].get(previous, 0) >= CLEAR_SILHOUETTE
    return previous if previous and established and score[previous] >= score[best] - CLEARLY_BETTER else best
