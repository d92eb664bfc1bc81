"""The rows that each built-in section of the report shows, and the incidents that need attention."""

import shlex
from collections import defaultdict
from datetime import timedelta
from typing import Any

from duckdb import DuckDBPyConnection

from nightmill.lib.core import sql
from nightmill.lib.core.masking import mask_quoted
from nightmill.lib.report.section import Alarm, InService
from nightmill.lib.store.query import item_titles, rows_of

DAY = timedelta(days=1)
MOST_OPEN, MOST_EARLIER, MOST_NAMED = 500, 10, 3


def rejects(db: DuckDBPyConnection, _: InService) -> dict[str, Any]:
    query = """
        select table_name, count(*) as rows, max((file, line, reason))[3] as reason, max(file) as file
        from rejects group by table_name order by rows desc
    """
    rejected = [row | {"reason": mask_quoted(row["reason"])} for row in rows_of(db, "rejects", query)]
    return {"rejects": rejected, "waiting": rows_of(db, "waiting_rows", "from waiting_rows")}


def segments(db: DuckDBPyConnection, _: InService) -> dict[str, Any]:
    return {"segments": rows_of(db, "segments", "from segments order by size desc limit 20")}


def lists(db: DuckDBPyConnection, _: InService) -> dict[str, Any]:
    query = f"""
        from recommendations left join ({item_titles(db)}) using (item_id)
        where rank <= 5
            and user_id in (select user_id from recommendations where rank = 1 order by md5(user_id) limit 3)
        order by user_id, rank
    """
    return {"lists": rows_of(db, "recommendations", query)}


def incidents(db: DuckDBPyConnection, served: InService) -> dict[str, Any]:
    opened, earlier = _incidents(served, MOST_OPEN), _incidents(served, MOST_EARLIER, is_open=False)
    ids, series = ", ".join(sql.literal(row["incident_id"]) for row in [*opened, *earlier]), defaultdict(list)
    query = f"from incident_series where list_contains([{ids}]::varchar[], incident_id) order by time"
    for point in rows_of(db, "incident_series", query):
        series[point["incident_id"]].append(point)
    return {"open_incidents": opened, "earlier_incidents": earlier, "series": dict(series)}


def incident_alarms(served: InService) -> list[Alarm]:
    if not (opened := _incidents(served, MOST_NAMED)):
        return []
    total = opened[0]["total"]
    details = [
        f"{row['entity'] or row['order_id'] or row['detector']}: {row['reason']} (`{row['incident_id']}`)"
        for row in opened
    ]
    details += [f"And {total - len(opened):,} more, which the report lists."] if total > len(opened) else []
    details += ["Look at each, then settle it with `nightmill label ID real` or `nightmill label ID harmless`."]
    title = f"{total:,} incidents are new or still going on" if total > 1 else "An incident is new or still going on"
    return [Alarm(title, details, shlex.join(["nightmill", "show", "incident", opened[0]["incident_id"]]))]


def _incidents(served: InService, limit: int, *, is_open: bool = True) -> list[dict[str, Any]]:
    """The strongest first. An incident is open until it has a label, if the last day's releases found it or it lasted
    into the last day of the data."""
    latest, labels = served.history[-1], served.extra
    first = min(release.number for release in served.history if latest.created - release.created < DAY * 0.95)
    ids, since = ", ".join(map(sql.literal, labels)), (latest.as_of or latest.created) - DAY
    with sql.connect() as db:
        found = db.sql(f"""
            select *, count(*) over () as total
            from {sql.parquet_files([str(served.release.table("incidents"))])}
            where {is_open} = (
                not hindsight and not list_contains([{ids}]::varchar[], incident_id)
                and (release >= {first:d} or coalesce("end" >= {sql.literal(since.isoformat())}::timestamptz, false))
            )
            order by rows = 0 and {is_open} desc, peak_score desc, incident_id limit {limit:d}
        """)
        rows = [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]
    return [row | {"label": labels.get(row["incident_id"])} for row in rows]
