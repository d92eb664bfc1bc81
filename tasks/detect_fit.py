"""Choosing the rows that a detector is fitted on, fitting it, and taking its ε from labels where there are some."""

from dataclasses import dataclass, replace
from datetime import datetime

import duckdb
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill.flows.engine.context import RunContext
from nightmill.flows.engine.parallel import parallel_map
from nightmill.lib.core.errors import UserError
from nightmill.lib.core.memory import release_memory
from nightmill.lib.core.now import find_now
from nightmill.lib.detect.baseline import FEWEST_ROWS
from nightmill.lib.detect.detector import Detector, fit_detector
from nightmill.lib.detect.features import Features, build_features
from nightmill.lib.detect.settings import DetectorSettings, DetectSettings
from nightmill.lib.detect.threshold import by_f1, cross_validated, label_metrics
from nightmill.lib.detect.transactions import Rows
from nightmill.lib.serving.detect import Recipe
from nightmill.tasks.detect_days import Days
from nightmill.tasks.detect_lines import read_lines
from nightmill.tasks.detect_rows import count_published, keyed_rows, numeric_columns, read_rows

MOST_COMPARED = 100
"""With more entities, the textbook method is not fitted beside the chosen one."""


@dataclass(frozen=True)
class Fit:
    recipe: Recipe
    detector: Detector
    textbook: Detector | None
    """The product of untransformed normal densities, for comparison, where `detector` is something else."""
    hindsight: bool
    """Whether the new rows are among those that it was fitted on."""
    label_metrics: dict[str, float]
    rows: pd.DataFrame
    """The new rows, and those of the past that were read with them."""
    features: Features
    days: Days

    @property
    def new(self) -> NDArray[np.bool_]:
        return np.asarray(self.rows["_new"], bool)


def fit_from_lake(
    context: RunContext[DetectSettings],
    db: duckdb.DuckDBPyConnection,
    name: str,
    settings: DetectorSettings,
    served: tuple[Recipe, Detector] | None,
    days: Days,
    now: datetime | None,
) -> Fit | None:
    """None while the table has nothing to fit on. `served` and `days` are this detector's in service."""
    recipe = Recipe(settings=settings, numeric=numeric_columns(db, settings), timezone=context.config.timezone)
    rows, features, days = _read(context, db, name, recipe, settings.table, days, now)
    new, labelled = rows["_new"].to_numpy(bool), [(features, rows["label"])]

    if settings.fit_on:
        hindsight = settings.fit_on == settings.table
        given, reference, end = rows, features, now
        if not hindsight:
            end = find_now(db, [settings.fit_on], settings.machine)
            given, reference, _ = _read(context, db, name, recipe, settings.fit_on, {}, end)
        if not hindsight and (faults := (given["label"] == 1).to_numpy(bool)).any():
            labelled.append((reference[faults], given["label"][faults]))
        chosen = _usable(given, reference, end)
        if not chosen.any():
            raise UserError(f"The table '{settings.fit_on}' has no normal row with any of {', '.join(features.names)}.")
    else:
        usable = _usable(rows, features, now)
        before = usable & rows["_recent"].to_numpy(bool) & ~new
        hindsight = bool(before.sum() < FEWEST_ROWS)
        reference, chosen = features, usable if hindsight else before

    textbook = None
    if (
        hindsight
        and not settings.fit_on
        and served
        and served[0].makes_features_of(recipe)
        and count_published(db, name) >= FEWEST_ROWS
    ):
        # The scored rows have left the lake, as they do when each export replaces the last. Their model remains.
        detector, hindsight = served[1], False
    elif not chosen.any():
        return None
    else:
        each = parallel_map(context.config, "Fit detectors")
        detector = fit_detector(reference, settings, context.config.seed, each, chosen)
        plain = settings.model_copy(update={"model": "diagonal", "transform": "none"})
        if plain != settings and len(detector.baselines) <= MOST_COMPARED:
            textbook = fit_detector(reference, plain, context.config.seed, each, chosen)
    detector = detector.excusing(features[rows["_excuse"].to_numpy(bool)])
    fit = Fit(recipe, detector, textbook, hindsight, {}, rows, features, days)
    if not any((labels == 1).any() for _, labels in labelled):
        return fit
    labels = rows["label"].fillna(rows["_verdict"].astype("str").map({"real": 1, "harmless": 0}))
    # Where only anomalies are labelled, flagging every row would be perfect. The unlabelled then count as normal.
    labelled[0] = features, labels if (rows["label"] == 0).any() else labels.fillna(0)
    detector, metrics = _tuned(detector, labelled)
    textbook, theirs = _tuned(textbook, labelled) if textbook else (None, {})
    metrics |= {f"textbook_{figure}": value for figure, value in theirs.items()}
    return replace(fit, detector=detector, textbook=textbook, label_metrics=metrics)


def _read(
    context: RunContext[DetectSettings],
    db: duckdb.DuckDBPyConnection,
    name: str,
    recipe: Recipe,
    table: str,
    days: Days,
    now: datetime | None,
) -> tuple[pd.DataFrame, Features, Days]:
    """The rows that are needed tonight, without their numbers; their features; and the table's days."""
    settings = recipe.settings
    keyed, days = keyed_rows(db, name, table, days)
    wanted: Rows = slice(None)
    if settings.scores_transactions:
        rows = read_lines(db, name, settings, table, keyed, now)
        needed = (rows["_new"] | rows["_recent"] | rows["_verdict"].notna()).to_numpy(bool)
        if not (needed.all() or table == settings.fit_on or rows["label"].notna().any()):
            wanted = needed
    else:
        rows = read_rows(db, name, settings, table, keyed, context.draft.path / "rows.parquet", now)
    features = build_features(rows, recipe.numeric, settings, recipe.timezone, wanted)
    rows = rows.drop(columns=[column for column in recipe.numeric if column in rows]).iloc[wanted]
    release_memory()
    return rows.reset_index(drop=True), features, days


def _usable(rows: pd.DataFrame, features: Features, now: datetime | None) -> NDArray[np.bool_]:
    """A row after `now` would stretch the span that the alert budget covers, so it serves only where no other does."""
    faulty = (rows["label"] == 1) | (rows["_verdict"] == "real")
    usable = np.asarray(~faulty.to_numpy(bool) & np.isfinite(features.values).any(axis=1))
    if now and (ahead := (rows["time"] > now).to_numpy(bool)).any():
        usable[ahead] &= ~pd.Series(features.entities[ahead]).isin(set(features.entities[usable & ~ahead])).to_numpy()
    return usable


def _tuned(detector: Detector, labelled: list[tuple[Features, pd.Series]]) -> tuple[Detector, dict[str, float]]:
    """With the one threshold that has the best F1, and the figures that it reaches."""
    labels = pd.concat([labels for _, labels in labelled])
    judged = labels.notna().to_numpy()
    anomalous = (labels == 1).to_numpy(bool)[judged]
    if anomalous.all():
        return detector, {}
    scores = np.concatenate([detector.judge(rows)["own_score"] for rows, _ in labelled])[judged]
    best = by_f1(scores, anomalous)
    metrics = label_metrics(scores > best, anomalous)
    metrics |= {f"cross_validated_{name}": value for name, value in cross_validated(scores, anomalous).items()}
    return replace(detector, threshold=best, alerts_per_week=np.nan), metrics
