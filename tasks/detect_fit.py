"""Choosing the rows that a detector is fitted on, fitting it, and taking its ε from labels where there are some."""

from dataclasses import dataclass, replace

import duckdb
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill.lib.detect.baseline import FEWEST_ROWS
from nightmill.lib.detect.detector import Detector, fit_detector
from nightmill.lib.detect.features import Features, build_features
from nightmill.lib.detect.settings import DetectorSettings
from nightmill.lib.errors import UserError
from nightmill.lib.serving.detect import Recipe
from nightmill.tasks.detect_rows import count_published, numeric_columns, read_rows
from nightmill.tasks.job import Job


@dataclass(frozen=True)
class Fit:
    recipe: Recipe
    detector: Detector
    textbook: Detector | None
    """The product of untransformed normal densities, for comparison, where `detector` is something else."""
    hindsight: bool
    """Whether the new rows are among those that it was fitted on."""
    label_metrics: dict[str, float]
    new_rows: pd.DataFrame
    new: Features


def fit_from_lake(
    job: Job,
    db: duckdb.DuckDBPyConnection,
    name: str,
    settings: DetectorSettings,
    served: tuple[Recipe, Detector] | None,
) -> Fit | None:
    """None while the table has nothing to fit on. `served` is the detector of this name in service."""
    recipe = Recipe(settings=settings, numeric=numeric_columns(db, settings), timezone=job.config.timezone)
    rows = read_rows(db, name, settings, settings.table)
    features = build_features(rows, recipe.numeric, settings, recipe.timezone)
    new, labels = rows["_new"].to_numpy(bool), rows["label"]
    labelled = features

    if settings.fit_on:
        given = read_rows(db, name, settings, settings.fit_on)
        reference = build_features(given, recipe.numeric, settings, recipe.timezone)
        if settings.fit_on != settings.table and (faults := (given["label"] == 1).to_numpy(bool)).any():
            labelled, labels = features + reference[faults], pd.concat([labels, given["label"][faults]])
        reference, hindsight = reference[_usable(given, reference)], settings.fit_on == settings.table
        if not len(reference.values):
            raise UserError(f"The table '{settings.fit_on}' has no normal row with any of {', '.join(features.names)}.")
    else:
        usable = _usable(rows, features)
        before = usable & rows["_recent"].to_numpy(bool) & ~new
        hindsight = bool(before.sum() < FEWEST_ROWS)
        reference = features[usable if hindsight else before]

    textbook = None
    if (
        hindsight
        and not settings.fit_on
        and served
        and served[0] == recipe
        and count_published(db, name) >= FEWEST_ROWS
    ):
        # The scored rows have left the lake, as they do when each export replaces the last. Their model remains.
        detector, hindsight = served[1], False
    elif not len(reference.values):
        return None
    else:
        timed = bool(rows["time"].notna().any())
        detector = fit_detector(reference, settings, timed, job.config.seed)
        if (plain := settings.model_copy(update={"model": "diagonal", "transform": "none"})) != settings:
            textbook = fit_detector(reference, plain, timed, job.config.seed)
    fit = Fit(recipe, detector, textbook, hindsight, {}, rows[new].reset_index(drop=True), features[new])
    return _tuned(fit, labelled, labels)


def _usable(rows: pd.DataFrame, features: Features) -> NDArray[np.bool_]:
    return np.asarray((rows["label"] != 1).to_numpy(bool) & np.isfinite(features.values).any(axis=1))


def _tuned(fit: Fit, rows: Features, labels: pd.Series) -> Fit:
    # Where only anomalies are labelled, flagging every row would be perfect. The unlabelled then count as normal.
    judged = labels.notna().to_numpy() | (not (labels == 0).any())
    anomalous = (labels == 1).to_numpy(bool)[judged]
    if anomalous.all() or not anomalous.any():
        return fit
    detector, metrics = fit.detector.tuned(rows[judged], anomalous)
    textbook, theirs = fit.textbook.tuned(rows[judged], anomalous) if fit.textbook else (None, {})
    metrics |= {f"textbook_{figure}": value for figure, value in theirs.items()}
    return replace(fit, detector=detector, textbook=textbook, label_metrics=metrics)
