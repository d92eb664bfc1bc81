"""A user's SQL over the lake and the output tables in service. It can read those and do nothing else."""

from typing import Any

import duckdb

from nightmill.lib.core import sql
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.store.workspace import Workspace


def connect_read_only(workspace: Workspace, *, bounded: bool = True) -> duckdb.DuckDBPyConnection:
    """A user's own query is not `bounded` in memory, since it may need more and cannot change the setting."""
    workspace.prune()
    db = workspace.lake.connect(workspace.lake.versions())
    for flow in workspace.flows():
        release = workspace.releases(flow).in_service()
        for name, file in release.tables().items() if release else ():
            db.execute(f"create or replace view {sql.name(name)} as from {sql.parquet_files([str(file)])}")
    if not bounded:
        db.execute("reset memory_limit")
    folders = [str(workspace.lake.root), str(workspace.store.local / "releases")]
    db.execute("set allowed_directories = ?", [folders])
    db.execute("set enable_external_access = false; set lock_configuration = true")
    return db


def table_names(db: duckdb.DuckDBPyConnection) -> list[str]:
    views = db.sql("select view_name from duckdb_views() where not internal order by 1").fetchall()
    return [name for (name,) in views if not name.startswith("_")]


def rows_of(db: duckdb.DuckDBPyConnection, table: str, query: str) -> list[dict[str, Any]]:
    """The query's rows, or none if `table` is not there."""
    return list(db.sql(query).to_arrow_table().to_pylist()) if table in table_names(db) else []


def item_titles(db: duckdb.DuckDBPyConnection) -> str:
    """A query for `item_id` and `title`, which has no rows where the catalogue has no titles."""
    titled = "items" in table_names(db) and "title" in db.table("items").columns
    return "select item_id, title from items" if titled else "select '' as item_id, '' as title where false"


def titles_of(db: duckdb.DuckDBPyConnection, items: list[str | None]) -> dict[str, str]:
    query = f"from ({item_titles(db)}) where title is not null and list_contains(?::varchar[], item_id)"
    return dict(db.execute(query, [items]).fetchall())


def select(db: duckdb.DuckDBPyConnection, text: str) -> duckdb.DuckDBPyRelation:
    try:
        statements = db.extract_statements(text)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise ConfigError("query only reads: give it one SELECT, DESCRIBE or SUMMARIZE statement.")
        return db.sql(text)
    except duckdb.CatalogException as error:
        tables = ", ".join(table_names(db)) or "none yet; `nightmill run` adds them"
        raise ConfigError(f"{str(error).splitlines()[0]}\nThe tables are: {tables}") from None
    except duckdb.Error as error:
        raise ConfigError(str(error)) from None
