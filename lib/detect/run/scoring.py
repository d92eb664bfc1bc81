"""Scoring a detector's new rows, and laying them out as the table `anomaly_scores`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nightmill.lib.core import sql
from nightmill.lib.core.parallel import map_ahead
from nightmill.lib.core.progress import progress
from nightmill.lib.detect.features import Floats
from nightmill.lib.detect.features.matrix import Features, entity_names
from nightmill.lib.detect.features.shape import in_plain_words
from nightmill.lib.detect.model.baseline import FEWEST_ROWS
from nightmill.lib.detect.model.classifying import classify
from nightmill.lib.detect.model.series import BLOCK_SECONDS
from nightmill.lib.detect.model.threshold import PEAK_SECONDS, WEEK, Peaks
from nightmill.lib.detect.run.fitting import FitResult
from nightmill.lib.detect.run.inputs import DetectorRun
from nightmill.lib.detect.run.spool import Spool, StoredLines
from nightmill.lib.detect.tables import SCORES, as_table

CARRIED = timedelta(days=7)
BATCH_ROWS = 250_000
IDS = ("row_id", "event_id", "order_id", "item_id")
MEDIAN_ROWS = 1_000_000
"""Of more new rows, a median takes about so many, evenly spread."""
STRETCHES = 600
"""Of a block of order lines, the highest normal one in each of so many stretches of time is kept for the timeline."""


@dataclass(frozen=True)
class Scores:
    run: DetectorRun
    rows: pd.DataFrame
    """The new rows' ids, and the columns of `Detector.predict`. Of order lines, only the flagged ones and peaks."""
    in_sample: bool
    metrics: dict[str, float]
    problems: list[str]
    blocks: Callable[[], Iterator[pd.DataFrame]] | None = None
    """All new rows, where `rows` has only some. Both have the same index."""

    def published(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Some of the `rows`, with the published columns."""
        nothing = pd.Series(pa.nulls(len(rows), pa.string()), rows.index, "str")
        ids = {column: rows.get(column, nothing).astype("str") for column in IDS}
        row_ids = pc.coalesce(pa.array(ids["row_id"]), pa.array(ids["event_id"]))
        row_ids = pc.coalesce(row_ids, _key_texts(rows)) if row_ids.null_count else row_ids
        return rows.assign(
            detector=pd.Series(pa.repeat(self.run.name, len(rows)), rows.index, "str"),
            row_id=pd.Series(row_ids, rows.index, "str"),
            entity=entity_names(rows.get("entity", nothing)),
            order_id=ids["order_id"],
            item_id=ids["item_id"],
            hindsight=self.in_sample,
            release=self.run.release,
            row_key=rows["_key"],
            probability=rows.get("probability", np.nan),
        )

    def batches(self, incident_ids: pd.Series) -> Iterator[pa.Table]:
        def laid_out(rows: pd.DataFrame) -> pa.Table:
            return as_table(self.published(rows).assign(incident_id=incident_ids.reindex(rows.index)), SCORES)

        slices = (self.rows[start : start + BATCH_ROWS] for start in range(0, len(self.rows), BATCH_ROWS))
        with progress("Writing scores", self.metrics["rows_scored"]) as advance:
            for batch in map_ahead(laid_out, self.blocks() if self.blocks else slices):
                yield batch
                advance(len(batch))


def _key_texts(rows: pd.DataFrame) -> pa.Array:
    """`_key` in 16 hexadecimal digits, a hyphen and `_copy`."""
    digits = pa.py_buffer(rows["_key"].to_numpy().astype(">i8").tobytes().hex().encode())
    keys = pa.FixedSizeBinaryArray.from_buffers(pa.binary(16), len(rows), [None, digits]).cast(pa.string())
    return pc.binary_join_element_wise(keys, pa.array(rows["_copy"]).cast(pa.string()), "-").cast(pa.large_string())


class _Tally:
    """The figures of a run, gathered from its blocks."""

    def __init__(self, count: int) -> None:
        self.count, self.broken, self.knows_a_value = count, 0, False
        self.flagged, self.log_densities = Counter[str](), defaultdict[str, list[pd.Series]](list)

    def add(self, block: "_Block") -> None:
        self.broken += int((~np.isfinite(block.scores[["log_density", "log_epsilon", "score"]]).all(axis=1)).sum())
        self.knows_a_value |= block.knows_a_value
        for prefix, scores in {"": block.scores, "textbook_": block.textbook}.items():
            if scores is not None:
                self.flagged[prefix] += int(scores["flagged"].sum())
                self.log_densities[prefix].append(scores["log_density"][:: 1 + self.count // MEDIAN_ROWS].copy())

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {"rows_scored": self.count}
        for prefix, parts in self.log_densities.items():
            metrics[f"{prefix}rows_flagged"] = self.flagged[prefix]
            metrics |= {f"{prefix}median_log_density": float(pd.concat(parts).median())} if self.count else {}
        return metrics

    def problems(self) -> Iterator[str]:
        if self.broken:
            yield f"{self.broken:,} of {self.count:,} rows have no finite score."
        if self.count >= FEWEST_ROWS and not self.knows_a_value:
            yield f"none of the {self.count:,} new rows has a value that the baseline knows. Were the columns renamed?"


@dataclass(frozen=True)
class _Block:
    scores: pd.DataFrame
    textbook: pd.DataFrame | None
    knows_a_value: bool


def score_new_rows(run: DetectorRun, fit: FitResult) -> Scores:
    new = fit.rows["_new"].to_numpy(bool)
    tally, blocks = _Tally(int(new.sum())), None
    with progress("Scoring", tally.count) as advance:
        if isinstance(fit.features, StoredLines):
            rows, blocks = _score_lines(run, fit, fit.features, new, tally, advance)
        else:
            seconds, peaks = fit.features.seconds[new], {}
            if np.isfinite(fit.model.detector.alerts_per_week) and np.isfinite(seconds).any():
                peaks = _published_peaks(run, np.nanmin(seconds))
            tally.add(block := _score(fit, fit.features, new, fit.context, published=peaks, advance=advance))
            given = (fit.rows if new.all() else fit.rows[new]).reset_index(drop=True)
            reasons = in_plain_words(block.scores["reason"], given, run.shape)
            rows = _with_ids(run, given, block.scores.assign(reason=reasons))
    return Scores(run, rows, fit.in_sample, tally.metrics() | fit.label_metrics, list(tally.problems()), blocks)


def _score(fit: FitResult, features: Features, new: NDArray[np.bool_], context: pd.DataFrame, **options: Any) -> _Block:
    """The `options` are those of `Detector.predict`."""
    detector = fit.model.detector
    textbook = fit.textbook.predict(features, new)[["flagged", "log_density"]] if fit.textbook else None
    scores = detector.predict(features, new, explain=True, **options)
    if fit.model.classifier:
        classify(fit.model.classifier, scores, detector, features, new, context)
    return _Block(scores, textbook, not detector.knows_no_value(features, new))


def _score_lines(
    run: DetectorRun,
    fit: FitResult,
    lines: StoredLines,
    new: NDArray[np.bool_],
    tally: _Tally,
    advance: Callable[[float], None],
) -> tuple[pd.DataFrame, Callable[[], Iterator[pd.DataFrame]]]:
    """`rows` and `blocks` of `Scores`. All scores wait on disk, since an incident's id may depend on later lines."""
    scored, notable = Spool(run.scratch), []
    columns = [*IDS, "time", "_key", "_copy", "user_id", *filter(None, [run.settings.entity])]

    def with_ids(places: NDArray[np.intp], scores: pd.DataFrame) -> pd.DataFrame:
        ids = lines.spool.take(places, columns).to_pandas(split_blocks=True)
        return _with_ids(run, ids.set_axis(places), scores.set_axis(places))

    def score(batch: tuple[NDArray[np.intp], pd.DataFrame]) -> tuple[NDArray[np.intp], _Block, pd.DataFrame]:
        places, context = batch
        features = lines[places]
        known = None if fit.log_densities is None else fit.log_densities[places]
        block = _score(fit, features, np.ones(len(places), bool), context, log_densities=known, advance=advance)
        kept = _notable(block.scores, features.seconds)
        return places, block, with_ids(places[kept], block.scores[kept])

    def blocks() -> Iterator[pd.DataFrame]:
        for number in range(len(scored.starts) - 1):
            scores = scored.block(number).to_pandas(split_blocks=True)
            yield with_ids(scores.pop("_place").to_numpy(), scores)

    batches = lines.batches(new) if tally.count else [np.empty(0, np.intp)]
    # A frame's index is not safe for several threads.
    with_context = ((places, fit.context.reindex(places).reset_index(drop=True)) for places in batches)
    for places, block, kept in map_ahead(score, with_context):
        scored.append(pa.Table.from_pandas(block.scores.assign(_place=places), preserve_index=False, nthreads=1))
        notable.append(kept)
        tally.add(block)
    return pd.concat(notable), blocks


def _notable(scores: pd.DataFrame, seconds: Floats) -> NDArray[np.bool_]:
    """Of lines in time order, those that incidents and the timeline need."""
    kept, timed = scores["flagged"].to_numpy(bool) | np.isnan(seconds), seconds[~np.isnan(seconds)]
    if len(timed):
        normal = np.where(kept, -np.inf, scores["score"])[: len(timed)]
        starts = np.unique(timed.searchsorted(np.linspace(timed[0], timed[-1], STRETCHES)))
        kept[[start + normal[start:end].argmax() for start, end in pairwise([*starts, len(timed)])]] = True
    return np.asarray(kept)


def _with_ids(run: DetectorRun, rows: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    entity = run.settings.entity or ("user_id" if run.settings.table == "events" else None)
    ids = rows.filter([*IDS, "time", "_key", "_copy"]).assign(**{"entity": rows[entity]} if entity else {})
    return pd.concat([ids, scores], axis="columns")


def recent_releases(lineage: Mapping[int, datetime]) -> list[int]:
    return [number for number, made in lineage.items() if datetime.now(UTC) - made <= CARRIED]


def carried_scores(run: DetectorRun, lineage: Mapping[int, datetime]) -> pa.Table:
    """Earlier scores of the last seven days of the detector's table. A row without a time is as old as its release."""
    now = run.as_of or run.now
    carried = run.db.sql(
        f"""
        select {", ".join(map(sql.name, SCORES.names))} from _published
        where detector = $name and (time >= coalesce($since::timestamptz, '-infinity') or time is null)
            and coalesce(time >= $since::timestamptz, list_contains($recent::bigint[], release))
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
