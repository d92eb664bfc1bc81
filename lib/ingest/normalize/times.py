"""Times as exports write them.

Times without an offset are read in the connection's time zone. An hour that daylight saving skips moves forward, and
one that it repeats is read as the second of the two, until `repeated_hour` has looked at it.
"""

from collections.abc import Sequence

from nightmill.lib.core import sql
from nightmill.lib.ingest.ledger import STEPS, IngestedFile, Precision, in_files
from nightmill.lib.ingest.normalize.date_order import WrittenDate

WRITTEN = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{1,4}|[a-z]{3,9})[-/. ]+(\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(\d{1,4})"
    r"(?:[T, ]+(\d{1,2})[:.](\d\d)(?:[:.](\d\d(?:[.,]\d+)?))?[ \x{202f}]*(?:([ap])\.?m\.?)?"
    r" *(z|utc|gmt|(?:utc|gmt)?[-+]\d\d(?::?\d\d)?)?)?$"
)
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
MIN_TIMES = 3
"""Fewer may be round by chance, so there it counts how they are written."""


def define_times(db: sql.Connection, timezone: str) -> None:
    db.execute("set TimeZone = ?", [timezone])
    # Going through the calendar of a time zone is slow, and UTC does not need it.
    local = "make_timestamptz(epoch_us(moment))" if timezone == "UTC" else "moment::timestamptz"
    db.execute(rf"""
        create macro local_time(moment) as {local};
        create macro zone_offset(moment) as epoch_us(moment) - epoch_us(local_time(moment));
        create macro is_iso(text) as regexp_full_match(
            text, '\d{{4}}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)?)?)?'
        );
        create macro iso_time(text) as case
            when strlen(text) <= 19 then local_time(try_cast(text as timestamp)) else try_cast(text as timestamptz)
        end;
        -- The size of a number tells spreadsheet days, digits of a date, and seconds to nanoseconds since 1970 apart.
        create macro counted_time(n) as case
            when n between 20000 and 80000
                then local_time(make_timestamp((round((n - 25569) * 86400) * 1e6)::bigint))
            when n between 19000101 and 21001231 then local_time(try_strptime(n::bigint::varchar, '%Y%m%d'))
            when n between 19000101e4 and 21001231e4 then local_time(try_strptime(n::bigint::varchar, '%Y%m%d%H%M'))
            when n between 19000101e6 and 21001231e6
                then local_time(try_strptime(n::bigint::varchar, '%Y%m%d%H%M%S'))
            when n between 1e8 and 1e11 then make_timestamptz((n * 1e6)::bigint)
            when n between 1e11 and 1e14 then make_timestamptz((n * 1e3)::bigint)
            when n between 1e14 and 1e17 then make_timestamptz(n::bigint)
            when n between 1e17 and 9e18 then make_timestamptz(n::bigint // 1000)
        end;
        create macro counts_local_time(n) as
            n between 20000 and 80000 or n between 19000101 and 21001231
            or n between 19000101e4 and 21001231e4 or n between 19000101e6 and 21001231e6;
        create macro month_number(text) as coalesce(try_cast(text as int), list_position({MONTHS}, lower(text[:3])));
        create macro full_year(text) as case strlen(text)
            when 4 then text when 2 then if(text < '70', '20', '19') || text
        end;
        create macro joined_time(year, month, day, clock) as
            make_timestamp(epoch_us(try_cast(
                full_year(year) || '-' || month_number(month) || '-' || day || ' ' || clock as timestamptz
            )));
    """)


def parse_written_times(db: sql.Connection, table: str) -> dict[int, list[WrittenDate]]:
    """Make `<table>_times`, with each reading of each time that is neither ISO nor a number.

    A reading that `is_local` is the time on the wall clock, and any other is in UTC.

    Returns, by file, the days that depend on the order.
    """
    db.execute(f"""
        create or replace table {table}_times as
        select
            _delivery, time as text, min(_line) as line,
            true as is_local, null::timestamp as dmy, null::timestamp as mdy, null::timestamp as ymd
        from {table} where not is_iso(time) and try_cast(replace(time, ',', '.') as double) is null group by all
    """)
    if not sql.has_rows(db, f"from {table}_times"):
        return {}
    db.execute(
        rf"""
        create or replace table {table}_times as
        with written as (select _delivery, text, line from {table}_times),
        parts as (
            select *, unnest(regexp_extract(text, ?, ['a', 'b', 'c', 'hour', 'minute', 'second', 'half', 'zone']))
            from written
        ),
        clocks as (
            select *, case
                when hour = '' then '00:00:00Z'
                else if(half = '', hour::int, hour::int % 12 + if(lower(half) = 'p', 12, 0))
                    || ':' || minute || ':' || if(second = '', '00', replace(second, ',', '.'))
                    || coalesce(nullif(regexp_extract(zone, '[-+].*'), ''), 'Z')
            end as clock
            from parts
        ),
        readings as (
            select *, case
                when regexp_full_match(a, '\d{{4}}') then joined_time(a, b, c, clock)
                when try_cast(a as int) is null then joined_time(c, a, b, clock)
                when try_cast(b as int) is null and strlen(c) = 4 then joined_time(c, b, a, clock)
            end as certain,
            try_cast(b as int) is null as named
            from clocks
        )
        select
            _delivery, text, line, [a, b, c] as day, zone = '' as is_local,
            named or contains(text, a || '.') as year_last_style,
            coalesce(certain, joined_time(c, b, a, clock)) as dmy,
            coalesce(certain, if(named, dmy, joined_time(c, a, b, clock))) as mdy,
            coalesce(certain, if(strlen(a) = 2 and strlen(c) <= 2, joined_time(a, b, c, clock), null)) as ymd
        from readings
        """,
        [WRITTEN],
    )
    found = db.execute(f"""
        select _delivery, min((line, text, year_last_style, dmy::date, mdy::date, ymd::date)) as first
        from {table}_times where dmy is distinct from mdy or dmy is distinct from ymd
        group by _delivery, day order by _delivery, first
    """).fetchall()
    dates: dict[int, list[WrittenDate]] = {}
    for number, (line, text, style, dmy, mdy, ymd) in found:
        dates.setdefault(number, []).append(WrittenDate(line, text, {"dmy": dmy, "mdy": mdy, "ymd": ymd}, style))
    return dates


def truncated(time: str, precision: Precision) -> str:
    """Only days need the time zone, whose calendar is slow."""
    if precision == "day":
        return f"epoch_us(date_trunc('day', {time}))"
    step = STEPS[precision] // STEPS["microsecond"]
    return f"epoch_us({time})" if step == 1 else f"(epoch_us({time}) - (epoch_us({time}) % {step} + {step}) % {step})"


def measure_precision(db: sql.Connection, lines: str, files: Sequence[IngestedFile]) -> None:
    """Note how exact the files' times are, since an export that has lost its seconds still holds the same rows.

    `lines` is a query for the files' lines. For most files the first and last time tell, and it is not run.
    """
    round_minutes = {}
    for other in files:
        if other.span and not any(end.microsecond for end in other.span):
            other.precision = "second"
            if not any(end.second for end in other.span):
                round_minutes[other.number] = other
    if not round_minutes:
        return
    found = db.execute(f"""
        select _delivery, count(*) >= {MIN_TIMES}, bool_and(epoch_us(time) = {truncated("time", "day")})
        from (select distinct _delivery, time from ({lines}) where {in_files(round_minutes.values())})
        group by _delivery having bool_and(epoch_us(time) = {truncated("time", "minute")})
    """).fetchall()
    for number, enough, midnights in found:
        file = round_minutes[number]
        if midnights and (enough or file.dialect.clock_parts == 0):
            file.precision = "day"
        elif enough or file.dialect.clock_parts < 3:
            file.precision = "minute"
