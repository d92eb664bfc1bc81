"""Streaming order lines in time order, and giving each its features from the past of the earlier ones."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nightmill.lib.core import sql
from nightmill.lib.core.event_types import kinds_in
from nightmill.lib.core.parallel import ahead, map_ahead
from nightmill.lib.core.progress import progress
from nightmill.lib.detect.features.matrix import FeatureSpec, build_features, entities_of
from nightmill.lib.detect.features.past import Past
from nightmill.lib.detect.run.checkpoint import Checkpoint, checkpoint_day, load_checkpoint, save_checkpoint
from nightmill.lib.detect.run.inputs import DetectorRun
from nightmill.lib.detect.run.keys import DAY_SECONDS, earlier_scores, table_columns
from nightmill.lib.detect.run.rows import SHORTEST_WINDOW
from nightmill.lib.detect.run.spool import Spool, StoredLines, with_features
from nightmill.lib.detect.run.time_order import DAY_MICROS, READ_LINES, block_edges, in_blocks, micros_of
from nightmill.lib.detect.settings import DetectorSettings

IN_MEMORY = ("time", "label", "_new", "_verdict", "_harmless", "_finite")


def read_lines(
    run: DetectorRun, spec: FeatureSpec, table: str, keyed: str, now: datetime | None
) -> tuple[pd.DataFrame, StoredLines]:
    """The lines' times, labels and marks as `read_rows` gives them, and their features.

    Lines before the checkpoint are left out, unless they suppress alerts.
    """
    kinds = kinds_in(run.db, f"from {sql.name(table)}") if "type" in table_columns(run.db, table) else {}
    day = checkpoint_day(run) if table == run.settings.table else None
    if day and (start := load_checkpoint(run, spec, Past(kinds))) and start.day <= day:
        rows, lines = _replay(run, spec, table, keyed, now, start, day)
        # If the newest lines were retracted, the window may now begin before the checkpoint.
        read = rows["time"].between(pd.Timestamp(start.day * DAY_SECONDS, unit="s", tz="UTC"), now)
        if (read & ~rows["_new"] & ~rows["_recent"]).any():
            return rows, lines
    if run.checkpoint and table == run.settings.table:
        run.checkpoint.unlink(missing_ok=True)
    return _replay(run, spec, table, keyed, now, Past(kinds), day)


def _replay(
    run: DetectorRun,
    spec: FeatureSpec,
    table: str,
    keyed: str,
    now: datetime | None,
    start: Checkpoint | Past,
    day: int | None,
) -> tuple[pd.DataFrame, StoredLines]:
    """From a checkpoint, or else from an empty past. A new checkpoint is saved on reaching `day`."""
    past, since = (start.past, start.day) if isinstance(start, Checkpoint) else (start, None)
    harmless = [start.harmless] if isinstance(start, Checkpoint) else []
    spool, cut = Spool(run.scratch), None if day == since else day
    for block in harmless:
        spool.append(block)
    edges = block_edges(run.db, since, cut)
    count = sql.column(run.db, f"select sum(rows) from _days {f'where day >= {since}' if since else ''}")[0]
    with progress("Reading order lines", count) as advance:
        blocks = in_blocks(_select(run, table, keyed, since), edges, run.scratch, advance)

    def compared(cut: int | None) -> Iterator[tuple[pa.Table, tuple[str, ...]]]:
        for lines, rows in map_ahead(_marked, blocks):
            if cut and micros_of(lines[:1])[0] >= cut * DAY_MICROS:
                if harmless:  # It has an entry for each earlier block.
                    save_checkpoint(run, spec, Checkpoint(cut, past, _as_scored(pa.concat_tables(harmless))))
                cut = None
            features = build_features(rows, spec.numeric, spec.settings, spec.timezone, spec.categories, past)
            sizes = [name for name in ("quantity", "price", "amount") if name in rows and name != run.settings.entity]
            block = with_features(lines.drop_columns(sizes), features)
            harmless.append(block.filter(block["_harmless"]))
            yield block, features.names

    with progress("Comparing with the past", count) as advance:
        for block, names in ahead(compared(cut)):  # noqa: B007
            spool.append(block)
            advance(len(block))
    rows = spool.read([*IN_MEMORY, *filter(None, [run.settings.entity])])
    entities = entities_of(rows, run.settings.entity)
    rows["_recent"] = _recent(rows, run.settings, now)
    return rows, StoredLines(spool, names, entities, rows.pop("_finite").to_numpy(bool))


def _as_scored(lines: pa.Table) -> pa.Table:
    return lines.set_column(lines.column_names.index("_new"), "_new", pa.repeat(False, len(lines)))


def _select(run: DetectorRun, table: str, keyed: str, since: int | None) -> pa.RecordBatchReader:
    """The lines from the day `since`, and those without a time."""
    columns = [sql.name(name) for name, kind in table_columns(run.db, table).items() if kind in ("VARCHAR", "DOUBLE")]
    unread = f"where time >= to_timestamp({since * DAY_SECONDS}) or time is null" if since else ""
    query = f"""
        with {earlier_scores(run.name)}
        select {", ".join(columns)}, time, label::float as label, _key,
            if(_known, null, coalesce(_scored, 0))::int as _scored,
            _verdict::enum('real', 'harmless') as _verdict, coalesce(_harmless, false) as _harmless
        from ({keyed}) left join scored using (_key) left join labelled using (_key) {unread}
    """
    return sql.batches(run.db, run.db.sql(query), READ_LINES)


def _marked(fetch: Callable[[], pa.Table]) -> tuple[pa.Table, pd.DataFrame]:
    """With `_copy` and `_new`, in Arrow and in pandas. Identical lines are neighbours, and are counted from 1."""
    lines = fetch()
    keys, places = lines["_key"].to_numpy(), np.arange(len(lines), dtype=np.int32)
    firsts = places.copy()
    firsts[1:][keys[1:] == keys[:-1]] = 0
    copies = pa.array(places - np.maximum.accumulate(firsts) + np.int32(1))
    new = pc.fill_null(pc.greater(copies, lines["_scored"]), False)
    lines = lines.drop_columns("_scored").append_column("_copy", copies).append_column("_new", new)
    return lines, lines.to_pandas(split_blocks=True)


def _recent(lines: pd.DataFrame, settings: DetectorSettings, now: datetime | None) -> NDArray[np.bool_]:
    """The lines that have a score and lie in their entity's window, which ends no later than `now`."""
    recent = np.zeros(len(lines), bool)
    scored = np.flatnonzero(~lines["_new"] & (lines["time"] <= pd.to_datetime(now or pd.NaT, utc=True)))
    groups = [scored]
    if settings.entity:
        codes = pd.factorize(lines[settings.entity])[0][scored]
        groups = [scored[mine] for mine in pd.Series(codes).groupby(codes).indices.values()]
    micros = lines["time"].array.asi8
    for mine in filter(len, groups):
        start = bisect_right(mine, micros[mine[-1]] - int(settings.window_days * 86_400e6), key=micros.__getitem__)
        recent[mine[max(min(start, len(mine) - SHORTEST_WINDOW), 0) :]] = True
    return recent
