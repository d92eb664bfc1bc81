"""Choosing the rows that a detector is fitted on, fitting it, and learning from labels where there are some."""

from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nightmill.lib.core.errors import UserError
from nightmill.lib.core.memory import release_memory
from nightmill.lib.core.now import find_now
from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.fraud_rates import context_columns, label_context
from nightmill.lib.detect.features.matrix import Features, FeatureSpec, build_features, seconds_of
from nightmill.lib.detect.features.transactions import categories_among
from nightmill.lib.detect.freshness import Days
from nightmill.lib.detect.model.baseline import FEWEST_ROWS
from nightmill.lib.detect.model.classifier import Classifier
from nightmill.lib.detect.model.detector import Detector, DetectorModel, fit_detector
from nightmill.lib.detect.model.lines import fit_line_detector
from nightmill.lib.detect.model.threshold import by_f1, cross_validated, label_metrics
from nightmill.lib.detect.run.examples import Examples, choose_examples
from nightmill.lib.detect.run.inputs import DetectorRun
from nightmill.lib.detect.run.keys import keyed_rows, table_columns
from nightmill.lib.detect.run.order_lines import read_lines
from nightmill.lib.detect.run.rows import numeric_columns, read_rows
from nightmill.lib.detect.run.spool import StoredLines
from nightmill.lib.detect.run.supervised import learn_from_labels
from nightmill.lib.detect.settings import DetectorSettings

MOST_COMPARED, MOST_COMPARED_LINES = 100, 500_000
"""With more entities, or more order lines to fit on, the textbook method is not fitted beside the chosen one."""


@dataclass(frozen=True)
class FitResult:
    model: DetectorModel
    textbook: Detector | None
    """The product of untransformed normal densities, for comparison, where the model is something else."""
    in_sample: bool
    """Whether the model was fitted on the new rows. The tables publish it as `hindsight`."""
    label_metrics: dict[str, float]
    rows: pd.DataFrame
    """The new rows, and the earlier ones that were read with them."""
    features: Features | StoredLines
    days: Days
    context: pd.DataFrame
    """From `label_context`, for the new rows that a classifier scores."""
    log_densities: Floats | None
    """Of the order lines that were fitted on, where these are to be scored too. NaN for the others."""


@dataclass(frozen=True)
class _Table:
    rows: pd.DataFrame
    """Those that are needed tonight, without their numeric columns."""
    features: Features | StoredLines
    days: Days
    examples: Examples | None
    context: pd.DataFrame


def read_and_fit(run: DetectorRun, served: DetectorModel | None, days: Days) -> FitResult | None:
    """None while the table has nothing to fit on. `served` and `days` come from the release in service."""
    settings = run.settings
    numeric = numeric_columns(run.db, settings)
    categories = categories_among(table_columns(run.db, settings.table)) if settings.scores_transactions else []
    spec = FeatureSpec(
        settings=settings, numeric=numeric, timezone=run.timezone, shape=run.shape, categories=categories
    )
    table = _read(run, spec, settings.table, days, run.now)
    rows, features = table.rows, table.features
    reference, labelled = features, []

    if not settings.fit_on:
        usable = _usable(rows, features, run.now)
        earlier = usable & (rows["_recent"] & ~rows["_new"]).to_numpy(bool)
        in_sample = bool(earlier.sum() < FEWEST_ROWS)
        chosen = usable if in_sample else earlier
    elif in_sample := settings.fit_on == settings.table:
        chosen = _usable(rows, features, run.now)
    else:
        end = find_now(run.db, [settings.fit_on], settings.machine)
        normal = _read(run, spec, settings.fit_on, {}, end)
        given, reference = normal.rows, normal.features
        chosen = _usable(given, reference, end)
        if (faults := (given["label"] == 1).to_numpy(bool)).any():
            labelled.append((reference[faults], given["label"][faults]))
    if settings.fit_on and not chosen.any():
        raise UserError(f"The table '{settings.fit_on}' has no normal row with any of {', '.join(features.names)}.")

    textbook, log_densities, metrics = None, None, dict[str, float]()
    if in_sample and not settings.fit_on and served and served.spec.matches(spec) and _has_scored_enough(run):
        # The scored rows have left the lake, as they do when each export replaces the last. Their model remains.
        detector, in_sample = served.detector, False
    elif not chosen.any():
        return None
    else:
        if in_sample and settings.scores_transactions:
            log_densities = np.full(len(rows), np.nan)
        detector = _fit(run, reference, settings, chosen, log_densities)
        plain = settings.model_copy(update={"model": "diagonal", "transform": "none"})
        too_many = settings.scores_transactions and chosen.sum() > MOST_COMPARED_LINES
        if plain != settings and len(detector.baselines) <= MOST_COMPARED and not too_many:
            textbook = _fit(run, reference, plain, chosen)
    detector = detector.suppressing(features[rows["_harmless"].to_numpy(bool)])
    classifier = None
    if table.examples:
        detector, classifier, metrics = _learn(detector, features, table.examples, table.context, run.seed)
    if ((rows["label"] == 1).any() or labelled) and isinstance(features, Features):
        labelled = [(features, _labels(rows)), *labelled]
        if not (table.examples or np.isfinite(detector.alerts_per_week)):
            detector, metrics = _tuned(detector, labelled)
        textbook, textbook_metrics = _tuned(textbook, labelled) if textbook else (None, {})
        metrics |= {f"textbook_{name}": value for name, value in textbook_metrics.items()}
    model = DetectorModel(spec, detector, classifier)
    return FitResult(model, textbook, in_sample, metrics, rows, features, table.days, table.context, log_densities)


def _read(run: DetectorRun, spec: FeatureSpec, table: str, days: Days, now: datetime | None) -> _Table:
    keyed, days = keyed_rows(run.db, run.name, table, days)
    features: Features | StoredLines
    if run.settings.scores_transactions:
        rows, features = read_lines(run, spec, table, keyed, now)
    else:
        rows = read_rows(run, table, keyed, now)
        features = build_features(rows, spec.numeric, spec.settings, spec.timezone)
        rows = rows.drop(columns=spec.numeric, errors="ignore")
    own = table == run.settings.table
    examples, context = _examples(run, spec, rows, features, now) if own else (None, pd.DataFrame())
    release_memory()
    return _Table(rows, features, days, examples, context)


def _fit(
    run: DetectorRun,
    rows: Features | StoredLines,
    settings: DetectorSettings,
    chosen: NDArray[np.bool_],
    log_densities: Floats | None = None,
) -> Detector:
    if isinstance(rows, StoredLines):
        return fit_line_detector(rows, settings, run.seed, chosen, log_densities)
    return fit_detector(rows, settings, run.seed, run.map, chosen)


def _learn(
    detector: Detector, rows: Features | StoredLines, examples: Examples, context: pd.DataFrame, seed: int
) -> tuple[Detector, Classifier | None, dict[str, float]]:
    """Of order lines, only the examples are fetched."""
    if isinstance(rows, StoredLines):
        rows, context = rows[examples.places], context.loc[examples.places].reset_index(drop=True)
        examples = replace(examples, places=np.arange(len(rows)))
    return learn_from_labels(detector, rows, examples, context, seed)


def _examples(
    run: DetectorRun, spec: FeatureSpec, rows: pd.DataFrame, features: Features | StoredLines, now: datetime | None
) -> tuple[Examples | None, pd.DataFrame]:
    """The examples, and the context of these and of later rows. New rows are examples only if no others will do."""
    lines = run.settings.scores_transactions
    if not ((lines or run.settings.follows_time) and (rows["label"] == 1).any()):
        return None, pd.DataFrame()
    labels, seconds, new = _given_labels(rows), seconds_of(rows["time"]), rows["_new"].to_numpy(bool)
    usable = seconds <= (now.timestamp() if now else np.inf)
    for chosen in (usable & ~new, usable):
        if examples := choose_examples(labels, np.where(chosen, seconds, np.nan), lines, run.seed):
            wanted = np.append(examples.places, np.flatnonzero(new & (seconds > examples.period.newest)))
            given = features.spool.read(context_columns(spec)) if isinstance(features, StoredLines) else rows
            return examples, label_context(given, spec, seconds, wanted, examples.ages, examples.period)
    return None, pd.DataFrame()


def _usable(rows: pd.DataFrame, features: Features | StoredLines, now: datetime | None) -> NDArray[np.bool_]:
    """Rows after `now` would stretch the span of the alert budget, so an entity uses them only if it has no others."""
    faulty = (rows["label"] == 1) | (rows["_verdict"] == "real")
    usable = np.asarray(~faulty.to_numpy(bool) & features.has_value)
    if now and (ahead := (rows["time"] > now).to_numpy(bool)).any():
        usable[ahead] &= ~pd.Series(features.entities[ahead]).isin(features.by_entity(usable & ~ahead)).to_numpy()
    return usable


def _has_scored_enough(run: DetectorRun) -> bool:
    query = f"select count(*) >= {FEWEST_ROWS} from _published where detector = ?"
    return bool(run.db.execute(query, [run.name]).fetchall()[0][0])


def _given_labels(rows: pd.DataFrame) -> pd.Series:
    return rows["label"].fillna(rows["_verdict"].dropna().astype("str").map({"real": 1, "harmless": 0}))


def _labels(rows: pd.DataFrame) -> pd.Series:
    labels = _given_labels(rows)
    # Where only anomalies are labelled, flagging every row would be perfect. The unlabelled then count as normal.
    return labels if (rows["label"] == 0).any() else labels.fillna(0)


def _tuned(detector: Detector, labelled: list[tuple[Features, pd.Series]]) -> tuple[Detector, dict[str, float]]:
    """The detector with the threshold that has the best F1, and the metrics at that threshold."""
    labels = pd.concat([labels for _, labels in labelled])
    known = labels.notna().to_numpy()
    anomalous = (labels == 1).to_numpy(bool)[known]
    if anomalous.all():
        return detector, {}
    scores = np.concatenate([detector.predict(rows)["own_score"] for rows, _ in labelled])[known]
    best = by_f1(scores, anomalous)
    metrics = label_metrics(scores > best, anomalous)
    metrics |= {f"cross_validated_{name}": value for name, value in cross_validated(scores, anomalous).items()}
    return replace(detector, threshold=best, alerts_per_week=np.nan), metrics
