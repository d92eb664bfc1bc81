"""The two views that a merge starts from: `held`, the table's rows, and `incoming`, the good lines of new files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import duckdb

from nightmill.lib.core import sql
from nightmill.lib.ingest.forgotten import user_column
from nightmill.lib.ingest.ledger import IngestedFile
from nightmill.lib.ingest.normalize.reader import TypedRows
from nightmill.lib.ingest.normalize.typed import as_text
from nightmill.lib.ingest.tables import SQL_TYPES, Shape, shape_of
from nightmill.lib.store.lake import HIDDEN, Lake
from nightmill.lib.store.lake_writer import integers

LINE_BITS = 32
PLACE = {"_delivery": "INTEGER", "_line": "BIGINT", "_row": "BIGINT"}


@dataclass(frozen=True)
class Columns:
    types: Mapping[str, str]
    """Of the views: the stored columns, and the standard ones that no file has."""
    stored: Sequence[str]
    """Those that the table is to have."""
    reshaped: bool
    """Whether the table loses a column, or one changes its type."""


def open_views(
    db: duckdb.DuckDBPyConnection, lake: Lake, table: str, files: Sequence[IngestedFile], typed: Sequence[TypedRows]
) -> Columns:
    """`files` are all that the table is to hold or fall back on."""
    shape, version = shape_of(table), lake.version(table)
    held = "select 0 as _row where false" if version is None else lake.rows(db, table, version)
    before = {name: kind for name, kind in column_types(db, held).items() if name not in HIDDEN}
    known = dict(before)
    for rows in typed:
        known |= column_types(db, f"from {rows.view}")
    given = dict.fromkeys(name for one in files for name in one.columns) or before
    # `forget` finds a table's people, and its old versions, by their column.
    stored = [name for name in dict.fromkeys([*before, *given]) if name in given or name == user_column(before)]
    types = {name: known.get(name, "VARCHAR") for name in stored}
    types |= {name: SQL_TYPES[kind] for name, kind in shape.columns.items() if name not in known or name not in types}
    parts = [conformed(db, "select 0 as _row where false", types | PLACE)]
    parts += [conformed(db, _good_lines(db, shape, rows), types | PLACE) for rows in typed]
    db.execute(f"""
        create or replace view held as {conformed(db, f"select *, _row as _line from ({held})", types | PLACE)};
        create or replace view incoming as {" union all ".join(parts)};
    """)
    return Columns(types, stored, any(name not in stored or types[name] != kind for name, kind in before.items()))


def _good_lines(db: duckdb.DuckDBPyConnection, shape: Shape, rows: TypedRows) -> str:
    """Of a file's lines with the same key, the last one counts."""
    lines = f"""
        select *, (_delivery::bigint << {LINE_BITS}) + _line as _row from {rows.view}
        where _reason is null and _delivery in {integers(one.number for one in rows.files)}
    """
    if not shape.has_key(rows.files[0].columns):
        return lines
    key, repeated = sql.names(shape.key), f"{rows.view}_repeated"
    db.execute(f"""
        create or replace table {repeated} as
        select _delivery, {key}, max(_line) as _last from ({lines}) group by all having count(*) > 1
    """)
    return f"from ({lines}) left join {repeated} using (_delivery, {key}) where coalesce(_line = _last, true)"


def column_types(db: duckdb.DuckDBPyConnection, rows: str) -> dict[str, str]:
    relation = db.sql(rows)
    return dict(zip(relation.columns, map(str, relation.types), strict=True))


def conformed(db: duckdb.DuckDBPyConnection, rows: str, types: Mapping[str, str]) -> str:
    """A query for exactly these columns. A feature that turned out to be text has 12001 for the number 12001.0."""
    given, values = {name.lower(): kind for name, kind in column_types(db, rows).items()}, []
    for name, kind in types.items():
        column = sql.name(name)
        if name.lower() not in given:
            values.append(f"null::{kind} as {column}")
        elif (given[name.lower()], kind) == ("DOUBLE", "VARCHAR"):
            values.append(f"{as_text(column)} as {column}")
        else:
            values.append(f"{column if given[name.lower()] == kind else f'try_cast({column} as {kind})'} as {column}")
    return f"select {', '.join(values)} from ({rows})"
