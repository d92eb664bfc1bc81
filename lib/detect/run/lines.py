"""Reading order lines. Each is scored against earlier lines, so all are kept in memory, in compact types."""

from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nightmill.lib.core import sql
from nightmill.lib.core.memory import release_memory
from nightmill.lib.detect.features import transactions
from nightmill.lib.detect.run.inputs import DetectorRun
from nightmill.lib.detect.run.keys import EARLIER, table_columns
from nightmill.lib.detect.run.rows import SHORTEST_WINDOW
from nightmill.lib.detect.settings import DetectorSettings

IDS = ("row_id", "event_id")


def read_lines(run: DetectorRun, table: str, keyed: str, now: datetime | None) -> pd.DataFrame:
    """All lines in time order, marked as by `read_rows`. Text that repeats is dictionary-encoded."""
    used = {*transactions.NEEDED, *transactions.OPTIONAL, *IDS, run.settings.entity} - {"time"}
    columns = [
        sql.name(column)
        for column, kind in table_columns(run.db, table).items()
        if column in used or (kind == "DOUBLE" and column != "label")
    ]
    fetched = run.db.sql(
        f"""
        with {EARLIER}
        select {", ".join(columns)}, time, label::float as label, _key, _known,
            coalesce(_scored, 0)::int as _scored, _verdict::enum('real', 'harmless') as _verdict,
            coalesce(_harmless, false) as _harmless
        from ({keyed}) left join scored using (_key) left join labelled using (_key)
        """,
        params={"name": run.name},
    ).to_arrow_table()
    parts = dict(zip(fetched.column_names, fetched.columns, strict=True))
    del fetched
    order = pc.sort_indices(
        pa.table({column: parts[column].combine_chunks() for column in ("time", "_key", "label")}),
        [(column, "ascending") for column in ("time", "_key", "label")],
    ).to_numpy()
    lines = pd.DataFrame({column: _compact(column, parts.pop(column), order) for column in list(parts)}, copy=False)
    lines["_copy"] = _copies(lines["_key"].to_numpy())
    lines["_new"] = ~lines.pop("_known") & (lines["_copy"] > lines.pop("_scored"))
    lines["_recent"] = _recent(lines, run.settings, now)
    release_memory()
    return lines


def _compact(name: str, column: pa.ChunkedArray, order: NDArray[np.uint64]) -> pd.Series:
    release_memory()
    if not pa.types.is_string(column.type):
        return column.combine_chunks().take(order).to_pandas()
    text = column.cast(pa.large_string())
    if name in IDS:
        return text.take(order).to_pandas()
    # A categorical would make a Python object of each order's id.
    coded = text.dictionary_encode()
    codes = pa.chunked_array([chunk.indices for chunk in coded.chunks], pa.int32()).combine_chunks().take(order)
    names = coded.chunks[-1].dictionary if coded.chunks else pa.array([], pa.large_string())
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.DictionaryArray.from_arrays(codes, names)))


def _copies(keys: NDArray[np.int64]) -> NDArray[np.int32]:
    """Identical lines are neighbours, and are counted from 1."""
    places = np.arange(len(keys), dtype=np.int32)
    firsts = places.copy()
    firsts[1:][keys[1:] == keys[:-1]] = 0
    return places - np.maximum.accumulate(firsts) + np.int32(1)


def _recent(lines: pd.DataFrame, settings: DetectorSettings, now: datetime | None) -> NDArray[np.bool_]:
    """The lines that have a score and lie in their entity's window, which ends no later than `now`."""
    recent = np.zeros(len(lines), bool)
    scored = np.flatnonzero(~lines["_new"] & (lines["time"] <= pd.to_datetime(now or pd.NaT, utc=True)))
    groups = [scored]
    if settings.entity:
        codes = pd.factorize(lines[settings.entity])[0][scored]
        groups = [scored[mine] for mine in pd.Series(codes).groupby(codes).indices.values()]
    micros = lines["time"].astype("int64").to_numpy()
    for mine in filter(len, groups):
        start = np.searchsorted(micros[mine], micros[mine[-1]] - int(settings.window_days * 86_400e6), "right")
        recent[mine[max(min(int(start), len(mine) - SHORTEST_WINDOW), 0) :]] = True
    return recent
