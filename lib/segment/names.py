"""Names in plain words, from where a segment's typical user stands among all users."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import ndtr

from nightmill.lib.segment.points import Labels, Points
from nightmill.lib.segment.scaling import Scaler

# From the lowest values to the highest.
WORDS = {
    "recency_days": ("very recent", "recent", "fairly recent", "lapsed", "long lapsed"),
    "frequency": ("very infrequent", "infrequent", "occasional", "frequent", "very frequent"),
    "units": ("very few items", "few items", "some items", "many items", "very many items"),
    "tenure_days": ("brand new", "newer", "established", "long-standing", "very long-standing"),
    "breadth": ("very narrow range", "narrow range", "medium range", "wide range", "very wide range"),
    "mainstream": ("very niche", "niche", "partly mainstream", "mainstream", "very mainstream"),
    "ratings": ("very few ratings", "few ratings", "some ratings", "many ratings", "very many ratings"),
    "mean_rating": ("very critical", "critical", "even-handed", "generous", "very generous"),
}
GRADES = ("very low", "low", "medium", "high", "very high")
GRADE_EDGES = (0.12, 0.36, 0.64, 0.88)
MOST_PHRASES = 3
CORRELATED = ("tenure_days", "breadth")
"""These often repeat what recency and frequency say, so they must stand out more to enter a name."""
CORRELATED_WEIGHT = 0.6


def standings(values: Points, points: Points, labels: Labels, scaler: Scaler) -> Points:
    """(segments, dimensions), from 0 to 1: how high the median member stands. For a text value, the share with it."""
    ranks = pd.DataFrame(points).rank()
    # Rank alone makes much of a small gap in a crowd, and distance from the mean alone is swayed by a long tail.
    spread = np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), np.inf)
    height = ((ranks - 0.5) / len(points) + ndtr((points - points.mean(axis=0)) / spread)) / 2
    shares = pd.DataFrame(values).groupby(labels).mean()
    return np.asarray(np.where(scaler.level == "", height.groupby(labels).median(), shares))


def name_segments(standing: Points, scaler: Scaler, ids: Labels, kept: Mapping[int, str]) -> list[str]:
    """A unique name per segment. `kept` holds, by position, the names that stay. Equal names get finer grades."""
    wordings = [
        (_describe(row, scaler, fine=False), fine := _describe(row, scaler, fine=True), f"{fine} ({segment_id})")
        for row, segment_id in zip(standing, ids, strict=True)
    ]
    names = [kept.get(position, wording[0]) for position, wording in enumerate(wordings)]
    for detail in (1, 2):
        uses = Counter(names)
        names = [
            wordings[position][detail] if uses[name] > 1 and position not in kept else name
            for position, name in enumerate(names)
        ]
    return names


def _describe(standing: Points, scaler: Scaler, fine: bool) -> str:
    is_text = scaler.level != ""
    grades = np.digitize(standing, GRADE_EDGES)
    grades = grades if fine else grades.clip(1, 3)
    salience = np.where(is_text, standing - 0.5, np.abs(standing - 0.5))
    salience *= np.where(np.isin(scaler.column, CORRELATED), CORRELATED_WEIGHT, 1)
    telling = np.where(is_text, standing > GRADE_EDGES[2], salience > 1e-9)
    named = sorted([at for at in np.argsort(-salience, kind="stable") if telling[at]][:MOST_PHRASES])

    def words(at: int) -> str:
        label = scaler.column[at].replace("_", " ")
        if is_text[at]:
            return f"{'likes' if label == 'taste' else label} {scaler.level[at]}"
        return WORDS.get(scaler.column[at], [f"{grade} {label}" for grade in GRADES])[int(grades[at])]

    return ", ".join(map(words, named)) or "typical"
