"""From users' features to named segments."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from nightmill.lib.core.errors import UserError
from nightmill.lib.segment import choice, kmeans
from nightmill.lib.segment.behaviour import Backtest
from nightmill.lib.segment.identity import PreviousSegments, identify, standings
from nightmill.lib.segment.model import SegmentModel, assign
from nightmill.lib.segment.scaling import Labels, Points, fit_scaler, spread_sample
from nightmill.lib.segment.settings import MOST_SEGMENTS, SegmentSettings

WARM_START_TOLERANCE = 0.02
"""The previous segments are kept while their distortion is within this share of the best that was found."""
RESAMPLES = 10
NAMING_SAMPLE, NAMING_MEMBERS = 50_000, 100
"""Names are worked out from about so many users, with at least so many from each segment that has them."""


@dataclass(frozen=True)
class Segmentation:
    features: pd.DataFrame
    model: SegmentModel
    user_segments: pd.DataFrame
    segments: pd.DataFrame
    curves: pd.DataFrame
    """What `choice.curves_by_k` found, by K."""
    distortion: float
    textbook_distortion: float


def segment_users(
    features: pd.DataFrame,
    settings: SegmentSettings,
    seed: int,
    previous: PreviousSegments | None = None,
    backtest: Backtest | None = None,
) -> Segmentation:
    """`features` has a row per user, indexed by user id."""
    if len(features) < 3:
        raise UserError(f"Segments need at least 3 users, but there are {len(features)}. Guests do not count.")
    rng, standardise = np.random.default_rng(seed), settings.scale == "standard"
    scaler = fit_scaler(features, standardise)
    values = scaler.values(features)
    points = scaler.scaled(values)
    given = None if settings.k == "auto" else settings.k
    ks = choice.candidates(len(points), _distinct_points(points, features, given), given)
    past = None
    if backtest:
        earlier = fit_scaler(backtest.features, standardise).transform(backtest.features)
        past = earlier, np.log1p(backtest.later.to_numpy())

    # Small products gain nothing from threads, and on a busy machine they wait for each other.
    with threadpool_limits(1):
        curves = choice.curves_by_k(points, ks, past, rng)
        k = given or choice.choose_k(curves, len(points), len(previous.model.ids) if previous else None)
        before = previous.labels(features.index) if previous and len(previous.model.ids) == k else None
        centroids, plain = (_fit if given else _fit_without_loners)(points, k, before, settings, rng)
        stabilities = kmeans.stability(kmeans.sample(points, choice.SAMPLE, rng), centroids, RESAMPLES, rng)

    labels, distances = assign(points, centroids)
    some = (
        rng.random(len(points)) < np.maximum(NAMING_SAMPLE / len(points), NAMING_MEMBERS / np.bincount(labels))[labels]
    )
    standing = standings(values[some], points[some], labels[some], scaler)
    model = identify(scaler, centroids, standing, pd.Series(labels, features.index), previous, settings.names)
    users = model.members(labels, distances, features.index)
    users.insert(2, "previous_segment_id", previous.segment_ids.reindex(features.index) if previous else None)
    return Segmentation(
        features=features,
        model=model,
        user_segments=users.astype({"previous_segment_id": "Int64"}).reset_index(names="user_id"),
        segments=_profiles(model, values, labels, stabilities),
        curves=curves,
        distortion=float(np.mean(distances**2)),
        textbook_distortion=kmeans.distortion(points, plain),
    )


def _fit(
    points: Points, k: int, before: Labels | None, settings: SegmentSettings, rng: np.random.Generator
) -> tuple[Points, Points]:
    """The centroids, and those of the textbook method. `before` holds the users' places among k previous segments."""
    if settings.method == "textbook":
        centroids = plain = kmeans.textbook(points, k, settings.restarts, rng)
    else:
        some = kmeans.sample(points, kmeans.SAMPLE, rng)
        plain = kmeans.finish(points, kmeans.textbook(some, k, settings.restarts, rng, kmeans.tolerance_for(points)))
        centroids = min(kmeans.breathing(points, k, rng), plain, key=partial(kmeans.distortion, spread_sample(points)))
        if before is not None:
            centroids = _warm_start(points, before, centroids)
    return kmeans.without_empty(points, centroids), plain


def _fit_without_loners(
    points: Points, k: int, before: Labels | None, settings: SegmentSettings, rng: np.random.Generator
) -> tuple[Points, Points]:
    """As `_fit`, but users who would form a segment of one or two are left out of it, and join the nearest segment.

    There are fewer than k segments if the other users do not allow so many.
    """
    fitted = np.ones(len(points), bool)
    while k > 1:
        centroids, plain = _fit(points[fitted], k, None if before is None else before[fitted], settings, rng)
        labels = assign(points, centroids)[0]
        if (large := np.bincount(labels, minlength=k) >= choice.FEWEST_MEMBERS).all():
            return centroids, plain
        fitted &= large[labels]
        most = min(fitted.sum() // choice.FEWEST_MEMBERS, _count_distinct(points[fitted])) if fitted.any() else 0
        if most < k or large[labels].all():
            k, before = min(most, k - 1), None
    mean = points.mean(axis=0, keepdims=True)
    return mean, mean


def _count_distinct(points: Points) -> int:
    """Exact where the number is small enough to limit the segments."""
    # Squared distances cannot resolve differences much below a millionth of the widest range.
    unit = max(np.ptp(column) for column in points.T) or 1
    for some in (points[: kmeans.SAMPLE], points):
        if (distinct := len(pd.DataFrame(np.round(some / unit, 6)).drop_duplicates())) > 2 * MOST_SEGMENTS:
            break
    return distinct


def _distinct_points(points: Points, features: pd.DataFrame, k: int | None) -> int:
    """The number of distinct points, which must allow k segments."""
    distinct, names = _count_distinct(points), ", ".join(features.columns)
    if distinct == 1:
        raise UserError(f"All {len(points):,} users have the same {names}, so nothing tells segments apart.")
    if k and k > (most := min(distinct, len(points) - 1)):
        raise UserError(
            f"segment.k is {k}, but {len(points):,} users with {distinct} different combinations of {names} "
            f"allow at most {most} segments. Lower it, or set it to auto."
        )
    return distinct


def _warm_start(points: Points, before: Labels, best: Points) -> Points:
    """Descend from the previous segments. Near-equal minima would otherwise take turns, and reshuffle the users."""
    start = pd.DataFrame(points[before >= 0]).groupby(before[before >= 0]).mean().to_numpy()
    if len(start) < len(best):
        return best
    warm = kmeans.finish(points, start)
    affordable = kmeans.distortion(points, warm) <= kmeans.distortion(points, best) * (1 + WARM_START_TOLERANCE)
    return warm if affordable else best


def _profiles(model: SegmentModel, values: Points, labels: Labels, stabilities: Points) -> pd.DataFrame:
    """A row per segment, with each feature's mean under the feature's name, and each number's median."""
    sizes = np.bincount(labels)
    head = pd.DataFrame({"segment_id": model.ids, "name": model.names, "size": sizes, "stability": stabilities})
    members = pd.DataFrame(values, columns=model.scaler.dimensions, copy=False).groupby(labels)
    medians = members.median().loc[:, model.scaler.level == ""].add_prefix("median_")
    taken = {*head.columns, "revenue_share", *(name.lower() for name in medians.columns)}
    means = members.mean().rename(columns=lambda name: f"mean_{name}" if name.lower() in taken else name)
    return pd.concat([head, means, medians], axis="columns").sort_values("segment_id", ignore_index=True)
