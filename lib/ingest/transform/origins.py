"""Which columns of the inputs give a traced expression its value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from nightmill.lib.ingest.transform.lineage import UNKNOWN
from nightmill.lib.ingest.transform.syntax import Node, arguments, as_sql, is_aggregate, parse, walk

PICKING = ("first", "last", "any_value", "min", "max", "arg_min", "arg_max", "first_value", "last_value", "lag", "lead")
"""Aggregates and windows that give one of their first argument's values."""
PASSING = {
    **dict.fromkeys((*PICKING, "nullif", "trim", "ltrim", "rtrim", "lower", "upper", "unnest"), slice(1)),
    **dict.fromkeys(("replace", "regexp_replace", "regexp_extract", "split_part", "lpad", "md5", "sha256"), slice(1)),
    **dict.fromkeys(("ifnull", "concat", "concat_ws", "||"), slice(None)),
    "if": slice(1, None),
}
"""For the functions that pass an id on, the arguments that they take it from."""


class InputColumn(NamedTuple):
    input: str
    name: str


@dataclass(frozen=True)
class Origin:
    column: InputColumn
    unchanged: bool = True
    field: str | None = None
    """For a value from within a nested list, its field's name or ""."""


def origins(node: Node) -> Iterator[Origin]:
    """The columns whose values may become the expression's, whole or in part, as an id's do."""
    if node["class"] == "INPUT":
        yield Origin(InputColumn(node["input"], node["column"]))
    for part in _passed_on(node):
        for origin in origins(part):
            field = node["name"] if node["class"] == "FIELD" else "" if node.get("function_name") == "unnest" else None
            yield replace(origin, unchanged=False, field=origin.field if field is None else field)


def columns_in(node: Any) -> list[InputColumn]:
    """All that it depends on, apart from the partition and order of its windows."""
    if isinstance(node, dict) and node.get("class") == "INPUT":
        return [InputColumn(node["input"], node["column"])]
    if isinstance(node, dict):
        node = arguments(node) if node.get("class") == "WINDOW" else list(node.values())
    return [column for part in node for column in columns_in(part)] if isinstance(node, list) else []


def in_terms_of(node: Node, names: dict[InputColumn, str]) -> tuple[str, bool]:
    """The expression as SQL in which these columns have these names, and whether it needs no others, which are null."""
    lacking = list[Node]()
    null, column, coalesce = parse("select null, x, coalesce(x, x)")["select_list"]

    def rewritten(part: Any) -> Any:
        if not isinstance(part, dict):
            return list(map(rewritten, part)) if isinstance(part, list) else part
        if part.get("class") == "INPUT":
            name = names.get(InputColumn(part["input"], part["column"]))
            lacking.extend([] if name else [part])
            return column | {"column_names": [name]} if name else null
        if part.get("class") == "EITHER" or is_aggregate(part):
            return coalesce | {"children": rewritten(_passed_on(part)) or [null]}
        if part.get("class") in (UNKNOWN["class"], "FIELD") or part.get("function_name") == "unnest":
            lacking.append(part)
            return null
        return {key: rewritten(value) for key, value in part.items()}

    return as_sql(rewritten(node)), not lacking


def words_in(tree: Node) -> Iterator[str]:
    """Of an untraced tree: the names and texts with which it may ask for a nested field."""
    for node in walk(tree):
        yield from node.get("column_names") or ()
        yield from node.get("using_columns") or ()
        yield from node.get("groups") or ()
        if node.get("kind") == "STRING":
            yield node["text"]


def _passed_on(node: Node) -> list[Node]:
    match node["class"]:
        case "CAST":
            return [node["child"]]
        case "CASE":
            return [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
        case "EITHER" | "FIELD":
            return arguments(node)
        case "OPERATOR" if node["type"] in ("OPERATOR_COALESCE", "ARRAY_EXTRACT", "STRUCT_EXTRACT"):
            return arguments(node)
        case "FUNCTION" | "WINDOW":
            return arguments(node)[PASSING.get(node["function_name"], slice(0))]
    return []
