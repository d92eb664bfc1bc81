"""The people whom ingest keeps out of the lake. Only digests of their ids are stored."""

import hashlib
from collections.abc import Collection, Iterable, Sequence

import duckdb

from nightmill.lib.core import sql
from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.tables import WHOLE_NUMBER, plain
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.lake_writer import integers

FILE = "_forgotten.txt"
SEPARATORS = (",", ";", "\t", "|", '"')
"""Splitting at quotes finds a quoted field that holds the delimiter, and a JSON string."""
PADDING = ' \t\r\n"'


def forgotten(lake: Lake) -> list[str]:
    return (lake.store.read(FILE) or b"").decode().split()


def keep_out(lake: Lake, user_id: str) -> None:
    """The caller holds the lake's lock."""
    digests = {*forgotten(lake), hashlib.sha256(user_id.encode()).hexdigest()}
    lake.store.write(FILE, "".join(f"{digest}\n" for digest in sorted(digests)))


def user_column(columns: Iterable[str]) -> str | None:
    return next((name for name in columns if plain(name) == "user_id"), None)


def fields(raw: str, delimiters: Iterable[str] = ()) -> str:
    """SQL for all that may be a whole field of a row's text, each read as an id would be."""
    splits = ", ".join(f"split({raw}, {sql.literal(sign)})" for sign in {*SEPARATORS, *delimiters})
    bare = rf"regexp_replace(trim(field, {sql.literal(PADDING)}), '{WHOLE_NUMBER}', '\1')"
    return f"list_transform(flatten([{splits}]), lambda field: {bare})"


def leave_out(
    db: duckdb.DuckDBPyConnection,
    typed: str,
    digests: Collection[str],
    column: str,
    deliveries: Sequence[IngestedFile],
) -> tuple[int, int]:
    """Take forgotten people out of the view `typed` and the files' counts. Returns the good and bad rows that went."""
    db.execute("create or replace table forgotten as select unnest(?::varchar[]) as digest", [list(digests)])
    db.execute(f"""
        create or replace table {typed}_unwanted as
        select distinct _delivery, _line, _reason is null as good
        from (
            select _delivery, _line, _reason, {sql.name(column)}::varchar as id from {typed}
            union all
            select _delivery, _line, _reason, unnest({fields("_raw")})
            from {typed} where _reason is not null
        )
        where sha256(id) in (from forgotten) and _delivery in {integers(one.number for one in deliveries)};

        alter view {typed} rename to {typed}_unfiltered;
        create view {typed} as from {typed}_unfiltered anti join {typed}_unwanted using (_delivery, _line);
    """)
    good = dict(db.execute(f"select _delivery, count(*) from {typed}_unwanted where good group by all").fetchall())
    for delivery in deliveries:
        delivery.rows -= good.get(delivery.number, 0)
    return sum(good.values()), db.execute(f"select count(*) from {typed}_unwanted where not good").fetchall()[0][0]
