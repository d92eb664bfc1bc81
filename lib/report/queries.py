"""The rows that each built-in section of the report shows."""

from typing import Any

from duckdb import DuckDBPyConnection

from nightmill.lib.core.masking import mask_quoted
from nightmill.lib.recommend.evaluation.lift_verdict import lift_sentence, main_row
from nightmill.lib.report.section import InService
from nightmill.lib.store.query import item_titles, rows_of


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
    lift = rows_of(db, "list_lift", 'from list_lift order by "start" desc, measure desc')
    verdict = lift and lift_sentence(main_row(lift))
    return {"lists": rows_of(db, "recommendations", query), "lift": lift, "verdict": verdict}


def value(db: DuckDBPyConnection, _: InService) -> dict[str, Any]:
    latest = "from value_forecasts where {} order by start desc limit 1"
    total, scored = (rows_of(db, "value_forecasts", latest.format(which)) for which in ("true", '"real" is not null'))
    at_risk = "from customer_value where at_risk order by spend_at_stake desc, expected_orders desc, user_id limit 20"
    return {
        "total": total and total[0],
        "scored": scored and scored[0],
        "win_back": rows_of(db, "customer_value", at_risk),
    }
