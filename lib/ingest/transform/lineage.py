"""Following a query's columns back to the columns of its inputs.

An expression is traced by putting, in place of each column that it names, the expression that the column stands for.
What is left are nodes of the class `INPUT`, each a column of an input.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from nightmill.lib.core.errors import UserError
from nightmill.lib.ingest.tables import plain
from nightmill.lib.ingest.transform.syntax import Node, arguments, is_aggregate, walk

UNKNOWN: Node = {"class": "UNKNOWN"}
ROW_BY_ROW_JOINS = ("INNER", "LEFT", "SEMI", "ANTI")


@dataclass
class Relation:
    """A table, a subquery or an `unnest`, as the query around it sees it."""

    alias: str = ""
    columns: dict[str, Node] = field(default_factory=dict)
    """By plain name."""
    starred: list[str] = field(default_factory=list)
    """The inputs whose columns it has too."""
    element: Node | None = None
    """The unnested struct whose fields it has too."""
    inputs: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Scope:
    relations: Sequence[Relation] = ()
    aliases: dict[str, Node] = field(default_factory=dict)
    views: dict[str, Callable[[], Relation]] = field(default_factory=dict)
    """Those of `with`."""
    outer: "Scope | None" = None


@dataclass(frozen=True)
class Equality:
    left: Node
    right: Node
    inner: bool
    """Whether a row without a partner is dropped."""


class Lineage:
    """What a query does with its inputs. `header` gives the plain names of an input's columns, if they are known."""

    def __init__(self, tree: Node, inputs: Collection[str], header: Callable[[str], Collection[str]]) -> None:
        self._inputs, self._header = {name.lower(): name for name in inputs}, header
        self.spellings: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        """By input, its columns as the query names them. `customer.id` has two parts."""
        self.excluded: dict[str, set[str]] = defaultdict(set)
        self.all_columns: set[str] = set()
        """The inputs of which it uses columns without naming them."""
        self.reads = Counter[str]()
        self.equalities: list[Equality] = []
        self.conditions: list[Node] = []
        """Of its joins."""
        self.filters: list[Node] = []
        self.aggregates: list[Node] = []
        self.partitions: list[list[Node]] = []
        """The keys of each window, `group by` and `distinct`."""
        self.optional: set[str] = set()
        """The inputs that it only looks rows up in."""
        self.tested: set[str] = set()
        """Those of which it only asks whether they have a row, as with `exists`."""
        self.row_by_row = True
        """False if a row of the result may depend on rows that no join or partition ties it to."""
        self.result = self._query(tree, Scope())

    def output(self, name: str) -> Node:
        """What a column of the result stands for."""
        if name in self.result.columns or any(name in self._header(one) for one in self.result.starred):
            return self._find([self.result], [name]) or UNKNOWN
        return UNKNOWN

    def _query(self, node: Node, outer: Scope) -> Relation:
        views = dict(outer.views)
        for entry in node.get("cte_map", {}).get("map", ()):
            views[entry["key"].lower()] = self._view(entry["value"], Scope(views=dict(views)))
        scope = Scope(views=views, outer=outer)
        if node["type"] == "SELECT_NODE":
            return self._select(node, scope)
        self.row_by_row = False
        children = node.get("children") or [node[side] for side in ("left", "right") if side in node]
        first, *others = [self._query(child, scope) for child in children] or [Relation()]
        for other in others:
            names = list(other.columns if "NAME" in node.get("setop_type", "") else first.columns)
            for name, value in zip(names, other.columns.values(), strict=False):
                first.columns[name] = {"class": "EITHER", "children": [first.columns.get(name, UNKNOWN), value]}
            first.starred += other.starred
            first.inputs |= other.inputs
        self.all_columns.update(first.starred)
        return first

    def _view(self, definition: Node, scope: Scope) -> Callable[[], Relation]:
        return lambda: _renamed(self._query(definition["query_node"], scope), definition.get("aliases", []))

    def _select(self, node: Node, around: Scope) -> Relation:
        relations = self._from(node["from_table"], around)
        scope = Scope(relations, {}, around.views, around.outer)
        result, selected = Relation(inputs={name for one in relations for name in one.inputs}), []
        for place, expression in enumerate(node["select_list"]):
            if expression["class"] == "STAR":
                self._star(expression, scope, result)
                continue
            selected.append(value := self._trace(expression, scope))
            name = plain(expression.get("alias") or expression.get("column_names", [f"#{place}"])[-1])
            result.columns.setdefault(name, value)
            scope.aliases.setdefault(name, value)
            if expression.get("function_name") == "unnest" and not expression.get("alias"):
                result.element = value
        self.filters += self._condition(node.get("where_clause"), scope, inner=True)
        groups = [self._trace(group, scope) for group in node.get("group_expressions", ())]
        self._trace([node.get(part) for part in ("having", "qualify", "modifiers")], scope)
        modifiers = {modifier["type"]: modifier for modifier in node["modifiers"]}
        by_all = node["aggregate_handling"] == "FORCE_AGGREGATES"
        if "DISTINCT_MODIFIER" in modifiers:
            self.partitions.append(
                self._trace(modifiers["DISTINCT_MODIFIER"]["distinct_on_targets"], scope) or selected
            )
        if groups or by_all or any(map(is_aggregate, walk(node["select_list"]))):
            self.partitions.append(selected if by_all else groups)
        if by_all or "DISTINCT_MODIFIER" in modifiers:
            self.all_columns.update(result.starred)
        if node.get("sample") or len(node.get("group_sets", ())) > 1 or any("LIMIT" in kind for kind in modifiers):
            self.row_by_row = False
        return result

    def _star(self, star: Node, scope: Scope, result: Relation) -> None:
        for relation in scope.relations:
            if star.get("relation_name", "").lower() in ("", relation.alias):
                result.columns = relation.columns | result.columns
                result.starred += relation.starred
                result.element = result.element or relation.element
                for name in relation.starred:
                    self.excluded[name].update(star.get("exclude_list", ()))
        for entry in star.get("replace_list", ()):
            self._column([entry["key"]], scope)
            result.columns[plain(entry["key"])] = self._trace(entry["value"], scope)
        for entry in star.get("rename_list", ()):
            result.columns[plain(entry["value"])] = self._column([entry["key"]["column"]], scope)
        if star["columns"]:
            self.all_columns.update(result.starred)

    def _from(self, table: Node, scope: Scope, beside: Sequence[Relation] = ()) -> list[Relation]:
        """`beside` are the relations to its left, which it may refer to."""
        lateral = Scope(beside, {}, scope.views, scope.outer)
        match table["type"]:
            case "JOIN":
                return self._join(table, scope, beside)
            case "BASE_TABLE" if (name := table["table_name"].lower()) in scope.views:
                relation = scope.views[name]()
            case "BASE_TABLE" if own := self._inputs.get(table["table_name"].lower()):
                self.reads[own] += 1
                relation = Relation(starred=[own], inputs={own})
            case "SUBQUERY":
                relation = self._query(table["subquery"]["node"], lateral)
            case "TABLE_FUNCTION":
                element = self._trace(table["function"], lateral)
                relation = Relation(columns={"unnest": element}, element=element)
            case "PIVOT":
                relation = self._pivot(table, scope)
            case _:
                relation = Relation()
        self.row_by_row &= not table.get("sample")
        relation.alias = (table.get("alias") or table.get("table_name", "")).lower()
        if table.get("column_name_alias"):
            self.all_columns.update(relation.starred)
        return [_renamed(relation, table.get("column_name_alias", []))]

    def _join(self, join: Node, scope: Scope, beside: Sequence[Relation]) -> list[Relation]:
        if join["ref_type"] == "NATURAL":
            raise UserError("name the columns of its NATURAL join, as in `join lines using (order_id)`")
        left = self._from(join["left"], scope, beside)
        right = self._from(join["right"], scope, [*beside, *left])
        inner = join["join_type"] == "INNER"
        self.row_by_row &= join["join_type"] in ROW_BY_ROW_JOINS and join["ref_type"] != "POSITIONAL"
        self.optional.update(name for relation in right for name in relation.inputs if not inner)
        both = Scope([*left, *right], {}, scope.views, scope.outer)
        self.conditions += self._condition(join.get("condition"), both, inner=inner)
        for name in join.get("using_columns", ()):
            sides = (self._find(side, [name]) or UNKNOWN for side in (left, right))
            self.equalities.append(Equality(next(sides), next(sides), inner))
        return [*left, *right]

    def _pivot(self, pivot: Node, around: Scope) -> Relation:
        sources = self._from(pivot["source"], around)
        scope = Scope(sources, {}, around.views, around.outer)
        self._trace([pivot.get("aggregates"), pivot["pivots"]], scope)
        groups = {plain(name): self._column([name], scope) for name in pivot.get("groups", ())}
        starred = [] if groups else [name for source in sources for name in source.starred]
        if not groups:
            groups = {name: value for source in sources for name, value in source.columns.items()}
            self.all_columns.update(starred)
        self.row_by_row &= not pivot.get("aggregates")
        return Relation("", groups, starred, inputs={name for source in sources for name in source.inputs})

    def _condition(self, condition: Node | None, scope: Scope, *, inner: bool) -> list[Node]:
        """Returns the parts that must all hold."""
        if not condition:
            return []
        if condition["type"] == "CONJUNCTION_AND":
            return [part for child in condition["children"] for part in self._condition(child, scope, inner=inner)]
        traced = self._trace(condition, scope)
        if traced.get("type") == "COMPARE_EQUAL":
            self.equalities.append(Equality(traced["left"], traced["right"], inner and not _is_correlated(scope)))
        return [traced]

    def _trace(self, node: Any, scope: Scope) -> Any:
        if isinstance(node, list):
            return [self._trace(part, scope) for part in node]
        if not isinstance(node, dict):
            return node
        match node.get("class"):
            case "COLUMN_REF":
                return self._column(node["column_names"], scope)
            case "SUBQUERY":
                return self._subquery(node, scope)
            case "STAR" | "POSITIONAL_REFERENCE":
                self.all_columns.update(name for relation in scope.relations for name in relation.starred)
                return UNKNOWN
            case "FUNCTION" if chained := node["qualified_name"]["path"][:-1]:
                self._column(chained, scope)  # As in `name.lower()`.
        traced = {key: self._trace(part, scope) for key, part in node.items()}
        if node.get("class") == "WINDOW":
            self.partitions.append(traced["partitions"])
        elif is_aggregate(node):
            counted = [_input(name, "") for relation in scope.relations for name in relation.inputs]
            self.aggregates += arguments(traced) or counted
        return traced

    def _subquery(self, node: Node, scope: Scope) -> Node:
        relation = self._query(node["subquery"]["node"], scope)
        self.optional |= relation.inputs
        self.tested |= set() if node["subquery_type"] == "SCALAR" else relation.inputs
        first = next(iter(relation.columns.values()), UNKNOWN)
        if node.get("child"):
            tested = self._trace(node["child"], scope)
            self.equalities += [Equality(tested, first, False)] if node["comparison_type"] == "COMPARE_EQUAL" else []
        return {"class": "EITHER", "children": [first]} if node["subquery_type"] == "SCALAR" else UNKNOWN

    def _column(self, parts: Sequence[str], start: Scope) -> Node:
        scopes = [start]
        while scopes[-1].outer:
            scopes.append(scopes[-1].outer)
        for scope in scopes:
            for relation in scope.relations:
                if relation.alias == parts[0].lower() and parts[1:]:
                    return self._find([relation], parts[1:]) or UNKNOWN
        for place, scope in enumerate(scopes):
            alias = scope.aliases.get(plain(parts[0]))
            elsewhere = alias or any(outer.relations for outer in scopes[place + 1 :])
            if found := self._find(scope.relations, parts, surely=bool(elsewhere)) or (
                alias and _field(alias, parts[1:])
            ):
                return found
        return UNKNOWN

    def _find(self, relations: Sequence[Relation], parts: Sequence[str], *, surely: bool = False) -> Node | None:
        """With `surely`, an input's column counts only if its header has it."""
        first = plain(parts[0])
        for relation in relations:
            if first in relation.columns:
                return _field(relation.columns[first], parts[1:])
            if first == relation.alias and not any(first in self._header(name) for name in relation.starred):
                self.all_columns.update(relation.starred)  # The whole row.
                return _field(relation.element or UNKNOWN, parts[1:])
        names = [name for relation in relations for name in relation.starred]
        element = next((relation.element for relation in relations if relation.element), None)
        owners = names
        if (surely or element or len(names) > 1) and parts[0] != "_line":
            owners = [name for name in names if first in self._header(name)]
        for name in owners or names:  # A later file may bring the column.
            self.spellings[name].add(tuple(parts))
        return _input(owners[0], ".".join(parts)) if owners else element and _field(element, parts)


def _input(name: str, column: str) -> Node:
    return {"class": "INPUT", "input": name, "column": column if column == "_line" else plain(column)}


def _field(value: Node, path: Sequence[str]) -> Node:
    if path and value["class"] == "INPUT":
        return _input(value["input"], ".".join([value["column"], *path]))
    return {"class": "FIELD", "name": plain(path[-1]), "children": [value]} if path else value


def _renamed(relation: Relation, names: Sequence[str]) -> Relation:
    old = list(relation.columns.items())
    relation.columns = {plain(new): value for new, (_, value) in zip(names, old, strict=False)} | dict(
        old[len(names) :]
    )
    return relation


def _is_correlated(scope: Scope) -> bool:
    return bool(scope.outer and (scope.outer.relations or _is_correlated(scope.outer)))
