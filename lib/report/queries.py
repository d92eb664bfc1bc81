"""The few rows that each section of the report shows. Each function is a `ReportSection.data`."""

from collections.abc import Mapping, Sequence
from typing import Any

from duckdb import DuckDBPyConnection

from nightmill.lib.core import sql
from nightmill.lib.core.masking import mask_quoted
from nightmill.lib.core.now import find_now
from nightmill.lib.detect.settings import DetectorSettings
from nightmill.lib.store.query import item_titles, table_names

INCIDENTS = """
    with latest as (
        select detector, max(time) filter (coalesce(time <= now, true)) as newest
        from anomaly_scores left join _nows using (detector)
        group by detector
    )
    select *, count(*) over () as total, count(*) filter (open) over () as total_open
    from (
        select *, not hindsight and label is null and coalesce("end" >= newest - interval 1 day, true) as open
        from incidents left join latest using (detector)
    )
    qualify row_number() over (partition by detector order by open desc, rows = 0 desc, peak_score desc) <= 4
    order by open desc, detector, peak_score desc
    limit 20
"""


def first_rows(db: DuckDBPyConnection, _: object, outputs: Sequence[str]) -> dict[str, Any]:
    return {"tables": {table: _rows(db, table, f"from {sql.name(table)} limit 10") for table in outputs}}


def rejects(db: DuckDBPyConnection, *_: object) -> dict[str, Any]:
    query = """
        select table_name, count(*) as rows, max((file, line, reason))[3] as reason, max(file) as file
        from rejects group by table_name order by rows desc
    """
    return {"rejects": [row | {"reason": mask_quoted(row["reason"])} for row in _rows(db, "rejects", query)]}


def segments(db: DuckDBPyConnection, *_: object) -> dict[str, Any]:
    return {"segments": _rows(db, "segments", "from segments order by size desc limit 20")}


def incidents(db: DuckDBPyConnection, detectors: Mapping[str, DetectorSettings], *_: object) -> dict[str, Any]:
    nows = [
        {"detector": name, "now": find_now(db, {detector.table} & set(table_names(db)), detector.machine)}
        for name, detector in detectors.items()
    ]
    shape = "struct(detector text, now timestamptz)[]"
    db.execute(f"create table _nows as select unnest(?::{shape}, recursive := true)", [nows])
    rows = _rows(db, "incidents", INCIDENTS)
    count = rows[0]["total_open"] if rows else 0
    return {"incidents": rows, "attention": [f"Incidents of the last day without a label: {count:,}."] if count else []}


def lists(db: DuckDBPyConnection, *_: object) -> dict[str, Any]:
    query = f"""
        from recommendations left join ({item_titles(db)}) using (item_id)
        where rank <= 5
            and user_id in (select user_id from recommendations where rank = 1 order by md5(user_id) limit 3)
        order by user_id, rank
    """
    return {"lists": _rows(db, "recommendations", query)}


def _rows(db: DuckDBPyConnection, table: str, query: str) -> list[dict[str, Any]]:
    """There are none if `table` is not in service."""
    return list(db.sql(query).to_arrow_table().to_pylist()) if table in table_names(db) else []
