"""Giving a table's rows and the lines of its new files the same columns and types."""

from collections.abc import Mapping

import duckdb

from nightmill.lib.core import sql
from nightmill.lib.ingest.typed import as_text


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
