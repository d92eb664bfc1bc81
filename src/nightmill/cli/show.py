"""`nightmill show user` and `nightmill show item`."""

from pathlib import Path

import duckdb

from nightmill.cli.terminal import output, table, text
from nightmill.flows.engine.project import load_project
from nightmill.lib.core.errors import ConfigError
from nightmill.lib.store.query import connect_read_only, item_titles, table_names

# By title: the table that it needs, and its query. `_titled` has every item of the catalogue that has a title.
VIEWS = {
    "user": {
        "Segment": (
            "user_segments",
            """
            select segment_name as name, segment_id as id, changed_at::date as since, previous_segment_id as previous
            from user_segments where user_id = $id
            """,
        ),
        "Latest events": (
            "events",
            """
            select strftime(time, '%Y-%m-%d %H:%M') as "time (UTC)", title,
                columns('^(item_id|type|quantity|price)$')
            from events left join _titled using (item_id) where user_id = $id order by time desc limit 10
            """,
        ),
        "Latest ratings": (
            "ratings",
            """
            select columns('^(time|item_id|rating)$'), title
            from ratings left join _titled using (item_id) where user_id = $id order by columns('^(time|user_id)$') desc
            limit 10
            """,
        ),
        "List": (
            "recommendations",
            """
            select rank, item_id, title, columns('^(reason|group)$')
            from recommendations left join _titled using (item_id) where user_id = $id order by rank
            """,
        ),
    },
    "item": {
        "Catalogue": ("items", "from items where item_id = $id"),
        "Events": (
            "events",
            """
            select count(*) as events, count(distinct user_id) as users,
                min(time)::date as first, max(time)::date as last
            from events where item_id = $id having count(*) > 0
            """,
        ),
        "Ratings": (
            "ratings",
            """
            select count(*) as ratings, round(avg(rating), 2) as mean
            from ratings where item_id = $id having count(*) > 0
            """,
        ),
        "Similar items": (
            "similar_items",
            """
            select rank, similar_item_id as item_id, title, round(distance::double, 3) as distance
            from similar_items as near left join _titled on _titled.item_id = similar_item_id
            where near.item_id = $id order by rank limit 10
            """,
        ),
        "Bought together": (
            "bought_together",
            """
            select rank, other_item_id as item_id, title, round(score::double, 3) as score
            from bought_together as pair left join _titled on _titled.item_id = other_item_id
            where pair.item_id = $id order by rank limit 10
            """,
        ),
    },
}
HOLDERS = {"user": ("users", "events", "ratings"), "item": ("items", "events", "ratings")}


def show_one(file: Path | None, kind: str, given: str) -> None:
    project, out, name = load_project(file), output(), given.strip()
    with connect_read_only(project.workspace) as db:
        present = table_names(db)
        _require_known(db, kind, name, [holder for holder in HOLDERS[kind] if holder in present])
        db.execute(f"create view _titled as {item_titles(db)}")
        out.print(text(f"{kind.capitalize()} {name}{' (simulated data)' if project.config.simulated else ''}", "bold"))
        for title, (needed, sql) in VIEWS[kind].items():
            found = db.execute(f"select columns(*)::varchar from ({sql})", {"id": name}) if needed in present else None
            if found and (rows := found.fetchall()):
                filled = [place for place in range(len(rows[0])) if any(row[place] is not None for row in rows)]
                grid = table(*(found.description[place][0] for place in filled))
                for row in rows:
                    grid.add_row(*(text(row[place] or "") for place in filled))
                out.print(text(f"\n{title}", "bold"), grid)


def _require_known(db: duckdb.DuckDBPyConnection, kind: str, name: str, holders: list[str]) -> None:
    if not holders:
        raise ConfigError(f"The lake has no {kind}s yet. `nightmill run` reads the exports.")
    ids = " union all ".join(f"select {kind}_id as id from {holder}" for holder in holders)
    if not db.execute(f"from ({ids}) where id = ? limit 1", [name]).fetchall():
        near = db.execute(
            f"""
            select id from (select distinct id, lower(ltrim(id, '0')) as plain from ({ids}))
            where damerau_levenshtein(plain, lower(ltrim($id, '0'))) <= 2
            order by damerau_levenshtein(plain, lower(ltrim($id, '0'))), id limit 3
            """,
            {"id": name},
        ).fetchall()
        hint = f" Did you mean {' or '.join(repr(one) for (one,) in near)}?" if near else ""
        raise ConfigError(f"There is no {kind} {name!r}.{hint}")
