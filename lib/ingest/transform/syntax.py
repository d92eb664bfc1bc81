"""A query's syntax tree, as DuckDB's `json_serialize_sql` gives it."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

import duckdb

from nightmill.lib.core import sql
from nightmill.lib.core.errors import UserError

Node = dict[str, Any]


def parse(query: str) -> Node:
    with _parser().cursor() as db:
        try:
            statements = db.extract_statements(query)
        except duckdb.Error as error:
            raise UserError(str(error)) from None
        # DuckDB makes several statements of a PIVOT that does not list its values.
        is_pivot = [statement.type for statement in statements] == [duckdb.StatementType.MULTI]
        tree = _serialized(db, _with_pivot_values(query) if is_pivot else query)
    if tree["error"] or len(tree["statements"]) != 1:
        raise UserError(
            "list the values of its PIVOT, as in `on metric in ('cpu')`" if is_pivot else "it must be one SELECT"
        )
    return dict(tree["statements"][0]["node"])


def as_sql(expression: Node) -> str:
    with _parser().cursor() as db:
        tree = _serialized(db, "select 1")
        tree["statements"][0]["node"]["select_list"] = [expression | {"alias": ""}]
        [(text,)] = db.execute("select json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()
    return str(text).removeprefix("SELECT ")


def walk(tree: Any) -> Iterator[Node]:
    """Every node, parents first."""
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from walk(child)


def arguments(node: Node) -> list[Node]:
    """Of a function or an operator."""
    return [argument["expression"] for argument in node.get("arguments", ())] or node.get("children", [])


def is_aggregate(node: Node) -> bool:
    return node.get("class") == "FUNCTION" and node["function_name"] in _aggregates()


@cache
def _parser() -> sql.Connection:
    """DuckDB takes far longer to start than to parse. Without threads of its own, it is safe in a forked process."""
    db = sql.connect()
    db.execute("set threads = 1")
    return db


@cache
def _aggregates() -> set[str]:
    with _parser().cursor() as db:
        return set(sql.column(db, "select function_name from duckdb_functions() where function_type = 'aggregate'"))


def _serialized(db: sql.Connection, query: str) -> Node:
    return dict(json.loads(db.execute("select json_serialize_sql(?)", [query]).fetchall()[0][0]))


def _with_pivot_values(query: str) -> str:
    """Any list will do, since only the columns that the query reads are of interest."""
    text, pivoting = query.encode(), False
    starts = [start for start, _ in duckdb.tokenize(query)]
    tokens = [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=True)]
    for place, token in enumerate(tokens):
        word = token.split()[0].lower()
        if pivoting and word == b"using":
            tokens[place] = b" in (1) " + token
        pivoting = word == b"pivot" or (pivoting and word not in (b"using", b"in"))
    return b"".join(tokens).decode()
