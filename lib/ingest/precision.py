"""How exact a file's times are. An export that has lost its seconds still holds the same rows."""

import duckdb

from nightmill.lib.ingest.pairing import truncated
from nightmill.lib.ingest.reading import TypedRows
from nightmill.lib.store.lake_writer import integers


def measure_precision(db: duckdb.DuckDBPyConnection, rows: TypedRows) -> None:
    """For most files the first and the last time tell, and the rows need not be read."""
    round_minutes = {}
    for one in rows.files:
        if one.span and not any(end.microsecond for end in one.span):
            one.precision = "second"
            if not any(end.second for end in one.span):
                round_minutes[one.number] = one
    if not round_minutes:
        return
    found = db.execute(f"""
        select _delivery, bool_and(epoch_us(time) = {truncated("time", "day")})
        from (select distinct _delivery, time from {rows.view} where _delivery in {integers(round_minutes)}
              and _reason is null)
        group by _delivery having bool_and(epoch_us(time) = {truncated("time", "minute")})
    """).fetchall()
    for number, dates in found:
        round_minutes[number].precision = "day" if dates else "minute"
