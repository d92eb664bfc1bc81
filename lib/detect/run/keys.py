"""Recognising the rows that already have a score. Only the days that changed are compared row by row."""

import duckdb

from nightmill.lib.core import sql
from nightmill.lib.detect.features.shape import IDENTITY
from nightmill.lib.detect.freshness import Days

DAY_SECONDS = 86_400
DAY = f"coalesce(epoch_us(time) // {DAY_SECONDS * 10**6}, -1)"
"""Rows without a time count as one day."""
PEAKS_PER_INCIDENT = 3
"""So many rows of a harmless incident stand for it."""
OPTIONAL = {"time": "timestamptz", "row_id": "varchar", "label": "integer"}


def earlier_scores(name: str) -> str:
    """Two common table expressions. By `_key`, how many copies of a row have a score, and the verdict on its incident.

    Unchanged days need no count. The name is not bound, since DuckDB would then hold the query's whole result.
    """
    return f"""
        scored as (
            select row_key as _key, count(*) as _scored from _published
            where detector = {sql.literal(name)} and {DAY} not in (from _unchanged)
            group by row_key
        ), labelled as (
            select row_key as _key, any_value(verdict) as _verdict, any_value({DAY}) as _day,
                bool_or(peak <= {PEAKS_PER_INCIDENT} and verdict = 'harmless') as _harmless
            from (
                select *, row_number() over (partition by incident_id order by own_score desc) as peak
                from _published join _verdicts using (incident_id) where detector = {sql.literal(name)}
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
    days = _find_unchanged_days(
        db, name, rows, hashed, "amount" if "amount" in columns.keys() - hashed else "0", before
    )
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
    db: duckdb.DuckDBPyConnection, name: str, rows: str, columns: dict[str, str], amount: str, before: Days
) -> Days:
    """The days of the query `rows`, which also go into the table `_days`, with a checksum of each day's `amount`.

    There, `scored` marks the days that are as `before` and have all their scores. `_unchanged` gets those of them
    that have no verdict.
    """
    known = {"day": list(before), "rows": [count for count, _ in before.values()]}
    known |= {"hashes": [total for _, total in before.values()]}
    db.execute(
        f"""
        create or replace table _days as
        with counted as (
            select day, count(*) as rows, sum(_hash) as hashes, sum(hash(_hash, _amount)) as amounts,
                bool_or(try_cast(label as double) = 1) as frauds
            from (select {DAY} as day, {_quick_hash(columns)} as _hash, {amount} as _amount, label from ({rows}))
            group by day
        ), published as (
            select {DAY} as day, count(*) as scores, count(verdict) as verdicts
            from _published left join _verdicts using (incident_id) where detector = $name group by all
        ), known as (
            select unnest($day::bigint[]) as day, unnest($rows::bigint[]) as rows, unnest($hashes::hugeint[]) as hashes,
                true as same
        )
        select counted.*, coalesce(same and scores >= counted.rows, false) as scored, verdicts
        from counted left join published using (day) left join known using (day, rows, hashes)
        """,
        {"name": name, **known},
    )
    db.execute("create or replace table _unchanged as select day from _days where scored and verdicts = 0")
    counted = db.sql("select day, rows, hashes from _days order by day").fetchall()
    return {day: (count, total) for day, count, total in counted}
