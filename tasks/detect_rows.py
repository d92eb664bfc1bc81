"""Reading a detector's rows from the lake, and telling the new ones from those that have a score in service."""

from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import get_close_matches
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from nightmill.flows.engine.context import RunContext
from nightmill.lib.core import sql
from nightmill.lib.core.errors import ConfigError, UserError
from nightmill.lib.detect import series, transactions
from nightmill.lib.detect.budget import PEAK_SECONDS, WEEK, Peaks
from nightmill.lib.detect.settings import ALL_COLUMNS, HISTORY, DetectorSettings, DetectSettings
from nightmill.lib.detect.tables import SCORES
from nightmill.lib.store.releases import ReleaseFolder
from nightmill.tasks.detect_days import DAY, Days, quick_hash, settle_days

LINEAGE = TypeAdapter(dict[int, datetime])
SHORTEST_WINDOW = 1000
"""A baseline reaches back beyond its window until it has this many rows."""
DENSE_ROWS = 3000
"""Before a machine's latest so many rows, its baseline takes one from each slot."""
EXCUSES_EACH = 3
MEMORY = "450MB"
"""Beyond this DuckDB spills to the draft, and it clears that away when it closes."""
OPTIONAL = {"time": "timestamptz", "row_id": "varchar", "label": "integer"}

# A row of a settled day has a score, and its `_key` only orders it.
MARKED = f"""
scored as (
    select row_key as _key, count(*) as _scored from _published
    where detector = $name and {DAY} not in (from _settled) group by row_key
), judged as (
    select row_key as _key, any_value(verdict) as _verdict, bool_or(peak and verdict = 'harmless') as _excuse
    from (
        select *, row_number() over (partition by incident_id order by own_score desc) <= {EXCUSES_EACH} as peak
        from _published join _verdicts using (incident_id) where detector = $name
    )
    group by row_key
)
"""


@dataclass(frozen=True)
class Past:
    """What this run builds on. A trial builds on nothing, so that it scores and evaluates the whole table."""

    release: ReleaseFolder | None
    lineage: dict[int, datetime]
    """That release and those that it built on, with the times of their runs. A rolled-back one is not among them."""

    @classmethod
    def of(cls, context: RunContext[DetectSettings]) -> "Past":
        if context.trial or context.previous is None:
            return cls(None, {})
        return cls(context.previous, LINEAGE.validate_json((context.previous.path / "lineage.json").read_bytes()))

    def hand_on(self, context: RunContext[DetectSettings]) -> None:
        lineage = {**self.lineage, context.number: datetime.now(UTC)}
        (context.draft.path / "lineage.json").write_bytes(LINEAGE.dump_json(lineage))


def connect(context: RunContext[DetectSettings], past: Past) -> duckdb.DuckDBPyConnection:
    """The context's connection, with a view `_published` of the scores that `past` stands for."""
    lake = context.workspace.lake
    version = lake.version(HISTORY)
    history = {} if version is None else {HISTORY: version}
    db = lake.connect({**context.inputs, **history}, context.as_of)
    db.execute(f"set memory_limit = '{MEMORY}'; set temp_directory = {sql.literal(str(context.draft.path / 'spill'))}")
    if history:
        in_service = f"list_contains({sorted(past.lineage)}::bigint[], release)"
        db.execute(f"create view _published as from {HISTORY} where {in_service}")
    else:
        db.from_arrow(SCORES.empty_table()).create("_published")
    verdicts = {"incident_id": list(context.extra), "verdict": list(context.extra.values())}
    db.from_arrow(pa.table(verdicts, pa.schema(dict.fromkeys(verdicts, pa.string())))).create("_verdicts")
    return db


def numeric_columns(db: duckdb.DuckDBPyConnection, settings: DetectorSettings) -> list[str]:
    """The columns that features may use, once the tables are known to suit the settings."""
    for table in settings.tables():
        columns = table_columns(db, table)
        needed = [*filter(None, [settings.entity]), *(transactions.NEEDED if settings.scores_transactions else ())]
        for column in needed:
            if column not in columns:
                near = [name for name in columns if name.lower() == column.lower()] or get_close_matches(
                    column, columns
                )
                hint = f"Did you mean '{near[0]}'?" if near else f"It has {', '.join(columns)}."
                raise ConfigError(f"The table '{table}' has no column '{column}'. {hint}")
    reserved = {*OPTIONAL, settings.entity}
    columns = table_columns(db, settings.table)
    numeric = sorted(name for name, kind in columns.items() if kind == "DOUBLE" and name not in reserved)
    if not numeric and settings.features == (ALL_COLUMNS,) and not settings.scores_transactions:
        raise UserError(f"The table '{settings.table}' has no numeric column to score. It has {', '.join(columns)}.")
    return numeric


def keyed_rows(db: duckdb.DuckDBPyConnection, name: str, table: str, before: Days) -> tuple[str, Days]:
    """A query for the table's rows, and its days. `_key` is a digest of a row's values, without its label.

    `_known` marks the rows of the days that are as they were `before`. The query holds until the next call.
    """
    columns = table_columns(db, table)
    # An event's price stands for its amount, so that the keys of scores from before there were amounts still hold.
    valued = sorted(columns.keys() - ({"label", "amount"} if table == "events" else {"label"}))
    extra = "".join(f", null::{kind} as {column}" for column, kind in OPTIONAL.items() if column not in columns)
    rows = f"select *{extra} from {sql.name(table)}"
    days = settle_days(db, name, rows, valued, before)
    # The same text as that of the time with its zone, at a fraction of the cost.
    texts = {"time": "make_timestamp(epoch_us(time)) || '+00'"}
    cells = ", ".join(f"{sql.literal(column)} || ({texts.get(column, sql.name(column))})" for column in valued)
    key = f"if(_known, {quick_hash(valued)}, md5_number_lower(concat_ws(chr(31), {cells})))"
    known = f"select *, {DAY} in (from _settled) as _known from ({rows})"
    return f"select *, ({key} >> 1)::bigint as _key from ({known})", days


def read_rows(
    db: duckdb.DuckDBPyConnection,
    name: str,
    settings: DetectorSettings,
    table: str,
    keyed: str,
    spool: Path,
    now: datetime | None,
) -> pd.DataFrame:
    """The rows of `table` that the detector needs tonight, in time order. `keyed` is from `keyed_rows`.

    `_copy` counts identical rows, `_new` marks those without a score, and `_recent` those in their entity's window.
    `_verdict` is that on the row's incident, and `_excuse` marks the peaks of harmless ones. All of `fit_on` is read,
    and of a series the past that new rows need. Rows after `now` have a window of their own, and move no other.
    """
    entity = sql.name(settings.entity) if settings.entity else "null::int"
    # The windows need a few narrow columns. The wide rows wait on disk, and are fetched a column at a time.
    db.sql(keyed).write_parquet(str(spool), compression="uncompressed")
    file = sql.parquet_files([str(spool)])
    chosen = db.sql(
        f"""
        with {MARKED}, counted as (
            select _place, _key, {entity} as _entity, epoch(time) as _second, label is not null as _labelled,
                coalesce(time > $now::timestamptz, false) as _ahead,
                row_number() over (partition by _key order by label) as _copy,
                not _known and _copy > coalesce(_scored, 0) as _new
            from (select *, row_number() over () - 1 as _place from {file}) left join scored using (_key)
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
        select _place, _copy, _new, _recent, _verdict, coalesce(_excuse, false) as _excuse
        from dated left join judged using (_key)
        where $whole or _new or _labelled or _verdict is not null or (_recent and $trailing) or (
            $thin and _before <= if(_opens, {series.LEVEL_SECONDS + 2 * series.BLOCK_SECONDS}, {series.MEMORY_SECONDS})
        )
        order by _second, _key, _copy
        """,
        params={
            "name": name,
            "now": now,
            "seconds": settings.window_days * 86_400,
            "thin": settings.follows_time and "time" in table_columns(db, table),
            "whole": table == settings.fit_on,
            "trailing": settings.fit_on is None,
        },
    ).to_arrow_table()
    with pq.ParquetFile(spool) as stored:
        wide = {column: stored.read([column])[0].take(chosen["_place"]) for column in stored.schema_arrow.names}
    spool.unlink()
    return pa.table(wide | dict(zip(chosen.column_names, chosen.columns, strict=True))).to_pandas(split_blocks=True)


def published_peaks(db: duckdb.DuckDBPyConnection, name: str, since: float) -> dict[str, Peaks]:
    """By entity, from a week before the second `since`. What the user called real does not count against the budget."""
    peaks = db.sql(
        f"""
        select coalesce(entity, '') as entity, floor(epoch(time) / {PEAK_SECONDS}) as slot, max(own_score) as score
        from _published anti join (from _verdicts where verdict = 'real') using (incident_id)
        where detector = $name and epoch(time) >= $since group by all order by slot
        """,
        params={"name": name, "since": since - WEEK - series.BLOCK_SECONDS},
    ).df()
    return {entity: Peaks(own["slot"].to_numpy(), own["score"].to_numpy()) for entity, own in peaks.groupby("entity")}


def count_published(db: duckdb.DuckDBPyConnection, name: str) -> int:
    return int(db.execute("select count(*) from _published where detector = ?", [name]).fetchall()[0][0])


def table_columns(db: duckdb.DuckDBPyConnection, table: str) -> dict[str, str]:
    return {column: kind for column, kind, *_ in db.execute(f"describe {sql.name(table)}").fetchall()}
