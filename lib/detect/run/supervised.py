"""Learning from labels. What earlier rows teach goes into service only if it beats the density on later ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score, precision_recall_curve

from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.matrix import Features
from nightmill.lib.detect.model.classifier import Classifier
from nightmill.lib.detect.model.classifying import classifier_inputs
from nightmill.lib.detect.model.detector import Detector
from nightmill.lib.detect.model.threshold import PEAK_SECONDS
from nightmill.lib.core.trees import Trees
from nightmill.lib.detect.run.examples import Examples

FEWEST_CASES = 10
"""Among the earlier examples, and among the later ones. An owner's real rows within hours of each other are one."""
GAIN = 1.05
"""The factor by which a rival must be better, so that chance does not decide."""


def learn_from_labels(
    detector: Detector, rows: Features, examples: Examples, context: pd.DataFrame, seed: int
) -> tuple[Detector, Classifier | None, dict[str, float]]:
    """The detector, perhaps with another ε; the classifier; and how the two did on the later examples."""
    # A series' rows depend on those before them, labelled or not.
    scored = np.full(len(rows.values), np.isfinite(detector.alerts_per_week))
    scored[examples.places] = True
    scores = detector.predict(rows, scored).iloc[np.cumsum(scored)[examples.places] - 1]
    own, later, real, weights = rows[examples.places], examples.later, examples.real, examples.weights
    inputs, judged = classifier_inputs(detector, own, scores, context.loc[examples.places]), scores[later]

    def fitted(chosen: NDArray[np.bool_], decides: bool) -> Classifier:
        trees = fit_trees(inputs[chosen] if decides else inputs[chosen, :1], real[chosen], weights[chosen], seed)
        typical, highest = np.quantile(trees.predict(inputs[chosen & ~real]), [0.5, 0.99])
        return Classifier(trees, examples.period, float(typical), max(float(highest - typical), 1.0), decides)

    def measured(found: pd.DataFrame) -> dict[str, float]:
        truth, flagged, weight = real[later], found["flagged"].to_numpy(), weights[later]
        hits, raised, total = weight[truth & flagged].sum(), weight[flagged].sum(), weight[truth].sum()
        return {
            "precision": hits / max(raised, 1),
            "recall": hits / total,
            "f1": 2 * hits / (raised + total),
            "normal_flagged": (raised - hits) / weight[~truth].sum(),
            "average_precision": average_precision_score(truth, found["score"], sample_weight=weight),
        }

    best = density = measured(judged)
    classifier, metrics = None, {"density_average_precision": density["average_precision"]}
    if min(_cases(own[real & later]), _cases(own[real & ~later])) >= FEWEST_CASES:
        trial, raw = fitted(~later, True), scores["own_score"].to_numpy()
        trees = measured(trial.revised(judged, trial.trees.predict(inputs[later])))
        tuned = measured(judged.assign(flagged=raw[later] > _best_f1(raw[~later], real[~later], weights[~later])))
        if _beats(trees, density, "average_precision"):
            best = trees
        elif _beats(tuned, density, "f1"):
            detector, best = replace(detector, threshold=_best_f1(raw, real, weights), alerts_per_week=np.nan), tuned
        classifier = fitted(np.ones(len(real), bool), best is trees)
        metrics["supervised_average_precision"] = trees["average_precision"]
    metrics |= {"expected_precision": best["precision"]} if best["recall"] or best["normal_flagged"] else {}
    return detector, classifier, best | metrics | {"supervised": float(bool(classifier and classifier.decides))}


def fit_trees(inputs: Floats, real: NDArray[np.bool_], weights: Floats, seed: int) -> Trees:
    """The odds never fall as the first input rises."""
    used = np.flatnonzero(np.isfinite(inputs).any(axis=0))
    model = HistGradientBoostingClassifier(
        max_leaf_nodes=16,
        l2_regularization=3,  # With rare labels a leaf's curvature is tiny, and its step would be wild.
        monotonic_cst=(used == 0).astype(int),
        early_stopping=False,
        random_state=seed,
    ).fit(inputs[:, used], real)
    # Each class was sampled evenly, which only shifts the log odds. Fitting with weights takes many times as long.
    return Trees.of(model, used, shift=np.log(weights[real].mean() / weights[~real].mean()))


def _beats(rival: dict[str, float], density: dict[str, float], measure: str) -> bool:
    """More flags are no gain if most are needless."""
    careful = rival["precision"] >= 0.5 or rival["normal_flagged"] <= GAIN * density["normal_flagged"]
    return careful and rival[measure] > GAIN * density[measure]


def _cases(real: Features) -> int:
    """Each guest's line is a case."""
    pauses = pd.Series(real.seconds).sort_values().groupby(pd.Series(real.owners)).diff().sort_index()
    guests = (real.owners == "") & (real.observed is not None)
    return int((~(pauses <= 2 * PEAK_SECONDS).to_numpy() | guests).sum())


def _best_f1(scores: Floats, real: NDArray[np.bool_], weights: Floats) -> float:
    precision, recall, levels = precision_recall_curve(real, scores, sample_weight=weights)
    return float(levels[(precision * recall / np.maximum(precision + recall, 1e-12))[:-1].argmax()]) - 1e-9
