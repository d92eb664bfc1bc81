"""The queue of open incidents, for the report and for `status --check`."""

import shlex
from collections import Counter, defaultdict
from datetime import timedelta
from itertools import accumulate
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyConnection

from nightmill.lib.core import sql
from nightmill.lib.detect.tables import INCIDENTS
from nightmill.lib.report.section import Alarm, InService
from nightmill.lib.store.query import rows_of, titles_of

DAY = timedelta(days=1)
MOST_OPEN, MOST_EARLIER, MOST_NAMED = 500, 10, 3
DEPTHS = (10, 100)
"""The precision is given for so many cases from the top of the queue, and for all of it."""

Row = dict[str, Any]


def incidents(db: DuckDBPyConnection, served: InService) -> dict[str, Any]:
    opened, earlier = _cases(served, MOST_OPEN), _cases(served, MOST_EARLIER, is_open=False)
    ids, series = ", ".join(sql.literal(row["incident_id"]) for row in [*opened, *earlier]), defaultdict(list)
    query = f"from incident_series where list_contains([{ids}]::varchar[], incident_id) order by time"
    for point in rows_of(db, "incident_series", query):
        series[point["incident_id"]].append(point)
    return {
        "open_incidents": opened,
        "earlier_incidents": earlier,
        "series": dict(series),
        "titles": titles_of(db, [row["item_id"] for row in [*opened, *earlier]]),
        "precision": _precision(db, served, opened),
    }


def incident_alarms(served: InService) -> list[Alarm]:
    if not (opened := _cases(served, MOST_NAMED)):
        return []
    details = [f"{row['subject']}: {row['reason']} (`{row['incident_id']}`)" for row in opened]
    total, more = opened[0]["total"], opened[0]["cases"] - len(opened)
    details += [f"And {more:,} more, which the report lists."] if more else []
    details += ["Look at each, then settle it with `nightmill label ID real` or `nightmill label ID harmless`."]
    title = f"{total:,} incidents are new or still going on" if total > 1 else "An incident is new or still going on"
    if opened[0]["cases"] == 1 < total:
        title = f"One fault on {opened[0]['hosts']:,} machines is new or still going on"
    return [Alarm(title, details, shlex.join(["nightmill", "show", "incident", opened[0]["incident_id"]]))]


def _precision(db: DuckDBPyConnection, served: InService, opened: list[Row]) -> list[str]:
    """For each detector in the queue, how many of its cases to expect to be real, and on what grounds."""
    ids = ", ".join(map(sql.literal, served.extra))
    judged = rows_of(db, "incidents", f"from incidents where list_contains([{ids}]::varchar[], incident_id)")
    verdicts, lines = Counter((row["detector"], served.extra[row["incident_id"]]) for row in judged), []
    for name in dict.fromkeys(row["detector"] for row in opened):
        chances = [row["probability"] for row in opened if row["detector"] == name and row["probability"] is not None]
        expected, real, harmless = list(accumulate(chances)), verdicts[name, "real"], verdicts[name, "harmless"]
        parts = []
        if chances:
            tops = [f"{expected[n - 1]:.0f} of the first {n}" for n in DEPTHS if n < len(chances)]
            whole = f"{expected[-1]:.0f} of all {len(chances):,} ({expected[-1] / len(chances):.0%})"
            parts.append(f"going by past labels, expect about {', '.join([*tops, whole])} to be real")
        if (share := served.history[-1].metrics.get(f"{name}.expected_precision")) is not None:
            parts.append(f"about {share:.0%} of flagged rows should be real")
        if real + harmless:
            parts.append(f"of the {real + harmless:,} that you chose to label, you found {real:,} real")
        lines.append(f"Precision of {name}: {'; '.join(parts) or 'unknown until you label some of its incidents'}.")
    return lines


def _cases(served: InService, limit: int, *, is_open: bool = True) -> list[Row]:
    """Each case's strongest incident, with the `others` of its fault. Shared faults come first, then outages, then the
    likeliest and the strongest.

    An incident is open until it has a label, if the last day's releases found it or it lasted into the last day of the
    data.
    """
    latest, labels = served.history[-1], served.extra
    first = min(release.number for release in served.history if latest.created - release.created < DAY * 0.95)
    ids, since = ", ".join(map(sql.literal, labels)), sql.literal(str((latest.as_of or latest.created) - DAY))
    with sql.connect() as db:
        # A release of an earlier version lacks some columns.
        db.from_arrow(pa.Table.from_batches([], INCIDENTS)).create("nothing")
        found = db.sql(f"""
            with chosen as (
                from (from nothing union all by name from {sql.parquet_files([str(served.release.table("incidents"))])})
                where {is_open} = (
                    not hindsight and not list_contains([{ids}]::varchar[], incident_id)
                    and (release >= {first:d} or coalesce("end" >= {since}::timestamptz, false))
                )
            ), cases as (
                select list(chosen order by peak_score desc, entity, incident_id) as members,
                    count(distinct entity) as hosts
                from chosen group by coalesce(fault_id, incident_id)
            )
            select * exclude (members), members[2:] as others,
                count(*) over () as cases, (sum(len(members)) over ())::bigint as total
            from (select unnest(members[1]), members, hosts from cases)
            order by hosts > 1 and {is_open} desc, rows = 0 and {is_open} desc,
                coalesce(probability, 0.5) desc, peak_score desc, incident_id
            limit {limit:d}
        """)
        rows = [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]
    for row in rows:
        for incident in (row, *row["others"]):
            incident["label"] = labels.get(incident["incident_id"])
        row["subject"] = row["entity"] or (f"order {row['order_id']}" if row["order_id"] else row["detector"])
        row["subject"] += f" and {row['hosts'] - 1:,} more at once" if row["hosts"] > 1 else ""
    return rows
