"""Running a classifier on a detector's rows: its inputs, and the reasons for the rows that it flags."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.fraud_rates import FRAUDS
from nightmill.lib.detect.features.matrix import Features
from nightmill.lib.detect.model.classifier import Classifier
from nightmill.lib.detect.model.detector import BATCH_ROWS, Detector
from nightmill.lib.detect.model.reasons import COMBINATION, write_reasons

LIKE_LABELLED = "like earlier rows that were labelled real"


def classify(
    classifier: Classifier,
    scores: pd.DataFrame,
    detector: Detector,
    rows: Features,
    new: NDArray[np.bool_],
    context: pd.DataFrame,
) -> None:
    """Change the detector's `scores` of the `new` rows in place. `context` is indexed by their places in `rows`."""
    places, scores["probability"] = np.flatnonzero(new), np.nan
    later = np.flatnonzero(rows.seconds[places] > classifier.period.newest)
    for start in range(0, len(later), BATCH_ROWS):
        at = later[start : start + BATCH_ROWS]
        own, given, known = rows[places[at]], scores.iloc[at], context.loc[places[at]]
        found = classifier.revised(given, classifier.trees.predict(classifier_inputs(detector, own, given, known)))
        if (added := (found["flagged"] & ~given["flagged"]).to_numpy()).any():
            found.loc[added, "reason"] = _reasons(detector, own[added], known[added])
        for column in ("score", "flagged", "probability", "reason"):
            scores.loc[at, column] = found[column]


def classifier_inputs(detector: Detector, rows: Features, scores: pd.DataFrame, context: pd.DataFrame) -> Floats:
    """The density's score comes first. Each feature is measured from its entity's usual value, so entities compare."""
    offsets = np.empty_like(rows.values)
    for entity, mine in rows.by_entity().items():
        baseline = detector.baseline(entity)
        values = rows.values[mine] - baseline.seasonal(rows[mine])
        with np.errstate(invalid="ignore"):
            offsets[mine] = np.arcsinh((values - baseline.density.centre) / baseline.density.width)
    observed = [] if rows.observed is None else [rows.observed]
    inputs = np.column_stack([scores[["score", "own_score"]], offsets, *observed, context])
    return np.asarray(inputs.clip(-1e300, 1e300))


def _reasons(detector: Detector, rows: Features, context: pd.DataFrame) -> list[str]:
    far_off = np.empty(len(rows.values), object)
    for entity, mine in rows.by_entity().items():
        baseline = detector.baseline(entity)
        seasonal = baseline.seasonal(rows[mine])
        expected, z_scores = baseline.density.explain(rows.values[mine] - seasonal)
        far_off[mine] = write_reasons(rows[mine], expected + seasonal, z_scores)
    frauds = context.filter([f"{FRAUDS} of this {owner}" for owner in ("customer", "item")]).to_dict("index").values()
    return [
        "; ".join(
            [
                *([] if COMBINATION in reason else [reason]),
                *(f"recent {name}: {count:.0f}" for name, count in counts.items() if count > 0),
                LIKE_LABELLED,
            ]
        )
        for reason, counts in zip(far_off, frauds, strict=True)
    ]
