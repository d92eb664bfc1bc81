"""Reading from the lake the rows that a detector needs tonight."""

from datetime import datetime
from difflib import get_close_matches

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from nightmill.lib.core import sql
from nightmill.lib.core.errors import ConfigError, UserError
from nightmill.lib.detect.features import transactions
from nightmill.lib.detect.model import series
from nightmill.lib.detect.run.inputs import DetectorRun
from nightmill.lib.detect.run.keys import OPTIONAL, earlier_scores, table_columns
from nightmill.lib.detect.settings import ALL_COLUMNS, DetectorSettings

SHORTEST_WINDOW = 1000
"""A baseline reaches back beyond its window until it has this many rows."""
DENSE_ROWS = 3000
"""A machine's baseline takes this many of its latest rows, and before those one row per quarter of an hour."""


def numeric_columns(db: duckdb.DuckDBPyConnection, settings: DetectorSettings) -> list[str]:
    """The columns that features may use, once the tables are known to suit the settings."""
    for table in settings.tables():
        columns = table_columns(db, table)
        needed = [*filter(None, [settings.entity]), *(transactions.NEEDED if settings.scores_transactions else ())]
        for column in needed:
            if column not in columns:
                near = [name for name in columns if name.lower() == column.lower()]
                near += get_close_matches(column, columns)
                hint = f"Did you mean '{near[0]}'?" if near else f"It has {', '.join(columns)}."
                raise ConfigError(f"The table '{table}' has no column '{column}'. {hint}")
    reserved = {*OPTIONAL, settings.entity}
    columns = table_columns(db, settings.table)
    numeric = sorted(name for name, kind in columns.items() if kind == "DOUBLE" and name not in reserved)
    if not numeric and settings.features == (ALL_COLUMNS,) and not settings.scores_transactions:
        raise UserError(f"The table '{settings.table}' has no numeric column to score. It has {', '.join(columns)}.")
    return numeric


def read_rows(run: DetectorRun, table: str, keyed: str, now: datetime | None) -> pd.DataFrame:
    """The rows of `table` that the detector needs tonight, in time order. `keyed` is from `keyed_rows`.

    `_copy` counts identical rows, `_new` marks those without a score, and `_recent` those in their entity's window.
    `_verdict` is the user's verdict on the row's incident, and `_harmless` marks the peaks of harmless incidents.
    `fit_on` is read whole, and a series as far back as its new rows need. Rows after `now` get a window of their own.
    """
    settings = run.settings
    entity = sql.name(settings.entity) if settings.entity else "null::int"
    query = f"""
        with {earlier_scores(run.name)}, counted as (
            select _place, _key, {entity} as _entity, epoch(time) as _second, label is not null as _labelled,
                coalesce(time > $now::timestamptz, false) as _ahead,
                row_number() over (partition by _key order by label) as _copy,
                not _known and _copy > coalesce(_scored, 0) as _new
            from (select *, row_number() over () - 1 as _place from _spooled) left join scored using (_key)
        ), dated as (
            select *,
                $thin and _second = min(_second) over (partition by _entity, floor(_second / {series.SLOT_SECONDS}))
                    as _opens,
                min(_second) filter (_new) over (partition by _entity) - _second as _before,
                row_number() over latest as _age,
                _second is null or _age <= {SHORTEST_WINDOW} or (
                    first(_second) over latest - _second < $seconds and (not $thin or _age <= {DENSE_ROWS} or _opens)
                ) as _recent
            from counted
            window latest as (partition by _entity, _new, _ahead order by _second desc, _key)
        )
        select _place, _copy, _new, _recent, _verdict, coalesce(_harmless, false) as _harmless
        from dated left join labelled using (_key)
        where $whole or _new or _labelled or _verdict is not null or (_recent and $trailing) or (
            $thin and _before <= if(_age <= {series.HISTORY_ROWS}, _before, if(_opens, {series.HISTORY_SECONDS}, 0))
        )
        order by _second, _key, _copy
    """
    values = {
        "now": now,
        "seconds": settings.window_days * 86_400,
        "thin": settings.follows_time and "time" in table_columns(run.db, table),
        "whole": table == settings.fit_on,
        "trailing": settings.fit_on is None,
    }
    # The windows need a few narrow columns. The wide rows stay out of memory, and are fetched a column at a time.
    file = run.scratch / "rows.parquet"
    run.db.sql(keyed).write_parquet(str(file), compression="uncompressed")
    run.db.execute(f"create or replace view _spooled as from {sql.parquet_files([str(file)])}")
    with pq.ParquetFile(file) as stored:
        chosen = run.db.sql(query, params=values).to_arrow_table()
        wide = {column: stored.read([column])[0].take(chosen["_place"]) for column in stored.schema_arrow.names}
    return pa.table(wide | dict(zip(chosen.column_names, chosen.columns, strict=True))).to_pandas(split_blocks=True)
