"""What follows from a query for its inputs: which columns to keep, what identifies a row, and how they are joined.

The joins form a tree. Its root is the *fact* input, such as the order lines, which has a row for each of the result's.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from nightmill.lib.ingest.settings import Source
from nightmill.lib.ingest.tables import LINE, RATINGS, plain, schema_of
from nightmill.lib.ingest.transform.lineage import Lineage
from nightmill.lib.ingest.transform.origins import InputColumn, Origin, columns_in, in_terms_of, origins, words_in
from nightmill.lib.ingest.transform.syntax import Node, walk
from nightmill.lib.ingest.usage import Usage, link_id


@dataclass
class Join:
    """Of an input to its parent, which is one step nearer to the facts."""

    parent: str
    columns: list[str] = field(default_factory=list)
    parent_columns: list[str] = field(default_factory=list)
    plain: bool = True
    """Whether it compares the columns as they are stored, so that it can be repeated without the query."""
    inner: bool = True


@dataclass(frozen=True)
class Plan:
    usages: dict[str, Usage]
    joins: dict[str, Join]
    """By input, parents first."""
    facts: str
    split_by: str | None
    """A column of the facts, such as the order, that lets the query run on some of its values at a time. `_line`
    if any rows will do, and None if it needs them all."""
    header: str | None
    """The input that gives the facts their time, if they have none of their own."""
    owned: list[str]
    """The way from the input that names users to the facts. The rows on it belong to those users."""
    starred: bool
    """Whether the result has columns that the query does not name."""


def make_plan(tree: Node, table: str, inputs: Mapping[str, Source], header: Callable[[str], Collection[str]]) -> Plan:
    return _Planner(tree, table, inputs, Lineage(tree, inputs, header)).plan()


class _Planner:
    def __init__(self, tree: Node, table: str, inputs: Mapping[str, Source], lineage: Lineage) -> None:
        self.schema, self.inputs, self.lineage = schema_of(table), inputs, lineage
        self.words = sorted({plain(part) for word in words_in(tree) for part in (word, *re.findall(r"\w+", word))})
        self.outputs = {role: lineage.output(role) for role in (*self.schema.columns, "user_id")}
        self.pairs = [
            (one, other, equality.inner)
            for equality in lineage.equalities
            for one, other in product(origins(equality.left), origins(equality.right))
            if one.column.input != other.column.input
        ]
        self.pairs += [(other, one, inner) for one, other, inner in self.pairs]
        self.joins: dict[str, Join] = {}
        self.roots: list[str] = []
        while left := [name for name in inputs if name not in self.roots and name not in self.joins]:
            self.roots.append(self._facts_among(left))
            self._join_to(self.roots[-1])

    def plan(self) -> Plan:
        facts, owned = self.roots[0], self._owned()
        timed = [name for name in self._feeding("time") if name in self.joins]
        usages = {name: self._usage(name, owned) for name in self.inputs}
        header = timed[0] if timed and facts not in self._feeding("time") else None
        return Plan(usages, self.joins, facts, self._split_by(facts), header, owned, bool(self.lineage.result.starred))

    def _feeding(self, role: str) -> list[str]:
        return list(dict.fromkeys(column.input for column in columns_in(self.outputs.get(role))))

    def _facts_among(self, names: Sequence[str]) -> str:
        """A title or a price may come from a catalogue, but a quantity comes from the lines."""
        names = [name for name in names if name not in self.lineage.optional] or names
        by_order = [name for name in self._feeding("item_id") if self._own(name, "order_id")]
        measured = map(self._feeding, ("quantity", "amount", "rating", *self.schema.key[:1]))
        for candidates in (*measured, by_order, self._feeding("time")):
            if len(found := [name for name in candidates if name in names]) == 1:
                return found[0]
        return names[0]

    def _join_to(self, root: str) -> None:
        parents = [root]
        for parent in parents:
            for own, theirs, inner in self.pairs:
                name = own.column.input
                if theirs.column.input != parent or name in self.roots:
                    continue
                if name not in self.joins:
                    parents.append(name)
                if (join := self.joins.setdefault(name, Join(parent))).parent == parent:
                    join.columns.append(own.column.name)
                    join.parent_columns.append(theirs.column.name)
                    join.plain &= own.unchanged and theirs.unchanged
                    join.inner &= inner

    def _equal(self, column: InputColumn) -> set[InputColumn]:
        """With those that the joins make equal to it."""
        found = [column]
        for known in found:
            found += [
                other.column
                for one, other, _ in self.pairs
                if one.column == known and one.unchanged and other.unchanged and other.column not in found
            ]
        return set(found)

    def _origins(self, role: str) -> list[Origin]:
        return list(origins(self.outputs[role])) if role in self.outputs else []

    def _own(self, name: str, role: str) -> list[str]:
        """The input's columns that hold an id of the result. A list with many such ids is none of them."""
        columns = [equal for one in self._origins(role) if one.field is None for equal in self._equal(one.column)]
        return sorted({column.name for column in columns if column.input == name})

    def _towards(self, facts: str, role: str) -> list[str]:
        """As `_own`, or else the columns through which the facts look the id up."""
        if own := self._own(facts, role):
            return own
        for name in self._feeding(role):
            while name in self.joins and self.joins[name].parent != facts:
                name = self.joins[name].parent
            if name in self.joins:
                return self.joins[name].parent_columns
        return []

    def _key(self, name: str) -> tuple[list[str], list[str], bool]:
        """As `Usage` has them: `key`, `detail` and `unique`."""
        source, times = self.inputs[name], self._columns(name, self.outputs.get("time"))
        if source.key or source.mode in ("append", "snapshot"):
            return list(map(plain, source.key)), [], True
        aggregated = bool(self._columns(name, self.lineage.aggregates))
        if join := self.joins.get(name):
            if times:
                return join.columns, [], True
            compared = self._columns(
                name, [one for one in self.lineage.conditions if one.get("type") != "COMPARE_EQUAL"]
            )
            ranges = [column for column in compared if _compared_across(self.lineage.conditions, name, column)]
            return ([], [], False) if aggregated else (join.columns, ranges, False)
        ids = [self._own(name, role) for role in self.schema.key]
        grouped = set(self._columns(name, self.lineage.partitions))
        if all(ids) and not aggregated and grouped.isdisjoint(ids[0]):
            key = [column for own in ids for column in own]
            detail = [column for role in self.schema.key for column in self._all_behind(name, role)]
            return key, detail + (times if self.schema is RATINGS else []), not self._uses_line(name)
        if order := self._own(name, "order_id") or ([] if times else self._towards(name, "time")):
            return order, [*self._towards(name, "item_id"), *times], False
        return [], [], False

    def _usage(self, name: str, owned: Sequence[str]) -> Usage:
        key, detail, unique = self._key(name)
        lineage, roles = self.lineage, {*self.schema.columns, *self.lineage.result.columns}
        named = [role for role in roles if role.endswith("_id")]
        ids = [one for role in named for one in origins(lineage.output(role))] + [one for one, _, _ in self.pairs]
        ids = [one for one in ids if one.column.input == name]
        time = [one for one in self._origins("time") if one.unchanged and one.column.input == name]
        money = [self.outputs.get(role) for role in ("quantity", "amount")]
        starred = self.schema.features and (name in lineage.result.starred or lineage.result.element is not None)
        selected = {one.column.name for value in lineage.result.columns.values() for one in origins(value)}
        spellings = lineage.spellings[name] | {(column,) for column in self.inputs[name].key}
        return Usage(
            spellings=sorted(spellings - {(LINE,)}),
            excluded=sorted(lineage.excluded[name]),
            keeps_all=starred or name in lineage.all_columns,
            fields=self.words,
            ids=sorted({one.column.name if one.field is None else one.field for one in ids}),
            time=time[0].column.name if time else None,
            key=key,
            detail=[column for column in dict.fromkeys(detail) if column not in key and column != LINE],
            signed=self._columns(name, money) if key and not unique and name in self.roots else [],
            required=sorted(set(self._columns(name, lineage.filters)) & selected) if self.schema.features else [],
            unique=unique,
            filled_down=sorted({one.column.name for role in roles for one in self._origins(role) if one.filled_down}),
            ordered=self._uses_line(name),
            user=self._user(name, owned),
        )

    def _columns(self, name: str, node: object) -> list[str]:
        return list(dict.fromkeys(column.name for column in columns_in(node) if column.input == name))

    def _all_behind(self, name: str, role: str) -> list[str]:
        """Every column of the input that may make two rows' ids differ, as a window's partition does."""
        return [node["column"] for node in walk(self.outputs[role]) if node.get("input") == name]

    def _uses_line(self, name: str) -> bool:
        return (LINE,) in self.lineage.spellings[name]

    def _user(self, name: str, owned: Sequence[str]) -> str | None:
        if name in owned[1:]:
            child = owned[owned.index(name) - 1]
            return link_id(self.inputs[child].table, self.joins[child].parent_columns)
        if not self._own(name, "user_id"):
            return None
        spelled = [
            InputColumn(name, LINE),
            *(InputColumn(name, plain(".".join(one))) for one in self.lineage.spellings[name]),
        ]
        names = {equal: column.name for column in spelled for equal in self._equal(column)}
        return in_terms_of(self.outputs["user_id"], names)

    def _owned(self) -> list[str]:
        naming = [name for name in (*self.roots, *self.joins) if self._own(name, "user_id")]
        path = naming[:1]
        while path and path[-1] in self.joins and self.joins[path[-1]].plain:
            path.append(self.joins[path[-1]].parent)
        return path

    def _split_by(self, facts: str) -> str | None:
        lineage = self.lineage
        if not lineage.row_by_row or facts in lineage.optional or any(count > 1 for count in lineage.reads.values()):
            return None
        shared = [set(self._partition_columns(facts, partition)) for partition in lineage.partitions]
        if not shared:
            return LINE
        common = set.intersection(*shared)
        return min(common.intersection(self._own(facts, "order_id")) or common, default=None)

    def _partition_columns(self, facts: str, partition: Sequence[Node]) -> Iterator[str]:
        for origin in (origin for part in partition for origin in origins(part) if origin.unchanged):
            yield from (column.name for column in self._equal(origin.column) if column.input == facts)


def _compared_across(conditions: Sequence[Node], name: str, column: str) -> bool:
    """As a price list's `valid_from` is with an order's time, and unlike a `state` that a join only filters by."""
    sides = (columns_in(condition) for condition in conditions)
    return any((name, column) in used and any(other.input != name for other in used) for used in sides)
