"""Recognising the rows that already have a score. Only the days that changed are compared row by row."""

import duckdb
import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.detect.features.shape import IDENTITY
from nightmill.lib.detect.freshness import Days

DAY = f"coalesce(epoch_us(time) // {86_400 * 10**6}, -1)"
"""Rows without a time count as one day."""
PEAKS_PER_INCIDENT = 3
"""So many rows of a harmless incident stand for it."""
OPTIONAL = {"time": "timestamptz", "row_id": "varchar", "label": "integer"}

# By `_key`, how many copies of a row have a score, and the verdict on its incident. Unchanged days need no count.
EARLIER = f"""
scored as (
    select row_key as _key, count(*) as _scored from _published
    where detector = $name and {DAY} not in (from _unchanged) group by row_key
), labelled as (
    select row_key as _key, any_value(verdict) as _verdict, bool_or(peak and verdict = 'harmless') as _harmless
    from (
        select *, row_number() over (partition by incident_id order by own_score desc) <= {PEAKS_PER_INCIDENT} as peak
        from _published join _verdicts using (incident_id) where detector = $name
    )
    group by row_key
)
"""


def keyed_rows(db: duckdb.DuckDBPyConnection, name: str, table: str, before: Days) -> tuple[str, Days]:
    """A query for the table's rows, and its days. `_key` is a digest of a row's values, without its label.

    `_known` marks the rows of the days that are as they were `before`. The query holds until the next call.
    """
    columns = table_columns(db, table)
    if IDENTITY in columns:
        fields = db.sql(f"select {IDENTITY}.* from {sql.name(table)}").columns
        hashed = {column: f"{IDENTITY}.{sql.name(column)}" for column in sorted(fields)}
    else:
        # An event's price stands for its amount, so that the keys of scores from before there were amounts still hold.
        unhashed = {"label", "amount"} if table == "events" else {"label"}
        hashed = {column: sql.name(column) for column in sorted(columns.keys() - unhashed)}
    extra = "".join(f", null::{kind} as {column}" for column, kind in OPTIONAL.items() if column not in columns)
    rows = f"select *{extra} from {sql.name(table)}"
    days = _find_unchanged_days(db, name, rows, hashed, before)
    # The same text as that of the time with its zone, at a fraction of the cost.
    texts = hashed | {"time": "make_timestamp(epoch_us(time)) || '+00'"}
    cells = ", ".join(f"{sql.literal(column)} || ({texts[column]})" for column in hashed)
    key = f"if(_known, {_quick_hash(hashed)}, md5_number_lower(concat_ws(chr(31), {cells})))"
    known = f"select *, {DAY} in (from _unchanged) as _known from ({rows})"
    kept = f"* exclude ({IDENTITY})" if IDENTITY in columns else "*"
    return f"select {kept}, ({key} >> 1)::bigint as _key from ({known})", days


def table_columns(db: duckdb.DuckDBPyConnection, table: str) -> dict[str, str]:
    return {column: kind for column, kind, *_ in db.execute(f"describe {sql.name(table)}").fetchall()}


def _quick_hash(columns: dict[str, str]) -> str:
    """Many times faster than MD5. Should a new DuckDB change it, all days are compared row by row for one run."""
    return f"hash(hash({sql.literal(repr(list(columns)))}, {', '.join(columns.values())}))"


def _find_unchanged_days(
    db: duckdb.DuckDBPyConnection, name: str, rows: str, columns: dict[str, str], before: Days
) -> Days:
    """The days of the query `rows`. The table `_unchanged` gets those that are as `before`, and without a verdict."""
    counted = db.sql(f"select {DAY}, count(*), sum({_quick_hash(columns)}) from ({rows}) group by all order by all")
    days = {day: (count, total) for day, count, total in counted.fetchall()}
    published = db.sql(
        f"""
        select {DAY}, count(*) from _published left join _verdicts using (incident_id)
        where detector = ? group by all having count(verdict) = 0
        """,
        params=[name],
    ).fetchall()
    unchanged = [
        day for day, scores in published if day in days and days[day] == before.get(day) and scores >= days[day][0]
    ]
    db.execute("drop table if exists _unchanged")
    db.from_arrow(pa.table({"day": pa.array(unchanged, pa.int64())})).create("_unchanged")
    return days
