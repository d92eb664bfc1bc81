"""Reading a detector's rows from the lake, and telling the new ones from those that have a score in service."""

from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import get_close_matches

import duckdb
import pandas as pd
from pydantic import TypeAdapter

from nightmill.lib.detect import transactions
from nightmill.lib.detect.settings import ALL_COLUMNS, DetectorSettings
from nightmill.lib.detect.tables import SCORES
from nightmill.lib.errors import ConfigError, UserError
from nightmill.lib.store import sql
from nightmill.lib.store.outputs import HISTORIES
from nightmill.lib.store.releases import ReleaseFolder
from nightmill.tasks.job import Job

HISTORY = HISTORIES["anomaly_scores"]
LINEAGE = TypeAdapter(dict[int, datetime])
SHORTEST_WINDOW = 1000
"""A baseline reaches back beyond its window until it has this many rows."""
OPTIONAL = {"time": "timestamptz", "row_id": "varchar", "label": "integer"}


@dataclass(frozen=True)
class Past:
    """What this run builds on. A trial builds on nothing, so that it scores and evaluates the whole table."""

    release: ReleaseFolder | None
    lineage: dict[int, datetime]
    """That release and those that it built on, with the times of their runs. A rolled-back one is not among them."""

    @classmethod
    def of(cls, job: Job) -> "Past":
        if job.trial or job.previous is None:
            return cls(None, {})
        return cls(job.previous, LINEAGE.validate_json((job.previous.path / "lineage.json").read_bytes()))

    def hand_on(self, job: Job) -> None:
        lineage = {**self.lineage, job.number: datetime.now(UTC)}
        (job.draft.path / "lineage.json").write_bytes(LINEAGE.dump_json(lineage))


def connect(job: Job, past: Past) -> duckdb.DuckDBPyConnection:
    """The job's connection, with a view `_published` of the scores that `past` stands for."""
    lake = job.workspace.lake
    version = lake.version(HISTORY)
    history = {} if version is None else {HISTORY: version}
    db = lake.connect({**job.inputs, **history}, job.as_of)
    if history:
        in_service = f"list_contains({sorted(past.lineage)}::bigint[], release)"
        db.execute(f"create view _published as from {HISTORY} where {in_service}")
    else:
        db.from_arrow(SCORES.empty_table()).create("_published")
    return db


def numeric_columns(db: duckdb.DuckDBPyConnection, settings: DetectorSettings) -> list[str]:
    """The columns that features may use, once the tables are known to suit the settings."""
    for table in settings.tables():
        columns = _columns(db, table)
        needed = [*filter(None, [settings.entity]), *(transactions.NEEDED if settings.scores_transactions else ())]
        for column in needed:
            if column not in columns:
                near = [name for name in columns if name.lower() == column.lower()] or get_close_matches(
                    column, columns
                )
                hint = f"Did you mean '{near[0]}'?" if near else f"It has {', '.join(columns)}."
                raise ConfigError(f"The table '{table}' has no column '{column}'. {hint}")
    reserved = {*OPTIONAL, settings.entity}
    columns = _columns(db, settings.table)
    numeric = sorted(name for name, kind in columns.items() if kind == "DOUBLE" and name not in reserved)
    if not numeric and settings.features == (ALL_COLUMNS,) and not settings.scores_transactions:
        raise UserError(f"The table '{settings.table}' has no numeric column to score. It has {', '.join(columns)}.")
    return numeric


def read_rows(db: duckdb.DuckDBPyConnection, name: str, settings: DetectorSettings, table: str) -> pd.DataFrame:
    """The rows of `table` that the detector needs tonight, in time order.

    `_key` is a digest of a row's values, without its label. `_copy` counts identical rows, `_new` marks those
    without a score, and `_recent` those in their entity's window. All of `fit_on` is read.
    """
    columns = _columns(db, table)
    cells = ", ".join(f"{sql.literal(column)} || {sql.name(column)}" for column in sorted(columns) if column != "label")
    extra = "".join(f", null::{kind} as {column}" for column, kind in OPTIONAL.items() if column not in columns)
    entity = sql.name(settings.entity) if settings.entity else "null::int"
    rows = db.sql(
        f"""
        with keyed as (
            select *{extra}, (md5_number_lower(concat_ws(chr(31), {cells})) >> 1)::bigint as _key
            from {sql.name(table)}
        ), scored as (
            select row_key as _key, count(*) as _scored from _published where detector = $name group by row_key
        ), counted as (
            select *, row_number() over (partition by _key order by label) as _copy,
                _copy > coalesce(_scored, 0) as _new
            from keyed left join scored using (_key)
        ), dated as (
            select * exclude (_scored),
                time is null or row_number() over latest <= $shortest
                    or epoch(first(time) over latest) - epoch(time) < $seconds as _recent
            from counted
            window latest as (partition by {entity}, _new order by time desc, _key)
        )
        from dated
        where $whole or _new or label is not null or (_recent and $trailing)
        order by time, _key, _copy
        """,
        params={
            "name": name,
            "shortest": SHORTEST_WINDOW,
            "seconds": settings.window_days * 86_400,
            "whole": table == settings.fit_on or settings.scores_transactions,
            "trailing": settings.fit_on is None,
        },
    ).to_arrow_table()
    return rows.to_pandas(self_destruct=True)


def newest_time(db: duckdb.DuckDBPyConnection, table: str) -> datetime | None:
    if "time" not in _columns(db, table):
        return None
    newest: datetime | None = db.sql(f"select max(time) from {sql.name(table)}").to_arrow_table()[0][0].as_py()
    return newest


def count_published(db: duckdb.DuckDBPyConnection, name: str) -> int:
    return int(db.execute("select count(*) from _published where detector = ?", [name]).fetchall()[0][0])


def _columns(db: duckdb.DuckDBPyConnection, table: str) -> dict[str, str]:
    return {column: kind for column, kind, *_ in db.execute(f"describe {sql.name(table)}").fetchall()}
