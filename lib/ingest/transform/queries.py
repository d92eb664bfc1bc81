"""The record of a table's queries, which keeps each with its inputs' tables while its text and paths are edited."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from nightmill.lib.core.errors import UserError
from nightmill.lib.ingest.exports import Export
from nightmill.lib.ingest.fetching import fetch_exports, local_exports
from nightmill.lib.ingest.formats.column_names import hidden_name
from nightmill.lib.ingest.formats.opening import open_export
from nightmill.lib.ingest.ledger import RESULT, IngestedFile, Ledger
from nightmill.lib.ingest.scratch import spool_folder
from nightmill.lib.ingest.settings import Input, Source
from nightmill.lib.ingest.tables import plain
from nightmill.lib.ingest.transform.origins import words_in
from nightmill.lib.ingest.transform.plan import Plan, make_plan
from nightmill.lib.ingest.transform.syntax import parse
from nightmill.lib.ingest.usage import Usage
from nightmill.lib.store.lake import Lake
from nightmill.lib.store.workspace import Workspace

FILE = "_queries.json"


class Query(BaseModel):
    table: str
    number: int
    text: str
    paths: dict[str, str]
    """By input, its label."""
    tables: dict[str, str]
    """By input, the table that holds its rows. Inputs that have left the query stay until it has run without them."""
    settings: str
    """A digest of the source's, or "" if the plan is to be made again."""
    plan: Plan
    distinct: dict[str, list[str]] = {}
    """By table, as `KeyFinder` has it. It is kept, so that an edit to the query finds the same keys."""

    @property
    def label(self) -> str:
        """What the files of its result have as their source."""
        return f"{RESULT}{self.number}"

    @property
    def name(self) -> str:
        return query_name(self.table, self.paths.values())

    def inputs(self, source: Source) -> dict[str, Input]:
        """Customers come before their orders, so that the orders of one who is forgotten are known to stay out."""
        watched = self.plan.facts if self.table not in ("users", "items") else None
        return {
            name: one.model_copy(
                update={"table": self.tables[name], "usage": self.plan.usages[name], "watched": name == watched}
            )
            for name, one in sorted(
                source.inputs.items(), key=lambda entry: [*self.plan.owned, entry[0]].index(entry[0])
            )
        }

    def files(self, lake: Lake) -> list[IngestedFile]:
        """Those that its inputs have taken."""
        return [file for name in self.paths for file in Ledger.load(lake, self.tables[name]).files]


QUERIES = TypeAdapter(list[Query])


def query_name(table: str, paths: Collection[str]) -> str:
    return f"the query for {table} over {' and '.join(dict.fromkeys(paths))}"


def load_queries(lake: Lake, table: str) -> list[Query]:
    return QUERIES.validate_json(lake.folder(table).read(FILE) or b"[]")


def save_queries(lake: Lake, table: str, queries: Sequence[Query]) -> None:
    if list(queries) != load_queries(lake, table):
        lake.folder(table).write(FILE, QUERIES.dump_json(list(queries)).decode())


def all_queries(lake: Lake) -> list[Query]:
    return [query for file in lake.store.find(f"*/{FILE}") for query in load_queries(lake, file.partition("/")[0])]


def settings_digest(source: Source) -> str:
    return hashlib.sha256(source.model_dump_json().encode()).hexdigest()[:16]


def match_queries(sources: Sequence[Source], known: Sequence[Query]) -> list[Query | None]:
    """For each source, the query that it was before any edit."""

    def shared_paths(source: Source, query: Query) -> bool:
        return any(one.label in query.paths.values() for one in source.inputs.values())

    signs: list[Callable[[Source, Query], bool]] = [
        lambda source, query: query.settings == settings_digest(source),
        lambda source, query: source.query == query.text and shared_paths(source, query),
        shared_paths,
        lambda source, query: source.query == query.text,
        lambda source, query: source.inputs.keys() == query.paths.keys(),
    ]
    found: list[Query | None] = [None] * len(sources)
    for sign in signs:
        for place, source in enumerate(sources):
            free = (one for one in known if one.table == source.table and one not in found)
            found[place] = found[place] or next((one for one in free if sign(source, one)), None)
    return found


def with_inputs(sources: Sequence[Source], known: Sequence[Query]) -> list[Source]:
    """With its inputs in place of each query, as far as they have been ingested."""
    found, queried = [one for one in sources if not one.inputs], [one for one in sources if one.inputs]
    for source, query in zip(queried, match_queries(queried, known), strict=True):
        found += query.inputs(source).values() if query and query.paths.keys() == source.inputs.keys() else ()
    return found


def plan_query(source: Source, before: Query | None, number: int, workspace: Workspace, folder: Path) -> Query:
    """`number` is for a query that is new. Relative paths start at `folder`."""
    if before and before.settings == settings_digest(source):
        return before
    tree, number = parse(str(source.query)), before.number if before else number
    paths = {name: one.label for name, one in source.inputs.items()}
    tables = _input_tables(source.table, number, paths, before)
    named = Usage(spellings=[(word,) for word in words_in(tree)])
    inputs = {
        name: one.model_copy(update={"table": tables[name], "usage": named}) for name, one in source.inputs.items()
    }
    first_rows = cache(lambda name: _first_rows(inputs[name], workspace, folder))
    distinct, unseen = dict(before.distinct if before else {}), set()

    @cache
    def header(name: str) -> set[str]:
        files = Ledger.load(workspace.lake, tables[name]).files
        found = {*first_rows(name), *(column for file in files for column in file.dialect.header)}
        unseen.update([] if found else [name])
        found |= {column for column in named.names if hidden_name(column) in found}
        return found | {column.partition(".")[0] for column in found} | set(map(plain, inputs[name].columns))

    def distinct_columns(name: str) -> list[str] | None:
        if tables[name] not in distinct and (columns := first_rows(name)):
            unique = [column for column, cells in columns.items() if len(set(cells) - {""}) > 0.9 * len(cells)]
            distinct[tables[name]] = unique if unique[:1] == list(columns)[:1] else ["", *unique]
        unseen.update([] if tables[name] in distinct else [name])
        return distinct.get(tables[name])

    plan = make_plan(tree, source.table, inputs, header, distinct_columns)
    return Query(
        table=source.table,
        number=number,
        text=str(source.query),
        paths=paths,
        tables=tables,
        settings="" if unseen else settings_digest(source),
        plan=plan,
        distinct=distinct,
    )


def _input_tables(table: str, number: int, paths: Mapping[str, str], before: Query | None) -> dict[str, str]:
    """An input that is renamed keeps its table."""
    tables = dict(before.tables) if before else {}
    renamed = {path: name for name, path in before.paths.items() if name not in paths} if before else {}
    for name, path in paths.items():
        if name not in tables and path in renamed:
            tables[name] = tables.pop(renamed.pop(path))
    for name in [name for name in paths if name not in tables]:
        tables[name] = f"{table}.{name.lower()}" + (f".{number}" if number > 1 else "")
        while list(tables.values()).count(tables[name]) > 1:
            tables[name] += "_"
    return tables


def _first_rows(source: Input, workspace: Workspace, folder: Path) -> dict[str, Sequence[str]]:
    """By plain name, the first values in the newest file that can be opened and has rows."""
    exports: Sequence[Export] = local_exports([source], folder, workspace.root).get(source.label, [])
    if not source.spec.local:
        with suppress(UserError):  # Ingesting the input will say what is wrong.
            fetched = fetch_exports(source, None, spool_folder(workspace.lake))
            source, exports = source.model_copy(update=dict(fetched.source)), fetched.exports
    for export in reversed(exports):
        with suppress(UserError), open_export(export, source) as raw:
            if raw.first_rows:
                return dict(zip(map(plain, raw.header), raw.first_rows, strict=False))
    return {}
