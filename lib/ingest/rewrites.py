"""A second export that has the same rows written differently: rounded, revised, or through a spreadsheet.

No row of it need equal an earlier one. It shows in that nearly all rows have a counterpart at the same time.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import duckdb

from nightmill.lib.core import sql
from nightmill.lib.ingest.ledger import STEPS, IngestedFile
from nightmill.lib.ingest.overlap import BY_OVERLAP, other_place, weigh
from nightmill.lib.ingest.pairing import Comparison, Rule
from nightmill.lib.ingest.tables import EVENTS, MEASUREMENTS

FEWEST_TIMES = 3
BARE_ITEM = "ltrim(item_id, '0')"


def rewrite_rules(comparison: Comparison) -> Iterator[Rule]:
    if not comparison.timed:
        return
    moments = [comparison.time(max(comparison.precision, "second", key=STEPS.__getitem__))]
    moments += ["(epoch_us(time) + 500000) // 1000000"] if "microsecond" in comparison.precisions else []
    for moment in moments:
        if comparison.shape is MEASUREMENTS:
            yield Rule(list(map(sql.name, comparison.names)), nullable=True, moment=moment)
        elif comparison.shape is EVENTS and comparison.precision != "day":
            one_customer = "coalesce(ltrim(new.user_id, '0') = ltrim(old.user_id, '0'), true)"
            yield Rule([BARE_ITEM, comparison.direction], given=one_customer, moment=moment)


def rewritten_logs(db: duckdb.DuckDBPyConnection, comparison: Comparison) -> list[int]:
    """Those in which the `pairs` of `rewrite_rules` take in nearly all rows."""
    times = "select pairs._log, count(distinct time) from pairs join old_rows on _old = _id group by all"
    spread = {log for log, count in db.execute(times).fetchall() if count >= FEWEST_TIMES}
    evidence = weigh(db, comparison) if spread else {}
    return [log for log in spread if evidence[log].agreeing >= BY_OVERLAP * evidence[log].comparable]


def judge_rewrite(
    comparison: Comparison, file: IngestedFile, others: Sequence[IngestedFile], declared: bool
) -> Literal["overlap", "separate", "unclear"]:
    """Two machines, or two stores' hourly figures, also have counterparts at all times."""
    if any(one.origin == file.origin for one in others) or (declared and not file.queried):
        return "overlap"
    if file.queried or other_place(file, others):
        return "separate"
    if comparison.shape is MEASUREMENTS:
        return "unclear" if comparison.names else "separate"
    return "unclear" if STEPS[comparison.precision] < STEPS["minute"] else "separate"
