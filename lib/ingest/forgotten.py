"""The people whom ingest keeps out of the lake. Only digests of their ids are stored."""

import hashlib
from collections.abc import Iterable, Sequence

from nightmill.lib.core import sql
from nightmill.lib.core.ids import WHOLE_NUMBER
from nightmill.lib.ingest.ledger import IngestedFile, in_files, rows_by_file
from nightmill.lib.ingest.tables import plain
from nightmill.lib.ingest.usage import LINK
from nightmill.lib.store.lake import Lake

FILE = "_forgotten.txt"
SEPARATORS = (",", ";", "\t", "|", '"')
"""Splitting at quotes finds a quoted field that holds the delimiter, and a JSON string."""
PADDING = ' \t\r\n"'


def forgotten(lake: Lake) -> list[str]:
    return (lake.store.read(FILE) or b"").decode().split()


def keep_out(lake: Lake, *user_ids: str) -> None:
    """The caller holds the lake's lock."""
    digests = {*forgotten(lake), *(hashlib.sha256(user_id.encode()).hexdigest() for user_id in user_ids)}
    lake.store.write(FILE, "".join(f"{digest}\n" for digest in sorted(digests)))


def user_column(columns: Iterable[str]) -> str | None:
    return next((name for name in columns if plain(name) == "user_id"), None)


def fields(raw: str, delimiters: Iterable[str] = ()) -> str:
    """SQL for all that may be a whole field of a row's text, each read as an id would be."""
    splits = ", ".join(f"split({raw}, {sql.literal(sign)})" for sign in {*SEPARATORS, *delimiters})
    bare = rf"regexp_replace(trim(field, {sql.literal(PADDING)}), '{WHOLE_NUMBER}', '\1')"
    return f"list_transform(flatten([{splits}]), lambda field: {bare})"


def leave_out(db: sql.Connection, lake: Lake, typed: str, files: Sequence[IngestedFile]) -> int:
    """Take forgotten people out of the view `typed` and the files' counts. Returns how many rows went."""
    if not (column := user_column(files[0].columns)) or not (digests := forgotten(lake)):
        return 0
    db.execute("create or replace table forgotten as select unnest(?::varchar[]) as digest", [digests])
    db.execute(f"""
        create or replace table {typed}_unwanted as
        select distinct _delivery, _line, _reason is null as good
        from (
            select _delivery, _line, _reason, {sql.name(column)}::varchar as id from {typed}
            union all
            select _delivery, _line, _reason, unnest({fields("_raw")})
            from {typed} where _reason is not null
        )
        where sha256(id) in (from forgotten) and {in_files(files)};

        alter view {typed} rename to {typed}_unfiltered;
        create view {typed} as from {typed}_unfiltered anti join {typed}_unwanted using (_delivery, _line);
    """)
    if LINK in db.table(typed).columns:
        links = f"select distinct {LINK} from {typed}_unfiltered semi join {typed}_unwanted using (_delivery, _line)"
        keep_out(lake, *filter(None, sql.column(db, links)))
    good = rows_by_file(db, f"{typed}_unwanted where good")
    for file in files:
        file.rows -= good[file.number]
    return sql.count(db, f"from {typed}_unwanted")
