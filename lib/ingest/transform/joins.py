"""How a query ties its inputs together, and which input holds each of the result's ids.

The joins form a tree. Its root is the *fact* input, such as the order lines, which has a row for each of the result's.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product

from nightmill.lib.ingest.tables import LINE, TableSchema, plain
from nightmill.lib.ingest.transform.lineage import Lineage
from nightmill.lib.ingest.transform.origins import InputColumn, Origin, columns_in, in_terms_of, origins
from nightmill.lib.ingest.transform.syntax import Node


@dataclass
class Join:
    """Of an input to its parent, which is one step nearer to the facts."""

    parent: str
    columns: list[str] = field(default_factory=list)
    parent_columns: list[str] = field(default_factory=list)
    plain: bool = True
    """Whether it compares the columns as they are stored, so that it can be repeated without the query."""
    inner: bool = True


class JoinTree:
    """Inputs that no join reaches get a root of their own. A `role` is a column of the result."""

    def __init__(self, lineage: Lineage, schema: TableSchema, inputs: Sequence[str]) -> None:
        self.lineage, self.schema = lineage, schema
        self.outputs = {role: lineage.output(role) for role in (*schema.columns, "user_id", "item_id", "order_id")}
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

    @property
    def header(self) -> str | None:
        """The input that gives the facts their time, if they have none of their own."""
        timed = self.feeding("time")
        return timed[0] if len(timed) == 1 and timed[0] in self.joins else None

    @property
    def owned(self) -> list[str]:
        """The way from the input that names users to the facts. The rows on it belong to those users."""
        path = [name for name in (*self.roots, *self.joins) if self.own(name, "user_id")][:1]
        while path and path[-1] in self.joins and self.joins[path[-1]].plain:
            path.append(self.joins[path[-1]].parent)
        return path

    @property
    def split_by(self) -> str | None:
        """A column of the facts, such as the order, that lets the query run on some of its values at a time.

        `_line` if any rows will do, and None if it needs them all.
        """
        lineage, facts = self.lineage, self.roots[0]
        if not lineage.row_by_row or facts in lineage.optional or any(count > 1 for count in lineage.reads.values()):
            return None
        if not (shared := [set(self._partition_columns(facts, partition)) for partition in lineage.partitions]):
            return LINE
        common = set.intersection(*shared)
        return min(common.intersection(self.own(facts, "order_id")) or common, default=None)

    def feeding(self, role: str) -> list[str]:
        return list(dict.fromkeys(column.input for column in columns_in(self.outputs.get(role))))

    def origins(self, role: str) -> list[Origin]:
        return list(origins(self.outputs[role])) if role in self.outputs else []

    def own(self, name: str, role: str) -> list[str]:
        """The input's columns that hold an id of the result. A list with many such ids is none of them."""
        columns = [equal for one in self.origins(role) if one.field is None for equal in self._equal(one.column)]
        return sorted({column.name for column in columns if column.input == name})

    def leading_to(self, facts: str, role: str) -> list[str]:
        """The columns through which the facts look a role up in another input."""
        for name in self.feeding(role):
            while name in self.joins and self.joins[name].parent != facts:
                name = self.joins[name].parent
            if name in self.joins:
                return self.joins[name].parent_columns
        return []

    def within(self, name: str, role: str) -> tuple[str, bool]:
        """SQL for a role in the input's own rows, and whether those have all that it depends on."""
        spelled = [LINE, *(plain(".".join(parts)) for parts in self.lineage.spellings[name])]
        names = {equal: column for column in spelled for equal in self._equal(InputColumn(name, column))}
        return in_terms_of(self.outputs[role], names)

    def _facts_among(self, names: Sequence[str]) -> str:
        """A title or a price may come from a catalogue, but a quantity comes from the lines."""
        names = [name for name in names if name not in self.lineage.optional] or names
        by_order = [name for name in self.feeding("item_id") if self.own(name, "order_id")]
        measured = map(self.feeding, ("quantity", "amount", "rating", *self.schema.key[:1]))
        for candidates in (*measured, by_order, self.feeding("time")):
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

    def _partition_columns(self, facts: str, partition: Sequence[Node]) -> Iterator[str]:
        for origin in (origin for part in partition for origin in origins(part) if origin.unchanged):
            yield from (column.name for column in self._equal(origin.column) if column.input == facts)
