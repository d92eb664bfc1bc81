"""The rows of a SQL query, from its cursor on, fetched into a CSV file."""

import csv
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from nightmill.lib.config.secrets import expand, scrubbed
from nightmill.lib.errors import PassingError, UserError
from nightmill.lib.ingest.ledger import Bookmark
from nightmill.lib.ingest.settings import Source

CURSOR_TYPES: Mapping[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "str": str,
}


def fetch_rows(source: Source, last: Bookmark, file: Path) -> Bookmark | None:
    """None where there is no new row. The transaction is never committed."""
    assert source.url
    try:
        engine = sa.create_engine(expand(source.url), poolclass=sa.NullPool, hide_parameters=True)
        with engine.connect() as connection, file.open("w", encoding="utf-8", newline="") as copy:
            result = connection.execution_options(yield_per=10_000).execute(_statement(source, last))
            writer, names = csv.writer(copy), list(result.keys())
            writer.writerow(names)
            if source.cursor is None:
                writer.writerows(result)
                return Bookmark()
            place = [name.lower() for name in names].index(source.cursor.lower())
            return _copy_new(result, place, last, source.fetch_mode, writer.writerow)
    except (sa.exc.SQLAlchemyError, ImportError, ValueError) as error:
        cause = scrubbed(str(getattr(error, "orig", error)), [source.url])
        away = isinstance(error, sa.exc.OperationalError) and "connect" in cause and "authentication" not in cause
        raise (PassingError if away else UserError)(f"the query failed ({cause})") from None


def _statement(source: Source, last: Bookmark) -> Any:
    assert source.query
    query = sa.text(source.query.strip().removesuffix(";").replace(":", r"\:") + "\n")
    if source.cursor is None:
        return query
    cursor: Any = sa.column(source.cursor)
    statement = sa.select(sa.text("*")).select_from(query.columns().subquery("rows_")).order_by(cursor)
    if last.value is None:
        return statement
    # Rows may still come with the last value itself, so it is asked for again.
    return statement.where((cursor >= CURSOR_TYPES[last.kind](last.value)) | cursor.is_(None))


def _copy_new(
    rows: Iterable[Any], place: int, last: Bookmark, mode: Callable[[str], str], write: Callable[[Any], object]
) -> Bookmark | None:
    """`rows` are in the cursor's order. Those at its highest value, or with none, will come again, and are noted."""
    seen, edge, blank, highest, new = Counter(last.seen), list[Any](), list[Any](), None, 0
    for row in rows:
        if row[place] is None:
            blank.append(row)
        else:
            edge = edge if row[place] == highest else []
            edge.append(row)
            highest = row[place]
        again = (row[place] is None or str(row[place]) == last.value) and seen[_digest(row)] > 0
        if again:
            seen[_digest(row)] -= 1
        new += not again
        # In overlap mode a twin counts only beside the row that it repeats, which the merge then leaves out.
        if not again or mode(last.kind) != "append":
            write(row)
    if not new:
        return None
    digests = [_digest(row) for row in edge + blank]
    if highest is None:
        return Bookmark(last.value, last.kind, digests)
    if type(highest).__name__ not in CURSOR_TYPES:
        raise UserError(f"its cursor holds a {type(highest).__name__}; choose a rising number or time")
    return Bookmark(str(highest), type(highest).__name__, digests)


def _digest(row: Any) -> str:
    return hashlib.blake2b("\0".join(map(str, row)).encode(), digest_size=8).hexdigest()
