"""The table `list_lift`: a row for each measure and each period in which the same groups were in service.

Every release hands the whole table on to the next, so it outlasts the releases that retention removes.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa

from nightmill.lib.core import sql
from nightmill.lib.core.events import COUNTED, ORDER
from nightmill.lib.recommend.arrays import Texts
from nightmill.lib.recommend.evaluation.lift import estimate_lift
from nightmill.lib.recommend.holdout import held_out

Row = dict[str, Any]
TIME = pa.timestamp("us", "UTC")
SCHEMA = pa.schema(
    {
        "start": TIME,
        "end": TIME,
        "measure": pa.string(),
        **dict.fromkeys(["personal", "holdout", "lift", "low", "high"], pa.float64()),
        **dict.fromkeys(["personal_users", "holdout_users"], pa.int64()),
        "share": pa.float64(),
        "seed": pa.int64(),
        "running": pa.bool_(),
    }
)
SPANS = {
    "period": "time > $start",
    "month": "time <= $before and time > $before - interval 30 days",
    "year": "time <= $before and time > $before - interval 365 days",
}


@dataclass(frozen=True)
class Period:
    start: datetime
    share: float
    seed: int


Measure = Callable[[Period, datetime, datetime], list[Row]]
"""The rows of a period, given its end and the moment up to which figures count as earlier ones."""


def updated_record(
    newest: Sequence[Row], in_service: Sequence[Row], tonight: Period | None, now: datetime, measure: Measure
) -> list[Row]:
    """The table of the next release, from those of the newest release and of the one in service.

    `tonight` is the period that this release would start, or None without a hold-out.
    """
    period = _running(newest)
    record = [row for row in newest if not row["running"]]

    def rows(one: Period, running: bool) -> list[Row]:
        # Periods of one seed share held-out users, so spend since the first of them already differs by group.
        before = min([one.start, *(row["start"] for row in record if row["seed"] == one.seed)])
        return [row | {"running": running} for row in measure(one, max(now, one.start), before)]

    if period and period != _running(in_service):
        # A rollback brought other groups back, at a moment in the data that is not known.
        record += [row | {"running": False} for row in newest if row["running"]]
    elif period and tonight and (period.share, period.seed) == (tonight.share, tonight.seed):
        tonight = period
    elif period:
        record += rows(period, running=False)
    record = [row for row in record if row["start"] < row["end"]]
    return record + (rows(tonight, running=True) if tonight else [])


def measure_period(
    db: sql.Connection, user_ids: Texts, zone: str, period: Period, end: datetime, before: datetime
) -> list[Row]:
    """All of `user_ids` count, whether or not they bought anything. Without amounts there is no row for `spend`."""
    figures = ", ".join(
        f"""
        coalesce(round(sum(amount) filter ({span}), 4), 0) as spend_{name},
        count(distinct {ORDER}) filter (units > 0 and {span})::double as orders_{name}
        """
        for name, span in SPANS.items()
    )
    db.register("_users", pa.table({"user_id": pa.array(user_ids, pa.string())}))
    query = f"""{COUNTED}
        select user_id, {figures}, count(amount) > 0 as priced, coalesce(min(time) <= $before, false) as known
        from _users left join lines using (user_id) group by user_id order by user_id
    """
    users = db.execute(query, {"start": period.start, "until": end, "before": before, "zone": zone}).df()
    held, rows = held_out(users.user_id, period.share, period.seed), []
    measures = ["spend", "orders"] if users.priced.any() else ["orders"]
    earlier = users[["known", *(f"{name}_{span}" for name in measures for span in ("month", "year"))]].to_numpy(float)
    for name in measures:
        values = users[f"{name}_period"].to_numpy()
        row = {**asdict(period), "end": end, "measure": name, **asdict(estimate_lift(values, held, earlier))}
        for group, own in (("personal", values[~held]), ("holdout", values[held])):
            row |= {group: own.mean() if len(own) else None, f"{group}_users": len(own)}
        rows.append(row)
    return rows


def _running(record: Sequence[Row]) -> Period | None:
    return next((Period(row["start"], row["share"], row["seed"]) for row in record if row["running"]), None)
