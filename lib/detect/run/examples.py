"""Choosing the labelled rows to learn from, and how old the labels were that each of them could have known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.fraud_rates import DAY, LabelPeriod
from nightmill.lib.detect.model.density import sample

MOST_REAL, MOST_NORMAL = 25_000, 75_000
LATER_SHARE = 1 / 3
"""The share of the real anomalies that are held out, with the normal rows of their time, to judge what was learned."""


@dataclass(frozen=True)
class Examples:
    places: NDArray[np.intp]
    """Ascending. Each other array has an entry for each of them."""
    real: NDArray[np.bool_]
    weights: Floats
    """How many rows each stands for."""
    later: NDArray[np.bool_]
    ages: Floats
    """An example may see the labels of rows that are so many seconds older."""
    period: LabelPeriod


def choose_examples(labels: pd.Series, seconds: Floats, delayed: bool, seed: int) -> Examples | None:
    """From the rows that have `seconds`. None unless both earlier and later rows have both kinds of label.

    `delayed` says that a label of 1 may take weeks to come, as a chargeback does.
    """
    timed = np.isfinite(seconds)
    real, known = (labels == 1).to_numpy(bool) & timed, labels.notna().to_numpy() & timed
    if not real.any():
        return None
    end = float(seconds[known].max())
    within = (seconds >= seconds[known].min()) & (seconds <= end)
    end = _settled_until(seconds[within], real[within]) if delayed else end
    period = LabelPeriod(end, max(end, float(seconds[real].max())))
    within &= seconds <= end
    # Where few rows have a label, those are the ones that somebody looked at, and the others are taken as normal.
    normal = within & ~real & (known | (2 * known[within].sum() < within.sum()))
    weights = np.zeros(len(seconds), np.float32)
    for kind, most in ((np.flatnonzero(within & real), MOST_REAL), (np.flatnonzero(normal), MOST_NORMAL)):
        weights[kind[sample(len(kind), most, seed)]] = max(len(kind) / most, 1)
    places = np.flatnonzero(weights)
    times, real = seconds[places], real[places]
    later = times > np.quantile(times[real], 1 - LATER_SHARE)
    if len(np.unique(2 * later + real)) < 4:
        return None
    # Labels come sooner or later than the delay. An early example waits less, or a short table would show it none.
    delay = np.minimum(max(np.nanmax(seconds) - end, DAY), (times - times.min()) / 2)
    ages = delay * np.random.default_rng(seed).uniform(0.5, 1.5, len(places))
    return Examples(places, real, weights[places].astype(float), later, ages, period)


def _settled_until(seconds: Floats, real: NDArray[np.bool_]) -> float:
    """The second after which under half the usual share of rows is labelled real: their labels are yet to come."""
    order = np.argsort(seconds, kind="stable")
    return float(seconds[order[np.cumsum(real[order] - real.mean() / 2).argmax()]])
