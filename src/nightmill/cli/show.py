"""`nightmill show user` and `nightmill show item`."""

from pathlib import Path

import duckdb
from rich.table import Table

from nightmill.cli.terminal import output, table, text
from nightmill.flows.engine.project import load_project
from nightmill.lib.core.errors import ConfigError, UserError
from nightmill.lib.store.outputs import View
from nightmill.lib.store.query import connect_read_only, item_titles, table_names

EVENTS = """
    select strftime(time, '%Y-%m-%d %H:%M') as "time (UTC)", title, columns('^(item_id|type|quantity|price)$')
    from events left join _titled using (item_id) where user_id = $id order by time desc limit 10
"""
RATINGS = """
    select columns('^(time|item_id|rating)$'), title
    from ratings left join _titled using (item_id) where user_id = $id order by columns('^(time|user_id)$') desc
    limit 10
"""
EVENT_COUNTS = """
    select count(*) as events, count(distinct user_id) as users, min(time)::date as first, max(time)::date as last
    from events where item_id = $id having count(*) > 0
"""
MEAN_RATING = """
    select count(*) as ratings, round(avg(rating), 2) as mean from ratings where item_id = $id having count(*) > 0
"""
LAKE_VIEWS = [
    ("events", View("user", "Latest events", EVENTS)),
    ("ratings", View("user", "Latest ratings", RATINGS)),
    ("items", View("item", "Catalogue", "from items where item_id = $id")),
    ("events", View("item", "Events", EVENT_COUNTS)),
    ("ratings", View("item", "Ratings", MEAN_RATING)),
]
HOLDERS = {"user": ("users", "events", "ratings"), "item": ("items", "events", "ratings")}


def show_one(file: Path | None, kind: str, given: str) -> None:
    project, out, name = load_project(file), output(), given.strip()
    with connect_read_only(project.workspace) as db:
        present = table_names(db)
        _require_known(db, kind, name, [holder for holder in HOLDERS[kind] if holder in present])
        db.execute(f"create view _titled as {item_titles(db)}")
        out.print(text(f"{kind.capitalize()} {name}{' (simulated data)' if project.config.simulated else ''}", "bold"))
        for needed, view in [*LAKE_VIEWS, *((key, one.show) for key, one in project.outputs.items())]:
            if view and view.kind == kind and needed in present and (grid := _grid(db, needed, view, name)):
                out.print(text(f"\n{view.title}", "bold"), grid)


def _grid(db: duckdb.DuckDBPyConnection, needed: str, view: View, name: str) -> Table | None:
    """The view's rows, without the columns that are empty."""
    query = view.query.strip().removesuffix(";")
    try:
        rows = db.execute(f"select columns(*)::varchar from (\n{query}\n)", {"id": name}).fetchall()
    except duckdb.Error as error:
        cause = str(error).partition("\n\n")[0] if "$id" in query else "It does not use $id."
        raise UserError(f"The query of the view '{view.title}' of the table '{needed}' failed. {cause}") from None
    filled = {place: column[0] for place, column in enumerate(db.description) if any(row[place] for row in rows)}
    grid = table(*filled.values())
    for row in rows:
        grid.add_row(*(text(row[place] or "") for place in filled))
    return grid if filled else None


def _require_known(db: duckdb.DuckDBPyConnection, kind: str, name: str, holders: list[str]) -> None:
    if not holders:
        raise ConfigError(f"The lake has no {kind}s yet. `nightmill run` reads the exports.")
    ids = " union all ".join(f"select {kind}_id as id from {holder}" for holder in holders)
    if not db.execute(f"from ({ids}) where id = ? limit 1", [name]).fetchall():
        near = db.execute(
            f"""
            select id from (
                select id, lower(ltrim(id, '0')) as plain from (select distinct id from ({ids}))
                order by jaro_similarity(plain, lower(ltrim($id, '0'))) desc, id limit 5000  -- It is far quicker.
            )
            where damerau_levenshtein(plain, lower(ltrim($id, '0'))) <= 2
            order by damerau_levenshtein(plain, lower(ltrim($id, '0'))), id limit 3
            """,
            {"id": name},
        ).fetchall()
        hint = f" Did you mean {' or '.join(repr(one) for (one,) in near)}?" if near else ""
        raise ConfigError(f"There is no {kind} {name!r}.{hint}")
