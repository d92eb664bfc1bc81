"""Scoring a detector's new rows, and laying them out as the table `anomaly_scores`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.core.memory import release_memory
from nightmill.lib.detect.features.matrix import as_text, entity_names
from nightmill.lib.detect.features.shape import in_plain_words
from nightmill.lib.detect.model.baseline import FEWEST_ROWS
from nightmill.lib.detect.model.classifying import classify
from nightmill.lib.detect.model.series import BLOCK_SECONDS
from nightmill.lib.detect.model.threshold import PEAK_SECONDS, WEEK, Peaks
from nightmill.lib.detect.run.fitting import FitResult
from nightmill.lib.detect.run.inputs import DetectorRun
from nightmill.lib.detect.tables import SCORES, as_table

CARRIED = timedelta(days=7)
BATCH_ROWS = 250_000
IDS = ("row_id", "event_id", "order_id", "item_id")


@dataclass(frozen=True)
class Scores:
    run: DetectorRun
    rows: pd.DataFrame
    """The new rows' ids, and the columns of `Detector.predict`."""
    in_sample: bool
    metrics: dict[str, float]
    problems: list[str]

    def published(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Some of the `rows`, with the published columns. As text, the ids of all would take many times the memory."""
        nothing = pd.Series(pa.nulls(len(rows), pa.string()), rows.index, "str")
        ids = {column: as_text(rows.get(column, nothing)) for column in IDS}
        keys = self.run.db.from_df(rows[["_key", "_copy"]]).project("printf('%016x-%d', _key, _copy)")
        return rows.assign(
            detector=self.run.name,
            row_id=ids["row_id"].fillna(ids["event_id"]).fillna(pd.Series(keys.to_arrow_table()[0], rows.index, "str")),
            entity=entity_names(rows.get("entity", nothing)),
            order_id=ids["order_id"],
            item_id=ids["item_id"],
            hindsight=self.in_sample,
            release=self.run.release,
            row_key=rows["_key"],
            probability=rows.get("probability", np.nan),
        )

    def batches(self, incident_ids: pd.Series) -> Iterator[pa.Table]:
        for start in range(0, len(self.rows), BATCH_ROWS):
            batch = self.published(self.rows[start : start + BATCH_ROWS])
            yield as_table(batch.assign(incident_id=incident_ids.reindex(batch.index)), SCORES)


def score_new_rows(run: DetectorRun, fit: FitResult) -> Scores:
    detector, features, new = fit.model.detector, fit.features, fit.rows["_new"].to_numpy(bool)
    metrics = _metrics("textbook_", fit.textbook.predict(features, new)) if fit.textbook else {}
    release_memory()
    peaks = {}
    if np.isfinite(detector.alerts_per_week) and np.isfinite(features.seconds[new]).any():
        peaks = _published_peaks(run, np.nanmin(features.seconds[new]))
    rows = (fit.rows if new.all() else fit.rows[new]).reset_index(drop=True)
    entity = run.settings.entity or ("user_id" if run.settings.table == "events" else None)
    ids = rows.filter([*IDS, "time", "_key", "_copy"]).assign(**{"entity": rows[entity]} if entity else {})
    scores = detector.predict(features, new, peaks, explain=True)
    if fit.model.classifier:
        classify(fit.model.classifier, scores, detector, features, new, fit.context)
    scores["reason"] = in_plain_words(scores["reason"], rows, run.shape)
    rows = pd.concat([ids, scores], axis="columns")

    problems = []
    finite = np.all([np.isfinite(rows[column]) for column in ("log_density", "log_epsilon", "score")], axis=0)
    if broken := (~finite).sum():
        problems.append(f"{broken:,} of {len(rows):,} rows have no finite score.")
    if len(rows) >= FEWEST_ROWS and detector.knows_no_value(features, new):
        problems.append(
            f"none of the {len(rows):,} new rows has a value that the baseline knows. Were the columns renamed?"
        )
    metrics |= {"rows_scored": len(rows), **fit.label_metrics, **_metrics("", rows)}
    return Scores(run, rows, fit.in_sample, metrics, problems)


def recent_releases(lineage: Mapping[int, datetime]) -> list[int]:
    return [number for number, made in lineage.items() if datetime.now(UTC) - made <= CARRIED]


def carried_scores(run: DetectorRun, lineage: Mapping[int, datetime]) -> pa.Table:
    """Earlier scores of the last seven days of the detector's table. A row without a time is as old as its release."""
    now = run.as_of or run.now
    carried = run.db.sql(
        f"""
        select {", ".join(map(sql.name, SCORES.names))} from _published
        where detector = $name and coalesce(time >= $since::timestamptz, list_contains($recent::bigint[], release))
        order by time, row_key, release, row_id
        """,
        params={"name": run.name, "since": now and now - CARRIED, "recent": recent_releases(lineage)},
    )
    return carried.to_arrow_table().cast(SCORES)


def _published_peaks(run: DetectorRun, since: float) -> dict[str, Peaks]:
    """By entity, from a week before the second `since`. Incidents labelled real do not count against the budget."""
    peaks = run.db.sql(
        f"""
        select coalesce(entity, '') as entity, floor(epoch(time) / {PEAK_SECONDS}) as slot, max(own_score) as score
        from _published anti join (from _verdicts where verdict = 'real') using (incident_id)
        where detector = $name and epoch(time) >= $since group by all order by slot
        """,
        params={"name": run.name, "since": since - WEEK - BLOCK_SECONDS},
    ).df()
    return {entity: Peaks(own["slot"].to_numpy(), own["score"].to_numpy()) for entity, own in peaks.groupby("entity")}


def _metrics(prefix: str, scores: pd.DataFrame) -> dict[str, float]:
    metrics: dict[str, float] = {f"{prefix}rows_flagged": int(scores["flagged"].sum())}
    return metrics | ({f"{prefix}median_log_density": float(scores["log_density"].median())} if len(scores) else {})
