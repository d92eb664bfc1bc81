"""Telling which days of a table hold no new row, so that only the others are compared row by row."""

from datetime import timedelta

import duckdb
import pyarrow as pa
from pydantic import TypeAdapter

from nightmill.lib.core import sql
from nightmill.lib.store.releases import ReleaseFolder

Days = dict[int, tuple[int, int]]
"""By day since 1970, a table's number of rows and the sum of their hashes."""

DAYS = TypeAdapter(dict[str, Days])
FILE = "days.json"
DAY = f"coalesce(epoch_us(time) // {timedelta(days=1) // timedelta(microseconds=1)}, -1)"
"""Rows without a time count as one day."""


def read_days(release: ReleaseFolder | None) -> dict[str, Days]:
    """By detector, its table as the release left it, with a score for every row."""
    return DAYS.validate_json((release.path / FILE).read_bytes()) if release and (release.path / FILE).exists() else {}


def write_days(draft: ReleaseFolder, days: dict[str, Days]) -> None:
    (draft.path / FILE).write_bytes(DAYS.dump_json(days))


def quick_hash(columns: list[str]) -> str:
    """It is many times faster than a row's digest. Should it change with DuckDB's version, no day matches once."""
    return f"hash(hash({sql.literal(repr(columns))}, {', '.join(map(sql.name, columns))}))"


def settle_days(db: duckdb.DuckDBPyConnection, name: str, rows: str, columns: list[str], before: Days) -> Days:
    """The days of the query `rows`. The table `_settled` gets those that are as `before`, and without a verdict."""
    counted = db.sql(f"select {DAY}, count(*), sum({quick_hash(columns)}) from ({rows}) group by all order by all")
    days = {day: (count, total) for day, count, total in counted.fetchall()}
    published = db.sql(
        f"""
        select {DAY}, count(*) from _published left join _verdicts using (incident_id)
        where detector = ? group by all having count(verdict) = 0
        """,
        params=[name],
    ).fetchall()
    settled = [
        day for day, scores in published if day in days and days[day] == before.get(day) and scores >= days[day][0]
    ]
    db.execute("drop table if exists _settled")
    db.from_arrow(pa.table({"day": pa.array(settled, pa.int64())})).create("_settled")
    return days
