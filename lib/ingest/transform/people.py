"""Finding a person's rows in the inputs that do not name users, such as the lines of their orders."""

from itertools import pairwise

from nightmill.lib.core import sql
from nightmill.lib.ingest.load.provenance import FORMER
from nightmill.lib.ingest.transform.queries import all_queries
from nightmill.lib.ingest.usage import USER
from nightmill.lib.store.lake import Lake


def linked_ids(lake: Lake, user_id: str) -> set[str]:
    """What those rows have in place of the user's id."""
    found = {user_id}
    with sql.connect() as db:
        for query in all_queries(lake):
            for name, _ in pairwise(query.plan.owned):
                table, usage = query.tables[name], query.plan.usages[name]
                if (version := lake.version(table)) is None:
                    break
                former = [str(file) for file in (lake.folder(table) / FORMER).fetch().glob("[!.]*.parquet")]
                rows = lake.rows(db, table, version) + (
                    f" union all by name from {sql.parquet_files(former)}" if former else ""
                )
                if USER in (columns := db.sql(rows).columns):
                    theirs = f"select {usage.by_plain_name(columns)} from ({rows}) where {USER} in {sql.one_of(found)}"
                    found |= set(sql.column(db, f"select {usage.link} from ({theirs})"))
    return set(filter(None, found)) - {user_id}


def erasing_order(lake: Lake) -> list[str]:
    """The tables of all inputs, each before those through which `linked_ids` finds its rows."""
    queries = all_queries(lake)
    owned = [query.tables[name] for query in queries for name in reversed(query.plan.owned)]
    return list(dict.fromkeys([*owned, *(table for query in queries for table in query.tables.values())]))
