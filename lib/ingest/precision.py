"""How exact a file's times are. An export that has lost its seconds still holds the same rows."""

from collections.abc import Sequence

import duckdb

from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.pairing import truncated
from nightmill.lib.store.lake_writer import integers

FEWEST_TIMES = 3
"""Fewer may be round by chance, so there it counts how they are written."""


def measure_precision(db: duckdb.DuckDBPyConnection, lines: str, files: Sequence[IngestedFile]) -> None:
    """`lines` is a query for the files' lines. For most files the first and last time tell, and it is not run."""
    round_minutes = {}
    for one in files:
        if one.span and not any(end.microsecond for end in one.span):
            one.precision = "second"
            if not any(end.second for end in one.span):
                round_minutes[one.number] = one
    if not round_minutes:
        return
    found = db.execute(f"""
        select _delivery, count(*) >= {FEWEST_TIMES}, bool_and(epoch_us(time) = {truncated("time", "day")})
        from (select distinct _delivery, time from ({lines}) where _delivery in {integers(round_minutes)})
        group by _delivery having bool_and(epoch_us(time) = {truncated("time", "minute")})
    """).fetchall()
    for number, enough, midnights in found:
        file = round_minutes[number]
        if midnights and (enough or file.dialect.clock_parts == 0):
            file.precision = "day"
        elif enough or file.dialect.clock_parts < 3:
            file.precision = "minute"
